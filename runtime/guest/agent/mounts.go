package agent

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// attach binds each mount's files, which only root can reach in their layer, at its path.
func attach(mounts []sandbox.Mount) error {
	for i, m := range mounts {
		if err := bind(path.Join(wire.MountsDir, strconv.Itoa(i)), m); err != nil {
			return fmt.Errorf("the mount at %s %w", m.Path, err)
		}
	}
	return nil
}

func bind(source string, m sandbox.Mount) error {
	target, err := mountPoint(source, m.Path)
	if err != nil {
		return fmt.Errorf("has no place: %w", err)
	}
	// The host checked the path as it is written, and the image may have links on the way.
	if err := sandbox.CheckMountPath(target); err != nil {
		return err
	}
	err = unix.Mount(source, target, "", unix.MS_BIND, "")
	if err == nil && !m.Writable {
		err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
	}
	if err != nil {
		return fmt.Errorf("failed: %w", err)
	}
	return nil
}

// mountPoint makes a folder or a file, as source is one, and returns its path with no link in it.
func mountPoint(source, target string) (string, error) {
	info, err := os.Stat(source)
	if err != nil {
		return "", err
	}
	if info.IsDir() {
		err = makeParents(target)
	} else if _, err = os.Stat(target); errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(makeParents(path.Dir(target)), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(target)
}

// seal gives a mount's files to their user, and removes each link that leads out of them.
func seal(dir, named string, report io.Writer) error {
	user, err := findUser(named)
	if err != nil {
		return err
	}
	if err := os.Chmod(path.Dir(dir), 0o700); err != nil {
		return err
	}
	var entries, size int64
	var links []string
	err = filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if entries++; info.Mode().IsRegular() {
			size += info.Size()
		} else if info.Mode()&fs.ModeSymlink != 0 {
			links = append(links, name[len(dir)+1:])
		}
		if entries > wire.MaxMountFiles+1 || size > wire.MaxMountBytes {
			return fmt.Errorf("a mount holds at most %d files and %d MiB", wire.MaxMountFiles, wire.MaxMountBytes>>20)
		}
		return os.Lchown(name, int(user.UID), int(user.GID))
	})
	if err != nil || len(links) == 0 {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // The process ends next.
	for _, link := range links {
		if _, err := root.Stat(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
			_, _ = fmt.Fprintf(report, "Left out the link %.200q, which does not stay inside its mount.\n", link)
			if err := root.Remove(link); err != nil {
				return err
			}
		}
	}
	return nil
}
