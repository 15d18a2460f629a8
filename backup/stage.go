package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/internal/sparse"
)

// The stage is a tree of hard links inside the data folder. It keeps a moment's files
// from being removed while they are written out, which takes minutes.
const stageName = "backup.stage"

// leftOut are caches, the database's own files, and what only a running process needs.
var leftOut = []string{stageName, "snapshots", "machines", "images/work", "data/scratch", "postgres", "postgres.*", "*.lock", "*.sock", "lost+found", "audit/*.draft", "audit/.*", "audit/*/.*", "sessions"}

// bulky are the folders that are staged after the database's snapshot, and not before.
var bulky = []string{"sleeping", "data", "images"}

// walk visits what belongs in a backup, under dir, with paths relative to root.
func walk(root, dir string, skip []string, visit func(name string, info fs.FileInfo) error) error {
	return filepath.WalkDir(filepath.Join(root, dir)+"/", func(path string, _ fs.DirEntry, err error) error {
		name, _ := filepath.Rel(root, path)
		var info fs.FileInfo
		if err == nil {
			info, err = os.Stat(path)
		}
		skipped := slices.ContainsFunc(skip, func(pattern string) bool { matched, _ := filepath.Match(pattern, name); return matched })
		switch {
		case err != nil || name == ".":
		case skipped && info.IsDir():
			if link, _ := os.Readlink(path); link == "" {
				return filepath.SkipDir
			}
		case skipped, isFrontsLink(path):
		case info.IsDir() || info.Mode().IsRegular():
			if link, _ := os.Readlink(path); link != "" && info.IsDir() {
				return fmt.Errorf("%s is a link to a folder, and the data folder must be one filesystem", path)
			}
			err = visit(name, info)
		}
		if errors.Is(err, fs.ErrNotExist) { // Bulkhead has just removed it.
			return nil
		}
		return err
	})
}

// isFrontsLink reports whether path is a link that the front made, which must not put a file that
// only root can read into a backup.
func isFrontsLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSymlink && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()
}

func inode(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// stager builds the stage.
type stager struct {
	Source
	dir string
	// journalSizes has the length of each journal at the backup's moment. What is
	// appended later is in the staged file too, since that is a link.
	journalSizes map[string]int64
}

func (s *stager) link(name string, info fs.FileInfo) error {
	to := filepath.Join(s.dir, name)
	if info.IsDir() {
		return errors.Join(os.MkdirAll(to, 0o700), os.Chmod(to, info.Mode().Perm()))
	}
	return os.Link(filepath.Join(s.DataDir, name), to)
}

// small stages the keys and the journals, and then calls snapshot. A journal's position
// is staged first, so it is behind the database, and a restored instance replays the
// rest. Its length is taken last, so it is not behind. It reports false if a key was replaced or a file came or went meanwhile.
func (s *stager) small(snapshot func() error) (steady bool, err error) {
	if err := errors.Join(os.RemoveAll(s.dir), os.Mkdir(s.dir, 0o700)); err != nil {
		return false, err
	}
	list := func(visit func(string, fs.FileInfo) error) (map[string]uint64, error) {
		files := map[string]uint64{}
		return files, walk(s.DataDir, ".", slices.Concat(leftOut, bulky), func(name string, info fs.FileInfo) error {
			if files[name] = 0; strings.HasSuffix(name, ".key") {
				files[name] = inode(info)
			}
			return visit(name, info)
		})
	}
	before, err := list(s.link)
	if err == nil {
		err = snapshot()
	}
	if err != nil {
		return false, err
	}
	s.journalSizes = map[string]int64{}
	after, err := list(func(name string, info fs.FileInfo) error {
		if strings.HasSuffix(name, ".journal") {
			s.journalSizes[name] = info.Size()
		}
		return nil
	})
	return maps.Equal(before, after), err
}

// large stages the rest. Data folders are written in place, so they are copied.
func (s *stager) large(ctx context.Context, paused []string) error {
	err := walk(s.DataDir, "sleeping", leftOut, s.link)
	if !s.WithoutImages {
		err = errors.Join(err, walk(s.DataDir, "images", leftOut, s.link))
	}
	return errors.Join(err, walk(s.DataDir, "data", leftOut, func(name string, info fs.FileInfo) error {
		if info.IsDir() {
			return s.link(name, info)
		}
		if err := s.copy(ctx, name, info.Mode().Perm(), slices.Contains(paused, name)); err != nil {
			return fmt.Errorf("copy %s: %w", s.Describe(name), err)
		}
		return nil
	}))
}

const unmountPatience = 30 * time.Second

func (s *stager) copy(ctx context.Context, name string, mode fs.FileMode, paused bool) error {
	from, err := os.Open(filepath.Join(s.DataDir, name))
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }() // It is only read.
	// A drive stays locked until the kernel has unmounted it, which has no event.
	for began := time.Now(); !paused && unix.Flock(int(from.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil; time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(began) > unmountPatience {
			return errors.New("it is still mounted by a sandbox: if Bulkhead crashed, start it once, which ends those")
		}
	}
	to, err := os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) != nil { // XFS and Btrfs can.
		err = sparse.Copy(to, from)
	}
	return errors.Join(err, to.Close())
}

// write sends each file once, without its holes.
func (s *stager) write(ctx context.Context, w writer, done *Summary) error {
	first := map[uint64]string{}
	return walk(s.dir, ".", nil, func(name string, info fs.FileInfo) error {
		if info.IsDir() {
			return w.put(record{Kind: kindFolder, Name: name, Mode: info.Mode().Perm()})
		}
		done.Files++
		if target, seen := first[inode(info)]; seen {
			return w.put(record{Kind: kindLink, Name: name, Target: target})
		}
		first[inode(info)] = name
		file, err := os.Open(filepath.Join(s.dir, name))
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // It is only read.
		size, cut := s.journalSizes[name]
		if !cut {
			size = info.Size()
		}
		if err := w.put(record{Kind: kindFile, Name: name, Mode: info.Mode().Perm(), Size: size}); err != nil {
			return err
		}
		return sparse.Blocks(file, func(offset int64, data []byte) error {
			if offset >= size {
				return nil
			}
			return errors.Join(ctx.Err(), w.dataAt(offset, data[:min(int64(len(data)), size-offset)]))
		})
	})
}
