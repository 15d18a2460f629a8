package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/keylock"
	"bulkhead/internal/linux"
	"bulkhead/runtime/host"
	"bulkhead/runtime/packed"
)

const (
	// PartsPrefix starts each part's key.
	PartsPrefix = "parts/"
	// UsedSuffix ends the key of the mark beside a part.
	UsedSuffix = ".used"
	// ImagesPrefix starts the keys of the objects that name the images which all workers share.
	ImagesPrefix = "images/"

	// MarkEvery is how often a part that is in use gets its mark again.
	MarkEvery = time.Hour
	// KeptAfterUse is how long a mark keeps its part from being collected, since a state that needs it may be on its way.
	KeptAfterUse = 6 * MarkEvery

	digestLength = 24
	partName     = "part"
)

var digestForm = regexp.MustCompile(fmt.Sprintf(`^[0-9a-f]{%d}$`, digestLength))

// Parts stores the files that many sandboxes share, once each, under their digests. It keeps a hard
// link to each in a folder, so a file is hashed and downloaded once. It is safe for concurrent use.
type Parts struct {
	*Bucket
	dir  string
	busy keylock.Locks // by digest

	mu      sync.Mutex
	digests map[uint64]string // by inode
	marked  map[string]time.Time
}

// OpenParts removes the downloads that a crash cut short. dir is on the filesystem of all files that are given later.
func OpenParts(b *Bucket, dir string) (*Parts, error) {
	p := &Parts{Bucket: b, dir: dir, digests: map[uint64]string{}, marked: map[string]time.Time{}}
	err := os.MkdirAll(dir, 0o700)
	for _, path := range diskuse.Entries(dir, "") {
		if digestForm.MatchString(filepath.Base(path)) {
			p.remember(filepath.Base(path))
		} else {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return p, err
}

func statOf(path string) linux.Stat {
	info, err := os.Stat(path)
	if err != nil {
		return linux.Stat{} // A file that has gone has no inode and no links.
	}
	return linux.StatOf(info)
}

func (p *Parts) remember(digest string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.digests[statOf(filepath.Join(p.dir, digest)).Inode] = digest
}

// Store makes sure that the bucket has a file which never changes, and returns its digest.
func (p *Parts) Store(ctx context.Context, path string) (string, error) {
	p.mu.Lock()
	digest := p.digests[statOf(path).Inode]
	p.mu.Unlock()
	known := digest != ""
	if !known {
		whole, err := host.DigestFiles(path)
		if err != nil {
			return "", err
		}
		digest = whole[:digestLength]
	}
	unlock, err := p.busy.Lock(ctx, digest)
	if err != nil {
		return "", err
	}
	defer unlock()
	if !known {
		if err := errors.Join(p.drop(digest), os.Link(path, filepath.Join(p.dir, digest))); err != nil {
			return "", err
		}
		p.remember(digest)
	}
	return digest, p.keep(ctx, digest, path)
}

// keep marks a part before it looks for it, so that one which is found stays.
func (p *Parts) keep(ctx context.Context, digest, path string) error {
	p.mu.Lock()
	last := p.marked[digest]
	p.mu.Unlock()
	if time.Since(last) < MarkEvery {
		return nil
	}
	err := p.Put(ctx, PartsPrefix+digest+UsedSuffix, func(io.Writer) error { return nil })
	if err == nil {
		_, err = p.Written(ctx, PartsPrefix+digest)
	}
	if errors.Is(err, ErrMissing) {
		err = PutFiles(ctx, p.Bucket, PartsPrefix+digest, struct{}{}, packed.Files{partName: path})
	}
	if err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.marked[digest] = time.Now()
	}
	return err
}

// Link makes path a hard link to a part, which it downloads if need be. It leaves a file that is there.
func (p *Parts) Link(ctx context.Context, digest, path string) error {
	if !digestForm.MatchString(digest) {
		return ErrMissing
	}
	unlock, err := p.busy.Lock(ctx, digest)
	if err != nil {
		return err
	}
	defer unlock()
	kept := filepath.Join(p.dir, digest)
	if statOf(kept).Links == 0 {
		if err := p.download(ctx, digest, kept); err != nil {
			return err
		}
	}
	if err := os.Link(kept, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (p *Parts) download(ctx context.Context, digest, to string) error {
	work, err := os.MkdirTemp(p.dir, "download")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if _, err := GetFiles[struct{}](ctx, p.Bucket, PartsPrefix+digest, work); err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(work, partName))
	if err != nil {
		return err
	}
	// It may be a program, and a process with no rights reads it through a link. The folders are private.
	if err := errors.Join(file.Chmod(0o555), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), to); err != nil {
		return err
	}
	p.remember(digest)
	return nil
}

// drop needs the digest's lock held.
func (p *Parts) drop(digest string) error {
	path := filepath.Join(p.dir, digest)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.digests, statOf(path).Inode)
	return os.RemoveAll(path)
}

// Trim removes from the folder the parts that nothing else on the disk has linked to since cutoff.
func (p *Parts) Trim(ctx context.Context, cutoff time.Time) (err error) {
	for _, path := range diskuse.Entries(p.dir, "") {
		digest := filepath.Base(path)
		unlock, failed := p.busy.Lock(ctx, digest)
		if failed != nil {
			return failed
		}
		if stat := statOf(path); digestForm.MatchString(digest) && stat.Links == 1 && stat.Changed.Before(cutoff) {
			err = errors.Join(err, p.drop(digest))
		}
		unlock()
	}
	return err
}
