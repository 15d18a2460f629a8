package agent

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

const (
	// privateDir is for the agent alone. It holds the disk that the overlay is on.
	privateDir   = "/run/bulkhead"
	diskDir      = privateDir + "/disk"
	dataDriveDir = privateDir + "/data"
	openFiles    = 8192
)

// setup makes the images, under a private overlay, the root of every process.
func (a *agent) setup(layers int, limits sandbox.Limits) error {
	if err := a.platform.Mount(layers, limits); err != nil {
		return err
	}
	if err := assembleRoot(layers); err != nil {
		return err
	}
	if err := enterRoot(); err != nil {
		return err
	}
	for _, dir := range []string{sandbox.ServerDir, sandbox.ServerHome} {
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, sandbox.ServerUID, sandbox.ServerUID)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(sandbox.WorkDir, 0o755); err != nil { // An OCI image may lack it.
		return err
	}
	// Children inherit these. The process limit doesn't bind root, so the agent
	// still works while a server's fork loop is at it.
	for resource, limit := range map[int]uint64{unix.RLIMIT_NPROC: uint64(limits.Processes), unix.RLIMIT_NOFILE: openFiles, unix.RLIMIT_CORE: 0} {
		if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
			return fmt.Errorf("set resource limit %d: %w", resource, err)
		}
	}
	return a.hooks.listen()
}

// mountData gives the server a folder of the data drive, without its lost+found.
func (a *agent) mountData(user sandbox.User) error {
	const folder = dataDriveDir + "/files"
	if err := a.platform.MountData(dataDriveDir); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.Chown(folder, int(user.UID), int(user.GID))); err != nil {
		return err
	}
	return mountAll("/", mount{folder, sandbox.DataDir, "", unix.MS_BIND, ""})
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

// mountAll mounts each at its target under root, making the folder if need be.
func mountAll(root string, mounts ...mount) error {
	for _, m := range mounts {
		target := path.Join(root, m.target)
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s at %s: %w", m.source, target, err)
		}
	}
	return nil
}

func assembleRoot(layers int) error {
	const upper, work, tmp = wire.ScratchDir + "/upper", wire.ScratchDir + "/work", wire.ScratchDir + "/tmp"
	err := errors.Join(os.Mkdir(upper, 0o755), os.Mkdir(work, 0o700), os.Mkdir(tmp, 0o700), unix.Chmod(tmp, 0o1777))
	if err != nil {
		return err
	}
	lower := []string{wire.TopLayerDir}
	for i := layers - 1; i >= 0; i-- {
		lower = append(lower, path.Join(wire.LayersDir, strconv.Itoa(i)))
	}
	const plain, tree = unix.MS_NOSUID | unix.MS_NODEV, unix.MS_BIND | unix.MS_REC
	err = mountAll(wire.MergedDir,
		mount{"overlay", "/", "overlay", plain, "lowerdir=" + strings.Join(lower, ":") + ",upperdir=" + upper + ",workdir=" + work},
		mount{"/dev", "/dev", "", tree, ""},
		mount{"tmpfs", "/dev/shm", "tmpfs", plain, "mode=1777,size=64m"},
		mount{"/proc", "/proc", "", tree, ""},
		mount{"/sys", "/sys", "", tree, ""},
		mount{"tmpfs", "/run", "tmpfs", plain, "mode=755,size=1m"},
		// /tmp is beside the overlay, not in it, so that it stays out of a layer.
		mount{tmp, "/tmp", "", unix.MS_BIND, ""},
		mount{tmp, "/var/tmp", "", unix.MS_BIND, ""},
		mount{wire.ScratchDir, diskDir, "", unix.MS_BIND, ""},
		mount{wire.DataDriveDir, dataDriveDir, "", unix.MS_BIND, ""},
	)
	if err != nil {
		return err
	}
	return os.Chmod(wire.MergedDir+privateDir, 0o700)
}

func enterRoot() error {
	if err := unix.Chdir(wire.MergedDir); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("detach the old root: %w", err)
	}
	return unix.Chdir("/")
}
