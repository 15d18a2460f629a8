package module

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/tetratelabs/wazero/experimental/sys"
	"github.com/tetratelabs/wazero/experimental/sysfs"
	wazerosys "github.com/tetratelabs/wazero/sys"
)

// Folder is one that an instance may be given.
type Folder = sys.FS

// ErrNotFolder completes "The mount at PATH …".
var ErrNotFolder = errors.New("is a file, and a module can only be given folders")

// ReadOnly gives an instance a tree that confines its own links.
func ReadOnly(tree fs.FS) (Folder, error) {
	info, err := fs.Stat(tree, ".")
	if err == nil && !info.IsDir() {
		err = ErrNotFolder
	}
	return &sysfs.ReadFS{FS: &sysfs.AdaptFS{FS: tree}}, err
}

// Real gives an instance a real folder, which nothing else may change meanwhile. It stays open.
func Real(dir string, writable bool) (Folder, error) {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, ErrNotFolder
	}
	root, err := os.OpenRoot(dir)
	if !writable {
		return &sysfs.ReadFS{FS: confined{sysfs.DirFS(dir), root}}, err
	}
	return confined{sysfs.DirFS(dir), root}, err
}

// confined refuses a path that a link leads out of the folder, which wazero's own would follow.
// It names each method, so that one which wazero adds is not passed on unchecked.
type confined struct {
	dir  sys.FS
	root *os.Root
}

// leaves is for an operation that follows the path's last link. os.Root gives up on a long chain
// of links before the kernel does, so only a path that it resolves, or that isn't there, stays inside.
func (c confined) leaves(name string) bool {
	_, err := c.root.Stat(name)
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// parentLeaves is for one that doesn't, which a final slash would change.
func (c confined) parentLeaves(name string) bool { return c.leaves(path.Dir(name)) }

func unless(refused bool, do func() sys.Errno) sys.Errno {
	if refused {
		return sys.EPERM
	}
	return do()
}

func (c confined) OpenFile(name string, flag sys.Oflag, perm fs.FileMode) (sys.File, sys.Errno) {
	if c.leaves(name) {
		return nil, sys.EPERM
	}
	return c.dir.OpenFile(name, flag, perm)
}

func (c confined) Stat(name string) (wazerosys.Stat_t, sys.Errno) {
	if c.leaves(name) {
		return wazerosys.Stat_t{}, sys.EPERM
	}
	return c.dir.Stat(name)
}

func (c confined) Lstat(name string) (wazerosys.Stat_t, sys.Errno) {
	if c.parentLeaves(name) {
		return wazerosys.Stat_t{}, sys.EPERM
	}
	return c.dir.Lstat(name)
}

func (c confined) Readlink(name string) (string, sys.Errno) {
	if c.parentLeaves(name) {
		return "", sys.EPERM
	}
	return c.dir.Readlink(name)
}

func (c confined) Mkdir(name string, perm fs.FileMode) sys.Errno {
	return unless(c.parentLeaves(name), func() sys.Errno { return c.dir.Mkdir(name, perm) })
}

func (c confined) Chmod(name string, perm fs.FileMode) sys.Errno {
	return unless(c.leaves(name), func() sys.Errno { return c.dir.Chmod(name, perm) })
}

func (c confined) Rename(from, to string) sys.Errno {
	return unless(c.parentLeaves(from) || c.parentLeaves(to), func() sys.Errno { return c.dir.Rename(from, to) })
}

func (c confined) Rmdir(name string) sys.Errno {
	return unless(c.parentLeaves(name), func() sys.Errno { return c.dir.Rmdir(name) })
}

func (c confined) Unlink(name string) sys.Errno {
	return unless(c.parentLeaves(name), func() sys.Errno { return c.dir.Unlink(name) })
}

func (c confined) Link(from, to string) sys.Errno {
	return unless(c.leaves(from) || c.parentLeaves(to), func() sys.Errno { return c.dir.Link(from, to) })
}

func (c confined) Symlink(target, name string) sys.Errno {
	return unless(c.parentLeaves(name), func() sys.Errno { return c.dir.Symlink(target, name) })
}

func (c confined) Utimens(name string, accessed, modified int64) sys.Errno {
	return unless(c.leaves(name), func() sys.Errno { return c.dir.Utimens(name, accessed, modified) })
}
