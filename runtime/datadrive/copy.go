package datadrive

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sparse"
)

// open opens a drive, and marks to as a guest's if the drive is one. Unless a paused sandbox
// has it, that waits until the kernel has unmounted it from the last.
func open(path, to string, paused bool) (*os.File, error) {
	drive, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err = os.MkdirAll(filepath.Dir(to), 0o700); err == nil && !paused {
		err = unix.Flock(int(drive.Fd()), unix.LOCK_EX)
	}
	if _, unmarked := os.Stat(markOf(path)); err == nil && unmarked == nil {
		err = HandToGuest(to)
	}
	if err != nil {
		return nil, errors.Join(err, drive.Close())
	}
	return drive, nil
}

// Copy makes a new drive with the bytes of one that no sandbox has, or else a paused one.
func Copy(from, to string, paused bool) error {
	drive, err := open(from, to, paused)
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = errors.Join(sparse.Copy(copied, drive), copied.Close())
	}
	return errors.Join(err, drive.Close())
}

// Move replaces the drive at to, in one step. No sandbox may have either.
func Move(from, to string) error {
	drive, err := open(from, to, false)
	if err != nil {
		return err
	}
	if err := errors.Join(drive.Sync(), drive.Close()); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// Still waits until the kernel has unmounted a drive that no sandbox has, and reports whether a guest's kernel may have written it.
func Still(path string) (guests bool, _ error) {
	drive, err := os.Open(path)
	if err != nil {
		return false, err
	}
	_, unmarked := os.Stat(markOf(path))
	return unmarked == nil, errors.Join(unix.Flock(int(drive.Fd()), unix.LOCK_EX), drive.Close())
}
