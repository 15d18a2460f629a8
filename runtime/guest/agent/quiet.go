package agent

import (
	"io"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// quietFile reads and writes a non-blocking file without telling Go's scheduler. An
// ordinary system call wakes the runtime's monitor thread, whose own calls are then half of
// those that relay a message, and in gVisor each is a switch to another host process.
type quietFile struct{ file *os.File }

func (f quietFile) Read(p []byte) (int, error) {
	// What was read last goes on its way before this asks for more, which is seldom there.
	runtime.Gosched()
	n, err := f.transfer(syscall.RawConn.Read, unix.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return n, err
}

func (f quietFile) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = f.transfer(syscall.RawConn.Write, unix.SYS_WRITE, p[done:])
		done += n
	}
	return done, err
}

// transfer makes the call once the file is ready for it. Deadlines and Close work as usual.
func (f quietFile) transfer(whenReady func(syscall.RawConn, func(uintptr) bool) error, call uintptr, p []byte) (int, error) {
	raw, err := f.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var n uintptr
	var errno unix.Errno
	err = whenReady(raw, func(fd uintptr) bool {
		for errno = unix.EINTR; errno == unix.EINTR; {
			n, _, errno = unix.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		}
		return errno != unix.EAGAIN
	})
	if err != nil {
		return 0, err
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
