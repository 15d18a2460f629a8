package state

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/s2"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/sparse"
)

// An archive is a snapshot at rest: age around an S2 stream around a JSON header and each
// file's runs of data. Every length and offset is eight bytes, big-endian:
//
//	header length, header
//	for each of the header's files: (offset, length, bytes)…, then two zeros
//
// This is a stored format.
type archiveHeader[T any] struct {
	Format int            `json:"format"`
	About  T              `json:"about"`
	Files  []archivedFile `json:"files"`
}

type archivedFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

const (
	archiveFormat = 1
	maxHeader     = 16 << 20
	archiveBlock  = 256 << 10
)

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

// writeArchive stores about and the files of dir at path, durably. It stops if hasRoom fails.
func writeArchive[T any](path string, key *age.X25519Identity, about T, dir string, hasRoom func(more int64) error) error {
	header := archiveHeader[T]{Format: archiveFormat, About: about}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		info, failed := entry.Info()
		if err = errors.Join(err, failed); failed == nil {
			header.Files = append(header.Files, archivedFile{entry.Name(), info.Size()})
		}
	}
	encoded, failed := json.Marshal(header)
	if err := errors.Join(err, failed); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	encrypted, err := age.Encrypt(diskuse.Guard(file, func(int64) error { return hasRoom(diskuse.GuardEvery) }), key.Recipient())
	if err != nil {
		return err
	}
	w := s2.NewWriter(encrypted, s2.WriterBlockSize(archiveBlock), s2.WriterConcurrency(1))
	err = writeRun(w, encoded, int64(len(encoded)))
	for _, f := range header.Files {
		if err == nil {
			err = writeRuns(w, filepath.Join(dir, f.Name))
		}
	}
	if err := errors.Join(err, w.Close(), encrypted.Close()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func writeRun(w io.Writer, data []byte, numbers ...int64) error {
	if err := binary.Write(w, binary.BigEndian, numbers); err != nil {
		return err
	}
	_, err := w.Write(data)
	return err
}

func writeRuns(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	err = sparse.Blocks(file, func(offset int64, data []byte) error { return writeRun(w, data, offset, int64(len(data))) })
	return errors.Join(err, file.Close(), writeRun(w, nil, 0, 0))
}

// archive is open for reading, and its header has been read.
type archive[T any] struct {
	archiveHeader[T]
	file *os.File
	rest *s2.Reader
}

func openArchive[T any](path string, key *age.X25519Identity) (_ *archive[T], err error) {
	a := &archive[T]{}
	if a.file, err = os.Open(path); err != nil {
		return nil, err
	}
	if err := a.readHeader(key); err != nil {
		a.close()
		return nil, err
	}
	return a, nil
}

func (a *archive[T]) readHeader(key *age.X25519Identity) error {
	decrypted, err := age.Decrypt(a.file, key)
	if err != nil {
		return err
	}
	a.rest = s2.NewReader(decrypted, s2.ReaderAllocBlock(archiveBlock))
	var length int64
	if err := binary.Read(a.rest, binary.BigEndian, &length); err != nil {
		return err
	}
	encoded, err := io.ReadAll(io.LimitReader(a.rest, min(length, maxHeader)))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(encoded, &a.archiveHeader); err != nil {
		return err
	}
	if a.Format != archiveFormat {
		return fmt.Errorf("it has format %d, of a newer Bulkhead", a.Format)
	}
	return nil
}

func (a *archive[T]) close() { _ = a.file.Close() }

// unpack writes the files to dir. It fails if any byte of the archive was changed.
func (a *archive[T]) unpack(dir string) error {
	for _, f := range a.Files {
		file, err := os.OpenFile(filepath.Join(dir, filepath.Base(f.Name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		if err := errors.Join(a.readRuns(file), file.Truncate(f.Size), file.Close()); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, a.rest)
	return err
}

func (a *archive[T]) readRuns(file *os.File) error {
	for buffer := make([]byte, archiveBlock); ; {
		var run struct{ Offset, Length int64 }
		if err := binary.Read(a.rest, binary.BigEndian, &run); err != nil || run.Length == 0 {
			return err
		}
		// If the run is cut short, so is the next one's header.
		if _, err := io.CopyBuffer(io.NewOffsetWriter(file, run.Offset), io.LimitReader(a.rest, run.Length), buffer); err != nil {
			return err
		}
	}
}
