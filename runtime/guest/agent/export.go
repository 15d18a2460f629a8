package agent

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"bulkhead/runtime/guest/wire"
)

// export writes a folder's files, folders and links as a gzipped tar.
func export(dir string, output io.Writer) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // It is only read.
	buffered := bufio.NewWriterSize(output, 64<<10)
	compressed, _ := gzip.NewWriterLevel(buffered, gzip.BestSpeed) // The level is valid.
	archive := tar.NewWriter(compressed)
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && name != "." {
			err = exportEntry(archive, root, name, false)
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), compressed.Close(), buffered.Flush())
}

// notInImage are the agent's mounts and its own files.
var notInImage = []string{"/dev", "/proc", "/sys", "/run", "/tmp", "/var/tmp", wire.PreloadDir}

// exportRoot writes all that a sandbox's images and its own disk hold together, as a tar.
func exportRoot(output io.Writer) error {
	killAll()
	root, err := os.OpenRoot("/")
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // It is only read.
	buffered := bufio.NewWriterSize(output, 64<<10)
	archive := tar.NewWriter(buffered)
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case slices.Contains(notInImage, "/"+name):
			return fs.SkipDir
		}
		return exportEntry(archive, root, name, true)
	})
	return errors.Join(err, archive.Close(), buffered.Flush())
}

// importFolder adds a gzipped tar's files, folders and links to a folder, as root's.
func importFolder(dir string, input io.Reader) error {
	plain, err := gzip.NewReader(input)
	if err != nil {
		return fmt.Errorf("it is not a gzipped tar: %w", err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, plain) // Its checksum is at the very end.
			return err
		}
		if err != nil {
			return err
		}
		if !filepath.IsLocal(header.Name) {
			return fmt.Errorf("%.200q is outside the folder", header.Name)
		}
		if header.Uid, header.Gid = 0, 0; header.Typeflag == tar.TypeLink {
			header.Linkname = filepath.Join(dir, header.Linkname)
		}
		if filepath.Clean(header.Name) != "." {
			if err := place(filepath.Join(dir, header.Name), header, archive); err != nil {
				return fmt.Errorf("%.200s: %w", header.Name, err)
			}
		}
	}
}

func exportEntry(archive *tar.Writer, root *os.Root, name string, withOwner bool) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if stat, known := info.Sys().(*syscall.Stat_t); known && withOwner {
		header.Uid, header.Gid = int(stat.Uid), int(stat.Gid)
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
	case 0:
		file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // It is only read.
		header.Size = info.Size()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.CopyN(archive, file, header.Size)
		return err
	default:
		return nil
	}
	return archive.WriteHeader(header)
}
