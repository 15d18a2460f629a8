// Package packed writes files as one stream, compressed, encrypted and without their holes.
//
// The stream is age around S2 around a JSON header and each file's runs of data. Every length and
// offset is eight bytes, big-endian:
//
//	header length, header
//	for each of the header's files: (offset, length, bytes)…, then two zeros
//
// That is format 1. Format 2 has each file as its difference from a base, which the stream doesn't
// hold. Both are stored formats.
//
// In format 2 each page is XORed with the base's page that is most like it, which leaves mostly zeros to
// compress. A hash of all the pages finds a base that was damaged.
package packed

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"filippo.io/age"
	"github.com/klauspost/compress/s2"

	"bulkhead/internal/sparse"
)

const (
	wholeFormat      = 1
	differenceFormat = 2

	maxHeader = 16 << 20
	block     = 256 << 10
)

type header[T any] struct {
	Format int          `json:"format"`
	About  T            `json:"about"`
	Files  []packedFile `json:"files"`
}

type packedFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Based says that it can't be unpacked without its base.
	Based bool `json:"based,omitempty"`
}

// Files has the path of each file, by the name that it is packed under.
type Files map[string]string

// FilesOf lists a folder that has only files.
func FilesOf(dir string) (Files, error) {
	entries, err := os.ReadDir(dir)
	files := Files{}
	for _, entry := range entries {
		files[entry.Name()] = filepath.Join(dir, entry.Name())
	}
	return files, err
}

// Write packs some files, and a value that describes them.
func Write[T any](to io.Writer, key *age.X25519Identity, about T, files Files) error {
	return WriteAgainst(to, key, about, files, nil)
}

// WriteAgainst is Write that leaves out what a file has in common with the base of the same name. Any
// file will do as a base, as long as it never changes.
func WriteAgainst[T any](to io.Writer, key *age.X25519Identity, about T, files, bases Files) error {
	head := header[T]{Format: wholeFormat, About: about}
	if len(bases) > 0 {
		head.Format = differenceFormat
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		info, err := os.Stat(files[name])
		if err != nil {
			return err
		}
		head.Files = append(head.Files, packedFile{name, info.Size(), bases[name] != ""})
	}
	encoded, err := json.Marshal(head)
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(to, key.Recipient())
	if err != nil {
		return err
	}
	w := s2.NewWriter(encrypted, s2.WriterBlockSize(block), s2.WriterConcurrency(1))
	err = writeRun(w, encoded, int64(len(encoded)))
	differences := differ{to: w, budget: zstdBudget}
	for _, f := range head.Files {
		if err == nil && head.Format == differenceFormat {
			err = differences.write(files[f.Name], bases[f.Name])
		} else if err == nil {
			err = writeRuns(w, files[f.Name])
		}
	}
	return errors.Join(err, w.Close(), encrypted.Close())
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

// Reader is a stream whose header has been read.
type Reader[T any] struct {
	header[T]
	rest *s2.Reader
}

// Open reads the header.
func Open[T any](from io.Reader, key *age.X25519Identity) (*Reader[T], error) {
	decrypted, err := age.Decrypt(from, key)
	if err != nil {
		return nil, err
	}
	r := &Reader[T]{rest: s2.NewReader(decrypted, s2.ReaderAllocBlock(block))}
	var length int64
	if err := binary.Read(r.rest, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(io.LimitReader(r.rest, min(length, maxHeader)))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(encoded, &r.header); err != nil {
		return nil, err
	}
	if r.Format != wholeFormat && r.Format != differenceFormat {
		return nil, fmt.Errorf("it has format %d, of a newer Bulkhead", r.Format)
	}
	return r, nil
}

// Unpack writes the files to dir. It fails if any byte of the stream was changed.
func (r *Reader[T]) Unpack(dir string) error { return r.UnpackAgainst(dir, nil) }

// UnpackAgainst is Unpack for a stream of WriteAgainst. It also fails, with ErrBase, if a byte
// that it needs of a base has changed. After any error the files in dir are of no use.
func (r *Reader[T]) UnpackAgainst(dir string, bases Files) error {
	read := func(file *os.File, _ packedFile) error { return r.readRuns(file) }
	if r.Format == differenceFormat {
		differences := newJoiner(r.rest)
		read = func(file *os.File, f packedFile) error {
			if !f.Based {
				return differences.read(file, f.Size, "")
			}
			if bases[f.Name] == "" {
				return fmt.Errorf("%w: there is none for %s", ErrBase, f.Name)
			}
			return differences.read(file, f.Size, bases[f.Name])
		}
	}
	for _, f := range r.Files {
		file, err := os.OpenFile(filepath.Join(dir, filepath.Base(f.Name)), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		if err := errors.Join(read(file, f), file.Truncate(f.Size), file.Close()); err != nil {
			return err
		}
	}
	_, err := io.Copy(io.Discard, r.rest)
	return err
}

func (r *Reader[T]) readRuns(file *os.File) error {
	for buffer := make([]byte, block); ; {
		var run struct{ Offset, Length int64 }
		if err := binary.Read(r.rest, binary.BigEndian, &run); err != nil || run.Length == 0 {
			return err
		}
		// If the run is cut short, so is the next one's header.
		if _, err := io.CopyBuffer(io.NewOffsetWriter(file, run.Offset), io.LimitReader(r.rest, run.Length), buffer); err != nil {
			return err
		}
	}
}
