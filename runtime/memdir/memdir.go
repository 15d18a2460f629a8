// Package memdir makes folders in memory, for a guest's state that must not reach
// a disk unencrypted. One is mounted nowhere, so nothing is left of it after a crash.
package memdir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Dir is a tmpfs that lasts until it is closed and its files are.
type Dir struct{ *os.File }

// New returns an empty folder that only root can write to.
func New() (Dir, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return Dir{}, fmt.Errorf("make a tmpfs: %w", err)
	}
	defer func() { _ = unix.Close(config) }()
	// Cgroups bound what it holds.
	err = errors.Join(unix.FsconfigSetString(config, "mode", "755"), unix.FsconfigSetString(config, "size", "100%"), unix.FsconfigCreate(config))
	if err != nil {
		return Dir{}, fmt.Errorf("make a tmpfs: %w", err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return Dir{}, fmt.Errorf("mount a tmpfs: %w", err)
	}
	return Dir{os.NewFile(uintptr(fd), "tmpfs")}, nil
}

// Path reaches the folder from this process and from its children that are root.
func (d Dir) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), d.Fd()) }
