package datafolder

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/undo"
	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/node"
)

const (
	// freezeLock is no drive's path.
	freezeLock = "freeze"
	// startingRetry is the wait for a sandbox that is about to use a drive.
	startingRetry = 20 * time.Millisecond
)

// Error is a failure with one data folder.
type Error struct {
	// Path is that of its drive, in Bulkhead's own folder.
	Path string
	Err  error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Path, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// Freeze returns once nothing writes to any data folder, and keeps it so until thaw is
// called. A sandbox that has one is put to sleep. One that is too busy for that is paused
// instead, and paused has the paths of those drives, in Bulkhead's own folder.
func (s *Store) Freeze(ctx context.Context) (paused []string, thaw func(), err error) {
	var undoing undo.Stack
	unlock, err := s.busy.Lock(ctx, freezeLock)
	if err != nil {
		return nil, nil, err
	}
	undoing.Do(unlock)
	s.mu.Lock()
	s.thawed = make(chan struct{})
	users := maps.Clone(s.users)
	s.mu.Unlock()
	undoing.Do(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.thawed)
		s.thawed = nil
	})

	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(users)), func(path string) bool { return strings.HasPrefix(path, s.scratchDir()) })
	resumes, errs := make([]func(), len(paths)), make([]error, len(paths))
	var stilling sync.WaitGroup
	for i, path := range paths {
		stilling.Go(func() { resumes[i], errs[i] = users[path].Still(ctx, true) })
	}
	stilling.Wait()
	for i, path := range paths {
		path, _ = filepath.Rel(s.dir, path) // It is under that folder.
		if errs[i] != nil {
			err = &Error{path, errs[i]}
		} else if resumes[i] != nil {
			undoing.Do(resumes[i])
			paused = append(paused, path)
		}
	}
	if thaw = func() { _ = undoing.Run() }; err != nil { // No step fails.
		thaw()
		return nil, nil, err
	}
	return paused, thaw, nil
}

// Copy writes a data folder to a scratch drive, if hasRoom allows. The copy is of one moment:
// a sandbox that runs on the folder is paused between calls for it.
func (s *Store) Copy(ctx context.Context, tenant string, f node.Folder, scratch string, hasRoom func(bytes int64) error) error {
	path := s.path(tenant, f)
	if !hasDrive(path) {
		return node.ErrNoFolderYet
	}
	if err := hasRoom(new(diskuse.Counter).Add(path)); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if user := s.userOf(path); user != nil {
			resume, err := user.Still(ctx, false)
			if err != nil {
				return err
			}
			if resume != nil {
				defer resume()
				return datadrive.Copy(path, scratch, true)
			}
		}
		waiting, cancel := context.WithTimeout(ctx, startingRetry)
		unlock, err := s.busy.Lock(waiting, path)
		if cancel(); err == nil {
			defer unlock()
			return datadrive.Copy(path, scratch, false)
		}
	}
	return context.Cause(ctx)
}
