package gvisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"bulkhead/internal/tail"
)

const (
	// socketBytes is about the most that waits in the socket in each direction. The guest can't raise it.
	socketBytes = 256 << 10
	// unreadName is the file of a snapshot that holds an unread. It is a stored format.
	unreadName = "stdio.json"
)

// stdio is the socket pair that a server may hold as its standard input and output.
//
// gVisor rebinds a socket at a restore only if it was one of the first process's standard streams.
// The guest's end is two of those, so that a server can make one direction non-blocking and not the other.
// The host keeps that end too, to see what the server has not read.
//
// Nothing here reads with room for ancillary data, so the kernel drops any descriptor that is sent.
type stdio struct {
	host, guest *os.File
	// closing keeps open from copying a descriptor whose number has just gone to another file.
	closing sync.Mutex
	// used says that a server may hold it.
	used atomic.Bool
	// loaded is how much of the output that waits came from a snapshot.
	loaded int
}

// unread is what was in the socket at a snapshot.
type unread struct {
	Input  []byte `json:"input"`
	Output []byte `json:"output"`
	// Ended says that no output follows.
	Ended bool `json:"ended"`
}

func newStdio() (*stdio, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	s := &stdio{host: os.NewFile(uintptr(pair[0]), "host end"), guest: os.NewFile(uintptr(pair[1]), "guest end")}
	if err := errors.Join(bound(pair[0], socketBytes), bound(pair[1], socketBytes)); err != nil {
		s.close()
		return nil, fmt.Errorf("size a socket: %w", err)
	}
	return s, nil
}

// bound limits what an end may have sent that is unread. The kernel doubles the figure that it is given.
func bound(fd, bytes int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, bytes/2)
}

func (s *stdio) open() (net.Conn, error) {
	s.closing.Lock()
	defer s.closing.Unlock()
	s.used.Store(true)
	return net.FileConn(s.host)
}

// save needs the guest paused. It takes nothing out of the socket.
func (s *stdio) save(dir string) error {
	var u unread
	var inErr, outErr error
	u.Input, inErr = peek(s.guest)
	u.Output, outErr = peek(s.host)
	err := control(s.host, func(fd int) error {
		events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
		_, err := unix.Poll(events, 0)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(events, 0)
		}
		u.Ended = events[0].Revents&unix.POLLRDHUP != 0
		return err
	})
	if err := errors.Join(inErr, outErr, err); err != nil {
		return fmt.Errorf("save the server's unread input and output: %w", err)
	}
	text, _ := json.Marshal(u) // Plain data.
	return os.WriteFile(filepath.Join(dir, unreadName), text, 0o600)
}

// load comes before the guest runs.
func (s *stdio) load(dir string) error {
	text, err := os.ReadFile(filepath.Join(dir, unreadName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // No server held the socket.
	}
	var u unread
	if err := errors.Join(err, json.Unmarshal(text, &u)); err != nil {
		return err
	}
	s.used.Store(true)
	s.loaded = len(u.Output)
	if err := errors.Join(refill(s.host, u.Input), refill(s.guest, u.Output)); err != nil || !u.Ended {
		return err
	}
	return control(s.guest, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
}

// complaint is what a runsc that failed has printed, since its standard error is the guest's end.
func (s *stdio) complaint() string {
	printed, _ := peek(s.host) // At worst there is less to report.
	return tail.Text(string(printed[min(s.loaded, len(printed)):]))
}

// close has all who share the host's end read what has arrived, and then EOF. It may be repeated.
func (s *stdio) close() {
	s.closing.Lock()
	defer s.closing.Unlock()
	_ = control(s.guest, func(fd int) error {
		// With input left in it, they would read an error instead.
		err := unix.Shutdown(fd, unix.SHUT_RDWR)
		for n, dropped := 1, make([]byte, 16<<10); n > 0 && err == nil; {
			n, _, _, _, err = unix.Recvmsg(fd, dropped, nil, unix.MSG_DONTWAIT)
		}
		return err
	})
	_, _ = s.guest.Close(), s.host.Close()
}

// peek returns all that waits to be read at an end.
func peek(end *os.File) (waiting []byte, err error) {
	err = control(end, func(fd int) error {
		size, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
		if err != nil || size == 0 {
			return err
		}
		waiting = make([]byte, size)
		n, _, _, _, err := unix.Recvmsg(fd, waiting, nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if err == nil && n != size {
			err = fmt.Errorf("only %d of %d bytes can be seen", n, size)
		}
		return err
	})
	return waiting, err
}

// refill sends bytes from an end at once. They may be more than its bound, by a last write's worth.
func refill(end *os.File, bytes []byte) error {
	if len(bytes) == 0 {
		return nil
	}
	return control(end, func(fd int) error {
		if err := bound(fd, 4*socketBytes); err != nil {
			return err
		}
		n, err := unix.SendmsgN(fd, bytes, nil, nil, unix.MSG_DONTWAIT)
		if err == nil && n != len(bytes) {
			err = fmt.Errorf("only %d of %d bytes fit", n, len(bytes))
		}
		return errors.Join(err, bound(fd, socketBytes))
	})
}

// control calls use with an end's descriptor, unless that is closed.
func control(end *os.File, use func(fd int) error) error {
	raw, err := end.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(failed, err)
}
