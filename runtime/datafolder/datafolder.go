// Package datafolder keeps the drives that hold servers' data folders. One sandbox uses a drive at
// a time, and the host never reads its filesystem.
package datafolder

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/fault"
	"bulkhead/internal/keylock"
	"bulkhead/internal/undo"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/datadrive"
	"bulkhead/runtime/host"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// A data folder is the drive data/<hash of tenant>/<hash of owner>/<hash of scope>.ext4
// of Bulkhead's own folder. This layout is a stored format.
const (
	driveExtension = ".ext4"
	leaseExtension = ".lease"
)

// Lease is one sandbox's use of a data folder, from its start through all its
// sleeps. A guest remembers what the drive held, so once another has had the
// drive, or it was wiped, that guest must never run again.
type Lease struct {
	// Scope tells an owner's folders apart. Without one, the drive is thrown away after use.
	Scope string `json:"scope"`
	// Token is empty until the lease begins, and is then also stored beside the drive.
	Token string `json:"token"`
	// SizeMB is for a drive that is made.
	SizeMB int `json:"-"`
	// Scratch, if set, is the drive to use, which its maker throws away.
	Scratch string `json:"-"`
}

// Folder names the lease's data folder. It is nil for no lease, and for a drive that is thrown away.
func (l *Lease) Folder(owner string) *node.Folder {
	if l == nil || l.Scope == "" {
		return nil
	}
	return &node.Folder{Owner: owner, Scope: l.Scope}
}

// User is the sandbox that has a drive.
type User interface {
	End(why *sandbox.Ended)
	// Still returns once it can't write. resume is nil if that is because it has gone, as it does
	// if it is asked to sleep and can.
	Still(ctx context.Context, sleep bool) (resume func(), err error)
}

var (
	errLeaseLost = fault.New(fault.NotFound, "state_outdated", "The sandbox's data folder was wiped, or used by another, while it slept.")
	errDriveBusy = fault.New(fault.Unavailable, "data_folder_in_use", "Another sandbox is still using the server's data folder. Stop it, or try again later.")
)

// Store is the data folders of one host.
type Store struct {
	dir string
	// bucket is nil on one host.
	bucket *bucket.Bucket
	// patience is the wait for a drive that is in use.
	patience time.Duration
	busy     keylock.Locks // by path, and freezeLock

	mu    sync.Mutex
	users map[string]User // by path
	// thawed is set during a Freeze, and closed after.
	thawed chan struct{}
}

// Open removes the scratch drives that a crash left.
func Open(dataDir string, shared *bucket.Bucket, patience time.Duration) (*Store, error) {
	s := &Store{dir: dataDir, bucket: shared, patience: patience, users: map[string]User{}}
	return s, os.RemoveAll(s.scratchDir())
}

func (s *Store) scratchDir() string { return filepath.Join(s.dir, "data", "scratch") }

// NewScratch returns the path for a drive that is no folder's.
func (s *Store) NewScratch() string { return filepath.Join(s.scratchDir(), rand.Text()+driveExtension) }

// Dir is where an owner's drives are, in Bulkhead's own folder.
func Dir(tenant, owner string) string {
	return filepath.Join(tenantDir(tenant), host.Digest(owner)[:24])
}

func tenantDir(tenant string) string { return filepath.Join("data", host.Digest(tenant)[:24]) }

// Path is where a data folder's drive is, in Bulkhead's own folder.
func Path(tenant string, f node.Folder) string {
	return filepath.Join(Dir(tenant, f.Owner), host.Digest(f.Scope)[:24]+driveExtension)
}

func (s *Store) path(tenant string, f node.Folder) string {
	return filepath.Join(s.dir, Path(tenant, f))
}

// Take gives user the sole use of its lease's drive, and pushes the end of that onto release.
func (s *Store) Take(ctx context.Context, tenant, owner string, l *Lease, user User, release *undo.Stack) (path string, _ error) {
	path = cmp.Or(l.Scratch, s.path(tenant, node.Folder{Owner: owner, Scope: l.Scope}))
	if l.Scope == "" && l.Scratch == "" {
		path = s.NewScratch()
		release.Push(func() error { return Remove(path) })
	}
	waiting, cancel := context.WithTimeoutCause(ctx, s.patience, errDriveBusy)
	defer cancel()
	unlock, err := s.busy.Lock(waiting, path)
	if err != nil {
		return path, err
	}
	release.Do(func() {
		s.mu.Lock()
		delete(s.users, path)
		s.mu.Unlock()
		unlock()
	})
	if err := s.enter(ctx, path, user); err != nil {
		return path, err
	}
	if l.Scope != "" {
		if err := s.markChanged(path); err != nil {
			return path, err
		}
	}
	if l.Token != "" {
		if stored, _ := os.ReadFile(path + leaseExtension); string(stored) != l.Token {
			return path, errLeaseLost
		}
		return path, nil
	}
	if err := datadrive.Create(ctx, path, l.SizeMB); err != nil {
		return path, err
	}
	l.Token = rand.Text()
	return path, renameio.WriteFile(path+leaseExtension, []byte(l.Token), 0o600)
}

// enter marks the drive as the user's, once the data folders are not frozen.
func (s *Store) enter(ctx context.Context, path string, user User) error {
	for {
		s.mu.Lock()
		thawed := s.thawed
		if thawed == nil {
			s.users[path] = user
		}
		s.mu.Unlock()
		if thawed == nil {
			return nil
		}
		select {
		case <-thawed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (s *Store) userOf(path string) User {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.users[path]
}

// Remove deletes a drive that nothing uses.
func Remove(path string) error {
	return errors.Join(os.RemoveAll(path+lineageExtension), os.RemoveAll(path+leaseExtension), datadrive.Remove(path))
}

func (s *Store) drivesOf(tenant, owner string) []string {
	return slices.DeleteFunc(diskuse.Entries(filepath.Join(s.dir, Dir(tenant, owner)), ""), func(path string) bool { return !strings.HasSuffix(path, driveExtension) })
}

// Sizes measures an owner's data folders, and says which of the scopes have one.
func (s *Store) Sizes(tenant, owner string, scopes []string) node.FolderSizes {
	sizes, byPath := node.FolderSizes{ByScope: map[string]int64{}}, map[string]int64{}
	for _, path := range s.drivesOf(tenant, owner) {
		if info, err := os.Stat(path); err == nil {
			byPath[path] = info.Sys().(*syscall.Stat_t).Blocks * 512
			sizes.Count, sizes.Bytes = sizes.Count+1, sizes.Bytes+byPath[path]
		}
	}
	for i := 0; i < len(scopes) && len(sizes.ByScope) < sizes.Count; i++ {
		if size, exists := byPath[s.path(tenant, node.Folder{Owner: owner, Scope: scopes[i]})]; exists {
			sizes.ByScope[scopes[i]] = size
		}
	}
	return sizes
}

// Bytes is what a tenant's data folders take.
func (s *Store) Bytes(tenant string, counter *diskuse.Counter) int64 {
	return counter.Add(filepath.Join(s.dir, tenantDir(tenant)))
}

// Forget removes the data folders of a tenant that has no sandboxes.
func (s *Store) Forget(tenant string) error {
	return os.RemoveAll(filepath.Join(s.dir, tenantDir(tenant)))
}
