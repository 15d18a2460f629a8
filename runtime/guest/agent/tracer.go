package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/sandbox"
)

// tracer follows the system calls of a server that is being baked, and holds it at the
// first one that would give its copies something to share. The snapshot is taken with
// the server held, and each copy lets go of it.
//
// A server has one process for as long as it is followed, since it is held before it
// starts another.
type tracer struct {
	children *children
	judge    judge
	// inCall has the call that each thread is in.
	inCall map[int]call

	// held is closed once the server is held at a call, and then verdict says why.
	held    chan struct{}
	verdict verdict
	// frozen holds each thread at its next call, whatever that is.
	frozen atomic.Bool
	// released is closed by release, which lets the server go for good.
	released chan struct{}
	release  func()
}

// syscallStop is the signal of a stop at a call's entry or exit, under PTRACE_O_TRACESYSGOOD.
const syscallStop = syscall.SIGTRAP | 0x80

// startTraced is start for a server that is being baked.
func (c *children) startTraced(process sandbox.Process, env map[string]string, given ...*os.File) (started *child, t *tracer, err error) {
	t = &tracer{children: c, inCall: map[int]call{}, held: make(chan struct{}), released: make(chan struct{})}
	t.release = sync.OnceFunc(func() { close(t.released) })
	begun := make(chan struct{})
	onDoomedThread(func() {
		c.reaping.Lock()
		defer c.reaping.Unlock()
		if started, err = c.spawn(process, env, syscall.SysProcAttr{Ptrace: true}, given); err == nil {
			if err = t.begin(started.pid); err != nil {
				started.killSession()
				started.close()
			}
		}
		failed := err != nil
		if close(begun); !failed {
			t.follow()
		}
	})
	<-begun
	return started, t, err
}

// onDoomedThread runs f in the background, on a thread that ends with it. The kernel then
// lets go of all that the thread traced, without interrupting any of it.
func onDoomedThread(f func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		// Go never ends the main thread, so this keeps it taken until another is found.
		found := make(chan struct{})
		onDoomedThread(func() {
			close(found)
			f()
		})
		<-found
		runtime.UnlockOSThread()
	}()
}

func awaitStop(pid, flags int) (tid int, status syscall.WaitStatus, err error) {
	for {
		if tid, err = syscall.Wait4(pid, &status, flags|unix.WALL, nil); !errors.Is(err, syscall.EINTR) {
			return tid, status, err
		}
	}
}

// begin takes up a process that has stopped at its execve.
func (t *tracer) begin(pid int) error {
	t.judge.pid = pid
	_, _, err := awaitStop(pid, 0)
	if err == nil {
		err = errors.Join(unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEEXEC), unix.PtraceSyscall(pid, 0))
	}
	if err != nil {
		return fmt.Errorf("follow the server's start: %w", err)
	}
	return nil
}

// follow returns when the server has ended, or has been released.
func (t *tracer) follow() {
	for {
		tid, status, err := awaitStop(-1, 0)
		switch {
		case err != nil:
			return
		case !status.Stopped():
			delete(t.inCall, tid)
			if t.children.ended(tid, status); tid == t.judge.pid {
				return
			}
		case t.frozen.Load() || t.holds(tid, status):
			// The other threads stop at their next calls, since nothing resumes them.
			<-t.released
			t.letGo(tid, status)
			return
		default:
			_ = unix.PtraceSyscall(tid, signalOf(status)) // It fails for a thread that was killed.
		}
	}
}

// holds reports whether the server is to stay at this stop.
func (t *tracer) holds(tid int, status syscall.WaitStatus) bool {
	if status.StopSignal() == syscall.SIGTRAP && status.TrapCause() == unix.PTRACE_EVENT_EXEC {
		t.inCall = map[int]call{tid: {number: unix.SYS_EXECVE}} // The other threads are gone.
	}
	if status.StopSignal() != syscallStop {
		return false
	}
	c, leaving := t.inCall[tid]
	if leaving {
		delete(t.inCall, tid)
		t.verdict = t.judge.leaving(tid, c)
	} else if c, err := callOf(tid); err == nil {
		t.inCall[tid] = c
		t.verdict = t.judge.entering(tid, c)
	}
	if t.verdict.why != "" {
		close(t.held)
	}
	return t.verdict.why != ""
}

// letGo detaches the threads that have stopped, which would otherwise get the signals
// that only a tracer is meant to see.
func (t *tracer) letGo(tid int, status syscall.WaitStatus) {
	for ; tid > 0; tid, status, _ = awaitStop(-1, syscall.WNOHANG) {
		if status.Stopped() {
			_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signalOf(status)), 0, 0)
		} else {
			t.children.ended(tid, status)
		}
	}
}

// signalOf returns the signal that a stopped thread was about to get, if it is the
// server's own. A new thread starts with a SIGSTOP.
func signalOf(status syscall.WaitStatus) int {
	if signal := status.StopSignal(); signal != syscallStop && signal != syscall.SIGSTOP && status.TrapCause() <= 0 {
		return int(signal)
	}
	return 0
}

// following reports whether there is a tracer, and it has not been released.
func (t *tracer) following() bool {
	return t != nil && !isClosed(t.released)
}
