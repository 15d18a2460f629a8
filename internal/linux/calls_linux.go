package linux

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Flags of open and lseek.
const (
	OpenPath = unix.O_PATH
	SeekData = unix.SEEK_DATA
	SeekHole = unix.SEEK_HOLE
)

// StatOf takes what os.Stat returned.
func StatOf(info fs.FileInfo) Stat {
	stat := info.Sys().(*syscall.Stat_t)
	return Stat{stat.Ino, uint64(stat.Nlink), int(stat.Uid), int(stat.Gid), stat.Blocks * 512, time.Unix(stat.Ctim.Unix())} //nolint:unconvert // It is narrower on arm64.
}

// Lock waits for a file's lock, which closing the file gives up.
func Lock(file *os.File) (err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	return err
}

// Replace puts a private file, which write fills, in the place of another in one step.
func Replace(path string, write func(*os.File) error, keepMode bool) error {
	options := []renameio.Option{renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600)}
	if keepMode {
		options = append(options, renameio.WithExistingPermissions())
	}
	file, err := renameio.NewPendingFile(path, options...)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file.File); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// Map maps a file for reading.
func Map(file *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
}

// Unmap undoes Map.
func Unmap(content []byte) error { return unix.Munmap(content) }

// MemoryBytes is the host's physical memory.
func MemoryBytes() (uint64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return info.Totalram * uint64(info.Unit), err
}

// Dup returns another descriptor, which no child inherits.
func Dup(fd uintptr) (int, error) { return unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }

// Chmod is fchmod.
func Chmod(fd uintptr, mode uint32) error { return unix.Fchmod(int(fd), mode) }

// Unread returns how many bytes wait in a socket.
func Unread(fd int) (int, error) { return unix.IoctlGetInt(fd, unix.SIOCINQ) }

// Shutdown closes a socket for all who share it.
func Shutdown(fd, how int) error { return unix.Shutdown(fd, how) }

// Rights is the control message that passes a descriptor.
func Rights(fd uintptr) []byte { return unix.UnixRights(int(fd)) }

// Passed returns the descriptor in a control message.
func Passed(control []byte) (fd uintptr, ok bool) {
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			return uintptr(fds[0]), true
		}
	}
	return 0, false
}
