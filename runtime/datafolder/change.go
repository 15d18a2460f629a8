package datafolder

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/fault"
	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Each change ends the sandbox that uses the folder, and one that is asleep can no longer wake.

var (
	errWiped          = &sandbox.Ended{Reason: "The server's data folder was wiped."}
	errReplaced       = &sandbox.Ended{Reason: "The server's data folder was replaced."}
	errMoved          = &sandbox.Ended{Reason: "Its data folder was moved to another key."}
	errBackupUnderWay = fault.New(fault.Unavailable, "backup_under_way", "A backup is copying the data folders, so nothing was changed. Try again when it is done.")
)

func hasDrive(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// evict ends the sandbox that uses a drive, and calls change while no other can have it.
func (s *Store) evict(ctx context.Context, path string, why *sandbox.Ended, change func() error) error {
	for {
		if user := s.userOf(path); user != nil {
			user.End(why)
		}
		// A sandbox that was waiting for the drive may get it first, and is then ended too.
		waiting, cancel := context.WithTimeout(ctx, s.patience)
		unlock, err := s.busy.Lock(waiting, path)
		cancel()
		if err == nil {
			defer unlock()
			return change()
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// betweenBackups keeps a Freeze from starting, and fails if one doesn't end soon. A backup
// would miss a folder whose name changed while it copied them.
func (s *Store) betweenBackups(ctx context.Context) (done func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.patience, errBackupUnderWay)
	defer cancel()
	return s.busy.Lock(ctx, freezeLock)
}

// Wipe deletes all of an owner's data folders.
func (s *Store) Wipe(ctx context.Context, tenant, owner string) error {
	for _, path := range s.drivesOf(tenant, owner) {
		if err := s.evict(ctx, path, errWiped, func() error { return Remove(path) }); err != nil {
			return err
		}
	}
	_ = os.Remove(filepath.Join(s.dir, Dir(tenant, owner))) // It stays if a new folder has been made.
	return nil
}

// Delete deletes one.
func (s *Store) Delete(ctx context.Context, tenant string, f node.Folder) error {
	path := s.path(tenant, f)
	if !hasDrive(path) {
		return node.ErrNoFolder
	}
	done, err := s.betweenBackups(ctx)
	if err != nil {
		return err
	}
	defer done()
	return s.evict(ctx, path, errWiped, func() error { return Remove(path) })
}

// Move gives a data folder to a scope that has none.
func (s *Store) Move(ctx context.Context, tenant string, f node.Folder, to string) error {
	source, target := s.path(tenant, f), s.path(tenant, node.Folder{Owner: f.Owner, Scope: to})
	check := func() error {
		switch {
		case !hasDrive(source):
			return node.ErrNoFolder
		case hasDrive(target):
			return node.ErrFolderExists
		}
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	done, err := s.betweenBackups(ctx)
	if err != nil {
		return err
	}
	defer done()
	// Whoever holds the target's lock is making a folder there.
	waiting, cancel := context.WithTimeoutCause(ctx, s.patience, node.ErrFolderExists)
	defer cancel()
	unlock, err := s.busy.Lock(waiting, target)
	if err != nil {
		return err
	}
	defer unlock()
	return s.evict(ctx, source, errMoved, func() error {
		if err := check(); err != nil {
			return err
		}
		if err := errors.Join(os.RemoveAll(source+leaseExtension), datadrive.Move(source, target)); err != nil {
			return err
		}
		return Remove(source)
	})
}

// Replace makes a scratch drive that nothing uses a data folder, if mayGrow allows the difference.
func (s *Store) Replace(ctx context.Context, tenant string, f node.Folder, scratch string, mayGrow func(bytes int64) error) error {
	path := s.path(tenant, f)
	var counter diskuse.Counter
	if grown := counter.Add(scratch) - counter.Add(path); grown > 0 {
		if err := mayGrow(grown); err != nil {
			return err
		}
	}
	return s.evict(ctx, path, errReplaced, func() error {
		return errors.Join(os.RemoveAll(path+leaseExtension), datadrive.Move(scratch, path))
	})
}
