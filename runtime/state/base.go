package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/linux"
	"bulkhead/runtime/packed"
)

// A sleeping sandbox is stored as its difference from the baked snapshot that it came from. That is
// a cache, so the state has hard links of its own to the files, which go wherever its images go.
const (
	// basePrefix and the name of a snapshot's file make the name of its base. This is a stored format.
	basePrefix = "base-"
	// A file with less in it saves too little to be a state's dependency.
	minBaseBytes = 1 << 20
)

// KeepBases links files of the same tenant's into the folder, for Write to leave out what they hold. It
// passes over one that has gone or can't be linked, which only makes the state larger.
func (p Pinned) KeepBases(bases packed.Files) {
	for name, path := range bases {
		if info, err := os.Stat(path); err == nil && linux.StatOf(info).DiskBytes >= minBaseBytes {
			_ = os.Link(path, filepath.Join(p.Dir, basePrefix+filepath.Base(name)))
		}
	}
}

// Bases lists those that the folder keeps.
func (p Pinned) Bases() packed.Files { return basesIn(p.Dir) }

func basesIn(dir string) packed.Files {
	bases := packed.Files{}
	for _, path := range diskuse.Entries(dir, basePrefix) {
		bases[strings.TrimPrefix(filepath.Base(path), basePrefix)] = path
	}
	return bases
}

// syncBases makes user data of files that the cache never flushed.
func syncBases(bases packed.Files) (err error) {
	for _, path := range bases {
		file, failed := os.Open(path)
		if failed == nil {
			failed = errors.Join(file.Sync(), file.Close())
		}
		err = errors.Join(err, failed)
	}
	return err
}
