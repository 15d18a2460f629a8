package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"filippo.io/age"
	"github.com/google/renameio/v2"

	"bulkhead/internal/fault"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// In a cluster a state is in the bucket before its sandbox ends. The front says which of them may
// wake, so a copy that stays on a worker is only a cache.

// shareKey makes the file's key and the bucket's the same one.
func shareKey(ctx context.Context, path string, b *bucket.Bucket) error {
	_, missing := os.Stat(path)
	var own, shared *age.X25519Identity
	var err error
	if missing != nil {
		if shared, err = b.Identity(ctx); err != nil {
			return err
		}
		return renameio.WriteFile(path, []byte(shared.String()+"\n"), 0o600)
	}
	if own, err = loadKey(path); err == nil {
		shared, err = b.Propose(ctx, own)
	}
	if err == nil && shared.String() != own.String() {
		err = fmt.Errorf("%s is of another installation than the bucket: use an empty data folder, or an empty prefix", path)
	}
	return err
}

// Upload copies a state of this folder to the bucket, and fills in its Parts.
func (s *Store) Upload(ctx context.Context, state *node.State) error {
	dir, _ := s.dir(state.Tenant, state.ID)
	state.Parts = map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && name != archiveName {
			state.Parts[name], err = s.parts.Store(ctx, filepath.Join(dir, name))
		}
		return err
	})
	if err != nil {
		return err
	}
	archive, err := os.Open(filepath.Join(dir, archiveName))
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }() // It is only read.
	return s.parts.PutState(ctx, *state, archive)
}

// fetch brings a state that this worker lacks. It needs the folder's lock held.
func (s *Store) fetch(ctx context.Context, ref node.Ref, dir string) error {
	if _, missing := os.Stat(filepath.Join(dir, archiveName)); missing == nil || s.parts == nil {
		return nil
	}
	if _, missing := os.Stat(dir); missing == nil {
		return errStillAwake
	}
	var parts map[string]string
	draft := filepath.Join(dir, archiveName+".draft")
	err := sandbox.Step(ctx, "wake.download", func() error {
		return s.parts.GetState(ctx, ref, func(state node.State, archive io.Reader) error {
			parts = state.Parts
			return cmp.Or(os.MkdirAll(dir, 0o700), writeWhole(draft, func(w io.Writer) error {
				_, err := io.Copy(w, archive)
				return err
			}))
		})
	})
	for name, digest := range parts {
		if err == nil {
			err = s.linkPart(ctx, dir, name, digest)
		}
	}
	if err == nil {
		return os.Rename(draft, filepath.Join(dir, archiveName))
	}
	if _ = os.RemoveAll(dir); errors.Is(err, bucket.ErrMissing) { // Or else the next start removes it.
		return node.ErrNoState
	}
	return err
}

// errStillAwake is for a state that woke here for a front which never heard of it, and so is about to be stopped.
var errStillAwake = &fault.Error{Kind: fault.Unavailable, Code: "sandbox_busy", RetryAfter: time.Second, Message: "An earlier wake of the sandbox is being undone. Try again in a moment."}

// linkPart opens the programs' folders to all, as the driver does.
func (s *Store) linkPart(ctx context.Context, dir, name, digest string) error {
	if err := os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700); err != nil {
		return err
	}
	for folder := filepath.Dir(name); folder != "."; folder = filepath.Dir(folder) {
		if err := os.Chmod(filepath.Join(dir, folder), 0o755); err != nil {
			return err
		}
	}
	return s.parts.Link(ctx, digest, filepath.Join(dir, name))
}

// Trim removes a cluster's worker's copies from before cutoff.
func (s *Store) Trim(cutoff time.Time) (err error) {
	for _, dir := range stateDirs(s.Trust.StateDir) {
		if info, missing := os.Stat(filepath.Join(dir, archiveName)); missing == nil && info.ModTime().Before(cutoff) {
			err = errors.Join(err, s.removeDir(dir))
		}
	}
	return err
}
