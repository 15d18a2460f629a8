package agent

import (
	"errors"
	"io"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	laneChunk = 64 << 10
	// spliceChunk is smaller, since gVisor's pipes allocate all that is asked for.
	spliceChunk = 32 << 10
)

// lane moves bytes between two non-blocking descriptors, and can be stopped at any byte.
//
// It makes its own system calls on its own thread. Go's poller would wake the agent for each
// message, and in gVisor every call of a guest is two switches between host processes.
type lane struct {
	// splices says that the kernel does the moving, which saves a call for each message.
	splices bool
	// buffered has been read and not yet written.
	buffered []byte
	// read and written count bytes.
	read, written int64

	stopping atomic.Bool
	thread   atomic.Int64
	done     chan struct{}
}

// start writes what is held and then what from gives, unless that is negative.
// It calls atEnd if all of it was written. Only stop may be called until then.
func (l *lane) start(to, from int, atEnd func()) {
	l.stopping.Store(false)
	l.done = make(chan struct{})
	go func() {
		defer close(l.done)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		l.thread.Store(int64(unix.Gettid()))
		defer l.thread.Store(0)
		for !l.stopping.Load() {
			if err := l.step(to, from); err != nil && !errors.Is(err, unix.EINTR) {
				if errors.Is(err, io.EOF) {
					atEnd()
				}
				return
			}
		}
	}()
}

func (l *lane) step(to, from int) error {
	switch {
	case len(l.buffered) > 0:
		n, err := unix.Write(to, l.buffered)
		if err != nil {
			return awaitReady(to, unix.POLLOUT, err)
		}
		l.buffered, l.written = l.buffered[n:], l.written+int64(n)
	case from < 0:
		return io.EOF
	case l.splices:
		if err := await(from, unix.POLLIN); err != nil {
			return err
		}
		n, err := unix.Splice(from, nil, to, nil, spliceChunk, unix.SPLICE_F_NONBLOCK)
		if err != nil {
			return awaitReady(to, unix.POLLOUT, err)
		}
		if l.read, l.written = l.read+n, l.written+n; n == 0 {
			return io.EOF
		}
	default:
		return l.buffer(from, laneChunk)
	}
	return nil
}

// buffer reads at most limit bytes, or waits until there are some.
func (l *lane) buffer(from int, limit int64) error {
	var chunk [laneChunk]byte
	n, err := unix.Read(from, chunk[:min(limit, laneChunk)])
	if err != nil {
		return awaitReady(from, unix.POLLIN, err)
	}
	if l.buffered, l.read = append(l.buffered, chunk[:n]...), l.read+int64(n); n == 0 {
		return io.EOF
	}
	return nil
}

// bufferAll reads n bytes that are on their way, or as many as come before an error.
func (l *lane) bufferAll(from int, n int64) {
	for goal := l.read + n; l.read < goal; {
		if err := l.buffer(from, goal-l.read); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// awaitReady waits for fd if err says that it wasn't ready, and otherwise returns err.
func awaitReady(fd int, event int16, err error) error {
	if errors.Is(err, unix.EAGAIN) {
		return await(fd, event)
	}
	return err
}

func await(fd int, event int16) error {
	_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, -1)
	return err
}

// stop returns once nothing moves.
func (l *lane) stop() {
	for l.stopping.Store(true); l.done != nil; {
		// Go ignores this signal. It is repeated, since it may come just before the call that waits.
		if thread := l.thread.Load(); thread != 0 {
			_ = unix.Tgkill(unix.Getpid(), int(thread), unix.SIGURG) // The thread may have gone.
		}
		select {
		case <-l.done:
			l.done = nil
		case <-time.After(time.Millisecond):
		}
	}
}

// unpolled closes file, and returns a descriptor of it that Go's poller doesn't watch.
func unpolled(file io.Closer) (fd int, err error) {
	raw, err := file.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	failed := raw.Control(func(polled uintptr) { fd, err = unix.FcntlInt(polled, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(failed, err, file.Close())
}
