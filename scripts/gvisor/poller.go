//go:build ignore

package fdnotifier

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notifyFromPoller is waitAndNotify on Go's own poller. The thread that an event wakes then runs
// the task that waits for it, where a thread of its own would have to wake another.
func (n *notifier) notifyFromPoller() {
	if err := unix.SetNonblock(n.epFD, true); err != nil {
		panic(err)
	}
	raw, err := os.NewFile(uintptr(n.epFD), "epoll").SyscallConn()
	if err != nil {
		panic(err)
	}
	events := make([]unix.EpollEvent, 100)
	panic(raw.Read(func(fd uintptr) bool {
		for {
			count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
			if errno == unix.EINTR {
				continue
			}
			if errno != 0 {
				panic(errno)
			}
			if n.notify(events[:count]); int(count) < len(events) {
				return false
			}
		}
	}))
}
