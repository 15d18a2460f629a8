package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// FromFolder writes a tar of the file or the folder at name in root, under the name as. It
// reads nothing outside root. A link is copied as a link, wherever it leads, and sockets
// and devices are left out.
func FromFolder(w io.Writer, root *os.Root, name, as string, limits Limits) error {
	out := tar.NewWriter(w)
	files, size := -1, int64(0)
	err := fs.WalkDir(root.FS(), name, func(at string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		header := &tar.Header{Name: path.Join(as, at), Mode: int64(info.Mode()&0o755 | 0o600), ModTime: info.ModTime()}
		if name != "." {
			header.Name = as + at[len(name):]
		}
		switch entry.Type() {
		case fs.ModeDir:
			header.Typeflag, header.Mode = tar.TypeDir, header.Mode|0o700
		case fs.ModeSymlink:
			header.Typeflag = tar.TypeSymlink
			if header.Linkname, err = root.Readlink(at); err != nil {
				return err
			}
		case 0:
			header.Typeflag, header.Size = tar.TypeReg, info.Size()
		default:
			return nil
		}
		if files, size = files+1, size+header.Size; files > limits.Files || size > limits.Bytes {
			return refuse("has more than %d files or %d MiB", limits.Files, limits.Bytes>>20)
		}
		if err := out.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
			return err
		}
		// It may have become a pipe since, which would never open.
		file, err := root.OpenFile(at, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		if _, err = io.CopyN(out, file, header.Size); errors.Is(err, io.EOF) {
			err = refuse("has %.200q, which changed while it was copied", at)
		}
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return err
	}
	return out.Close()
}

// FromHost is FromFolder for an absolute path in the folder dir.
func FromHost(w io.Writer, dir, name, as string, limits Limits) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // It is only read.
	inside, err := filepath.Rel(dir, name)
	if err != nil {
		return err
	}
	return FromFolder(w, root, inside, as, limits)
}
