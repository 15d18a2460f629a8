package state

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"github.com/google/renameio/v2"

	"bulkhead/internal/diskuse"
	"bulkhead/runtime/packed"
)

// An archive is a snapshot at rest, in the format of package packed.

// loadKey reads the key of all archives from path, making it at the first use.
func loadKey(path string) (*age.X25519Identity, error) {
	text, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		key, unread := age.ParseX25519Identity(strings.TrimSpace(string(text)))
		if err != nil || unread != nil { // The parser's error may quote the key.
			return nil, errors.Join(fmt.Errorf("%s holds no key: restore it, or delete it and lose the sleeping sessions", path), err)
		}
		return key, nil
	}
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, err
	}
	return key, renameio.WriteFile(path, []byte(key.String()+"\n"), 0o600)
}

// writeArchive stores about and the files of dir at path, durably, against the bases beside it. It stops if hasRoom fails.
func writeArchive[T any](path string, key *age.X25519Identity, about T, dir string, hasRoom func(more int64) error) error {
	files, err := packed.FilesOf(dir)
	bases := basesIn(filepath.Dir(path))
	if err := errors.Join(err, syncBases(bases)); err != nil {
		return err
	}
	return writeWhole(path, func(w io.Writer) error {
		return packed.WriteAgainst(diskuse.Guard(w, func(int64) error { return hasRoom(diskuse.GuardEvery) }), key, about, files, bases)
	})
}

// writeWhole makes a file appear whole and durably, or not at all.
func writeWhole(path string, write func(io.Writer) error) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// archive is open for reading, and its header has been read.
type archive[T any] struct {
	*packed.Reader[T]
	file *os.File
}

func openArchive[T any](path string, key *age.X25519Identity) (_ *archive[T], err error) {
	a := &archive[T]{}
	if a.file, err = os.Open(path); err != nil {
		return nil, err
	}
	if a.Reader, err = packed.Open[T](a.file, key); err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

// unpack writes its files to dir.
func (a *archive[T]) unpack(dir string) error {
	return a.UnpackAgainst(dir, basesIn(filepath.Dir(a.file.Name())))
}

func (a *archive[T]) close() { _ = a.file.Close() }
