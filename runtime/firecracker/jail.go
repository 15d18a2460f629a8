package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/host"
	"bulkhead/runtime/memdir"
)

// The files of a jail. A snapshot records these names, so every jail has the same.
const (
	apiSocket     = "api.sock"
	vsockSocket   = "vsock.sock"
	kernelFile    = "vmlinux"
	initramfsFile = "initramfs"
	systemFile    = "system"
	diskFile      = "disk"
	dataFile      = "data"
	memoryFile    = "memory"
	stateFile     = "state"
	// ramDir is in memory, and takes a snapshot on its way in or out.
	ramDir = "ram"
	// A woken VM has memoryFile mapped there, so a new snapshot goes to other names.
	newMemoryFile = "memory.new"
	newStateFile  = "state.new"
)

func layerFile(i int) string { return "layer" + strconv.Itoa(i) }

// jail is the folder that is a VM's root. Its user can put anything there, so no
// method follows a link or opens what exists already.
type jail struct {
	dir string
	uid int
}

func (j jail) path(name string) string { return filepath.Join(j.dir, name) }

// share makes a read-only file of the host's appear in the jail, without a copy.
// All VMs that map it share its pages.
func (j jail) share(source, name string) error {
	err := unix.Linkat(unix.AT_FDCWD, source, unix.AT_FDCWD, j.path(name), unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, unix.EXDEV) {
		return fmt.Errorf("%s is not on the data folder's filesystem, so it can't be linked into a jail: %w", source, err)
	}
	if err != nil {
		return fmt.Errorf("link %s into the jail: %w", source, err)
	}
	return nil
}

// mountRAM gives the jail of the process pid its ramDir, in that process's mount
// namespace alone. No guest has run in it yet.
func (j jail) mountRAM(pid int) (memdir.Dir, error) {
	ram, err := memdir.New()
	if err != nil {
		return ram, err
	}
	if err = os.Mkdir(j.path(ramDir), 0o755); err == nil {
		err = host.InMountsOf(pid, func() error {
			return unix.MoveMount(int(ram.Fd()), "", unix.AT_FDCWD, "/"+ramDir, unix.MOVE_MOUNT_F_EMPTY_PATH)
		})
	}
	if err != nil {
		return ram, errors.Join(fmt.Errorf("mount memory in the jail: %w", err), ram.Close())
	}
	return ram, nil
}

// create makes a file that the VM may write.
func (j jail) create(name string) (*os.File, error) {
	file, err := os.OpenFile(j.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(j.uid, j.uid); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// dial connects to a socket through a descriptor. A link in its place then leads
// nowhere, and the jail's path may be longer than a socket's address.
func (j jail) dial(ctx context.Context, name string) (net.Conn, error) {
	socket, err := os.OpenFile(j.path(name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	if info, err := socket.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, errors.Join(fmt.Errorf("the jail's %s is not a socket", name), err)
	}
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", socket.Fd()))
}
