package baked

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/linux"
)

// Trim removes snapshots, least recently used first, until excess bytes are freed, and returns
// what it freed. It takes only the tenant's, if one is named, and passes over those that
// are spared or were used after since.
func (c *Cache) Trim(tenant string, excess int64, since time.Time, spared map[string]bool) (freed int64, err error) {
	var prefix string
	if tenant != "" {
		prefix = prefixOf(tenant)
	}
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return 0, err
	}
	var keys []string
	used := map[string]time.Time{}
	for _, entry := range entries {
		key := entry.Name()
		if info, err := entry.Info(); err == nil && !spared[key] && strings.HasPrefix(key, prefix) && !strings.HasPrefix(key, bakingPrefix) {
			keys, used[key] = append(keys, key), cmp.Or(c.lastUse(key), info.ModTime())
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return used[a].Compare(used[b]) })
	doomed := map[string]bool{}
	for _, key := range keys {
		if freed >= excess || used[key].After(since) {
			break
		}
		doomed[key] = true
		freed += ownBytes(filepath.Join(c.dir, key))
	}
	return freed, c.remove(func(key string, _ os.FileInfo) bool { return doomed[key] })
}

// ownBytes leaves out the files that stay when the folder goes, such as those that sleeping state builds on.
func ownBytes(dir string) (bytes int64) {
	for _, path := range diskuse.Entries(dir, "") {
		if info, err := os.Stat(path); err == nil && linux.StatOf(info).Links == 1 {
			bytes += linux.StatOf(info).DiskBytes
		}
	}
	return bytes
}

// lastUse is zero for a snapshot that this run has not used.
func (c *Cache) lastUse(key string) (at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if snap := c.known[key]; snap != nil {
		at = snap.used
	}
	return at
}

// Forget removes all of a tenant's snapshots.
func (c *Cache) Forget(tenant string) error {
	return c.remove(func(key string, _ os.FileInfo) bool { return strings.HasPrefix(key, prefixOf(tenant)) })
}

// Bytes is what a tenant's snapshots take.
func (c *Cache) Bytes(tenant string, counter *diskuse.Counter) (bytes int64) {
	for _, path := range diskuse.Entries(c.dir, prefixOf(tenant)) {
		bytes += counter.Add(path)
	}
	return bytes
}
