//go:build ignore

package sysmsg

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
)

// OneProcessor says that Go runs this kernel on one processor. It is set before any task runs.
var OneProcessor bool

// brief is how long a guest's thread may run while the rest of the kernel waits for it.
var brief = unix.Timespec{Nsec: 500_000}

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// LetOthersRun is called before each wait for a guest's thread, since that keeps the processor.
func LetOthersRun() {
	if OneProcessor {
		runtime.Gosched()
	}
}

// sleepAlone is SleepOnState for one processor. A guest's next system call mostly comes within
// microseconds, so at first this keeps the processor: to hand it over and back wakes other threads.
func (c *ThreadContext) sleepAlone(state ContextState, timeout *unix.Timespec) syscall.Errno {
	c.wait(state, &brief)
	if c.State.Get() != state {
		return 0
	}
	if errno := c.waitWithoutProcessor(state, timeout); errno != unix.EAGAIN && errno != unix.EINTR {
		return errno
	}
	return 0
}

//go:nosplit
func (c *ThreadContext) waitWithoutProcessor(state ContextState, timeout *unix.Timespec) syscall.Errno {
	entersyscallblock()
	errno := c.wait(state, timeout)
	exitsyscall()
	return errno
}

//go:nosplit
func (c *ThreadContext) wait(state ContextState, timeout *unix.Timespec) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&c.State)), linux.FUTEX_WAIT, uintptr(state), uintptr(unsafe.Pointer(timeout)), 0, 0)
	return errno
}
