package postgres

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// retryEvery paces the waits that the kernel has no cancellable event for: a
// file lock, and a server that is not yet accepting connections.
const retryEvery = 10 * time.Millisecond

func tryLock(file *os.File, how int) (bool, error) {
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

func waitLock(ctx context.Context, file *os.File, how int) error {
	for {
		if got, err := tryLock(file, how); got || err != nil {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// lockFile creates and locks path.
func lockFile(ctx context.Context, path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := waitLock(ctx, file, how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// unlock releases the lock explicitly, because a child between fork and exec
// would keep it past a bare Close.
func unlock(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(retryEvery):
		return nil
	}
}
