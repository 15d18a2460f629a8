package pool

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

	"bulkhead/internal/sparse"
)

const (
	manifestName = "manifest.json"
	bakingPrefix = "baking-"
)

// snapshots is the cache of baked snapshots: a folder for each key.
type snapshots struct {
	dir string
	// busy holds a key while it is being checked, baked or removed.
	busy locks

	mu    sync.Mutex
	known map[string]*snapshot
}

// snapshot is a folder whose content has been checked against its manifest.
type snapshot struct {
	Baked
	// Checksums has the CRC-32C of each file, against damage. Nobody hostile can write here.
	Checksums map[string]uint32 `json:"checksums"`

	key, dir string
	stamp    string
	// used is guarded by the cache's mutex.
	used time.Time
}

func openSnapshots(dir string) (*snapshots, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), bakingPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return &snapshots{dir: dir, known: map[string]*snapshot{}}, err
}

// get returns key's snapshot, calling bake on an empty folder if there is no sound one.
func (c *snapshots) get(ctx context.Context, key string, bake func(context.Context, string) (Baked, error)) (*snapshot, error) {
	if snap := c.unchanged(key); snap != nil {
		return snap, nil
	}
	unlock, err := c.busy.lock(ctx, key)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if snap := c.unchanged(key); snap != nil {
		return snap, nil
	}
	snap := &snapshot{key: key, dir: filepath.Join(c.dir, key)}
	if snap.load() != nil {
		if err := snap.bake(ctx, filepath.Join(c.dir, bakingPrefix+key), bake); err != nil {
			return nil, err
		}
	}
	snap.stamp = stamp(snap.dir)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known[key], snap.used = snap, time.Now()
	return snap, nil
}

// unchanged returns a known snapshot, if its files look as they did when checked.
func (c *snapshots) unchanged(key string) *snapshot {
	c.mu.Lock()
	snap := c.known[key]
	if snap != nil {
		snap.used = time.Now()
	}
	c.mu.Unlock()
	if snap == nil || snap.stamp != stamp(snap.dir) {
		return nil
	}
	return snap
}

// discard makes the next get bake again, unless snap has been replaced already.
func (c *snapshots) discard(snap *snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[snap.key] == snap {
		delete(c.known, snap.key)
		_ = os.Remove(filepath.Join(snap.dir, manifestName)) // If it is gone, so much the better.
	}
}

func (c *snapshots) collect(keep map[string]bool, cutoff time.Time) error {
	return c.remove(func(key string, info os.FileInfo) bool { return !keep[key] && !info.ModTime().After(cutoff) })
}

func (c *snapshots) remove(unwanted func(key string, info os.FileInfo) bool) error {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		key := entry.Name()
		if info, failed := entry.Info(); failed != nil || strings.HasPrefix(key, bakingPrefix) || !unwanted(key, info) {
			continue
		}
		unlock, _ := c.busy.lock(context.Background(), key)
		c.mu.Lock()
		delete(c.known, key)
		c.mu.Unlock()
		err = errors.Join(err, os.RemoveAll(filepath.Join(c.dir, key)))
		unlock()
	}
	return err
}

func (s *snapshot) load() error {
	manifest, err := os.ReadFile(filepath.Join(s.dir, manifestName))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(manifest, s); err != nil {
		return err
	}
	actual, err := checksums(s.dir)
	if err == nil && (len(actual) == 0 || !maps.Equal(actual, s.Checksums)) {
		err = errors.New("the snapshot is damaged")
	}
	return err
}

// bake never writes over a file, since running copies may have the old ones
// mapped. It needs no fsync: what a power cut damages fails its checksum.
func (s *snapshot) bake(ctx context.Context, work string, bake func(context.Context, string) (Baked, error)) (err error) {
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
	if err := errors.Join(os.WriteFile(filepath.Join(work, manifestName), manifest, 0o600), os.RemoveAll(s.dir)); err != nil {
		return err
	}
	return os.Rename(work, s.dir)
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
