// Package diskuse measures what folders take on the disk.
package diskuse

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/internal/linux"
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
			if stat := linux.StatOf(info); !c.seen[stat.Inode] {
				c.seen[stat.Inode], bytes = true, bytes+stat.DiskBytes
			}
		}
		return nil
	})
	return bytes
}

// Entries returns the paths in a folder whose names start with prefix. A missing folder has none.
func Entries(dir, prefix string) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// GuardEvery is how much a guarded writer takes between two checks.
const GuardEvery = 8 << 20

// Guard returns a writer that asks check before each GuardEvery bytes.
func Guard(w io.Writer, check func(written int64) error) io.Writer {
	return &guarded{w: w, check: check}
}

type guarded struct {
	w            io.Writer
	check        func(written int64) error
	written, due int64
}

func (g *guarded) Write(p []byte) (int, error) {
	if g.written >= g.due {
		if err := g.check(g.written); err != nil {
			return 0, err
		}
		g.due = g.written + GuardEvery
	}
	g.written += int64(len(p))
	return g.w.Write(p)
}
