// Package baked is the cache of the snapshots that copies of a server are restored from. One that
// is missing or damaged is baked again, so any of them may be removed.
package baked

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/keylock"
	"bulkhead/internal/sparse"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

const (
	manifestName = "manifest.json"
	bakingPrefix = "baking-"
	prefixLength = 16
)

// Cache has a folder for each key.
type Cache struct {
	dir string
	// busy holds a key while it is being checked, baked or removed.
	busy keylock.Locks

	mu    sync.Mutex
	known map[string]*Snapshot
}

// Snapshot is a folder whose content has been checked against its manifest.
type Snapshot struct {
	sandbox.Baked
	// Checksums has the CRC-32C of each file, against damage. Nobody hostile can write here.
	Checksums map[string]uint32 `json:"checksums"`

	Key, Dir string `json:"-"`
	stamp    string
	// used is guarded by the cache's mutex.
	used time.Time
}

// Files has the path of each file that the driver wrote, by its name. None is ever written again.
func (s *Snapshot) Files() map[string]string {
	files := map[string]string{}
	for name := range s.Checksums {
		files[name] = filepath.Join(s.Dir, name)
	}
	return files
}

// Key names a snapshot by its tenant, and by all else that it depends on.
func Key(tenant string, parts ...string) string {
	return prefixOf(tenant) + host.Digest(append([]string{tenant}, parts...)...)[:32]
}

func prefixOf(tenant string) string { return host.Digest(tenant)[:prefixLength] }

// Open removes the bakes that a crash cut short.
func Open(dir string) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), bakingPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return &Cache{dir: dir, known: map[string]*Snapshot{}}, err
}

// Get returns key's snapshot, calling bake on an empty folder if there is no sound one.
func (c *Cache) Get(ctx context.Context, key string, bake func(context.Context, string) (sandbox.Baked, error)) (*Snapshot, error) {
	if snap := c.unchanged(key); snap != nil {
		return snap, nil
	}
	unlock, err := c.busy.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if snap := c.unchanged(key); snap != nil {
		return snap, nil
	}
	snap := &Snapshot{Key: key, Dir: filepath.Join(c.dir, key)}
	if snap.load() != nil {
		if err := snap.bake(ctx, filepath.Join(c.dir, bakingPrefix+key), bake); err != nil {
			return nil, err
		}
	}
	snap.stamp = stamp(snap.Dir)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known[key], snap.used = snap, time.Now()
	return snap, nil
}

// unchanged returns a known snapshot, if its files look as they did when checked.
func (c *Cache) unchanged(key string) *Snapshot {
	c.mu.Lock()
	snap := c.known[key]
	if snap != nil {
		snap.used = time.Now()
	}
	c.mu.Unlock()
	if snap == nil || snap.stamp != stamp(snap.Dir) {
		return nil
	}
	return snap
}

// Discard makes the next Get bake again, unless snap has been replaced already.
func (c *Cache) Discard(snap *Snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[snap.Key] == snap {
		delete(c.known, snap.Key)
		_ = os.Remove(filepath.Join(snap.Dir, manifestName)) // If it is gone, so much the better.
	}
}

// Collect removes the snapshots made before cutoff whose keys are not in keep, but none of some other tenants.
func (c *Cache) Collect(keep map[string]bool, others []string, cutoff time.Time) error {
	spared := map[string]bool{}
	for _, tenant := range others {
		spared[prefixOf(tenant)] = true
	}
	return c.remove(func(key string, info os.FileInfo) bool {
		return !keep[key] && !spared[key[:min(len(key), prefixLength)]] && !info.ModTime().After(cutoff)
	})
}

func (c *Cache) remove(unwanted func(key string, info os.FileInfo) bool) error {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		key := entry.Name()
		if info, failed := entry.Info(); failed != nil || strings.HasPrefix(key, bakingPrefix) || !unwanted(key, info) {
			continue
		}
		unlock, _ := c.busy.Lock(context.Background(), key)
		c.mu.Lock()
		delete(c.known, key)
		c.mu.Unlock()
		err = errors.Join(err, os.RemoveAll(filepath.Join(c.dir, key)))
		unlock()
	}
	return err
}

func (s *Snapshot) load() error {
	manifest, err := os.ReadFile(filepath.Join(s.Dir, manifestName))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(manifest, s); err != nil {
		return err
	}
	actual, err := checksums(s.Dir)
	if err == nil && (len(actual) == 0 || !maps.Equal(actual, s.Checksums)) {
		err = errors.New("the snapshot is damaged")
	}
	return err
}

// bake never writes over a file, since running copies may have the old ones
// mapped. It needs no fsync: what a power cut damages fails its checksum.
func (s *Snapshot) bake(ctx context.Context, work string, bake func(context.Context, string) (sandbox.Baked, error)) (err error) {
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if s.Baked, err = bake(ctx, work); err != nil {
		return err
	}
	if s.Checksums, err = checksums(work); err != nil {
		return err
	}
	manifest, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(filepath.Join(work, manifestName), manifest, 0o600), os.RemoveAll(s.Dir)); err != nil {
		return err
	}
	return os.Rename(work, s.Dir)
}

func checksums(dir string) (map[string]uint32, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	sums := map[string]uint32{}
	for _, entry := range entries {
		if entry.Name() == manifestName {
			continue
		}
		if sums[entry.Name()], err = checksum(filepath.Join(dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// checksum covers a file's size and each block that isn't zero, with its place.
// A VM's memory and disk are mostly holes.
func checksum(path string) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	hash, next := crc32.New(crc32.MakeTable(crc32.Castagnoli)), int64(0)
	err = sparse.Blocks(file, func(offset int64, data []byte) error {
		if offset != next {
			_, _ = fmt.Fprint(hash, next, offset)
		}
		next = offset + int64(len(data))
		_, err := hash.Write(data)
		return err
	})
	size, failed := file.Seek(0, io.SeekEnd)
	_, _ = fmt.Fprint(hash, size)
	return hash.Sum32(), errors.Join(err, failed, file.Close())
}

// stamp is a summary of a folder that is cheap enough for every restore.
func stamp(dir string) string {
	var summary []byte
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			summary = fmt.Appendln(summary, entry.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return string(summary)
}
