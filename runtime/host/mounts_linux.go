package host

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// InOwnMounts runs f on a thread with a mount namespace of its own, which ends
// with it. What f mounts is seen only by the processes that it starts.
func InOwnMounts(f func() error) error {
	return onDisposableThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return err
		}
		return f()
	})
}

// InMountsOf runs f on a thread that has the mounts and the root of a process.
func InMountsOf(pid int, f func() error) error {
	return onDisposableThread(func() error {
		ns, err := unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(ns) }()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(ns, unix.CLONE_NEWNS); err != nil {
			return err
		}
		return f()
	})
}

// onDisposableThread runs f on a thread that no other goroutine uses afterwards.
func onDisposableThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespaces. While it is
		// locked here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		result <- onDisposableThread(f)
	}()
	return <-result
}

// WithoutNewPrivileges runs f on a thread whose children can gain no rights by running a program.
func WithoutNewPrivileges(f func() error) error {
	return onDisposableThread(func() error {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		return f()
	})
}
