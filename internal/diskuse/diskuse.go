// Package diskuse measures what folders take on the disk.
package diskuse

import (
	"io/fs"
	"path/filepath"
	"syscall"
)

// Counter counts a file once, however many links it has. The zero value is ready.
type Counter struct{ seen map[uint64]bool }

// Add returns the bytes under path that were not counted before. Holes take none, and
// what can't be read or has just been removed is passed over.
func (c *Counter) Add(path string) (bytes int64) {
	if c.seen == nil {
		c.seen = map[uint64]bool{}
	}
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			if stat := info.Sys().(*syscall.Stat_t); !c.seen[stat.Ino] {
				c.seen[stat.Ino], bytes = true, bytes+stat.Blocks*512
			}
		}
		return nil
	})
	return bytes
}
