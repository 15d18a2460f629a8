// Package archive reads the archives that people upload: zip, tar and gzipped tar.
//
// It writes no file. It turns an archive into a plain tar of files, folders and links, and
// promises that no path or link in that leads out of its folder, and that it is within its limits.
package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
)

// MaxZipBytes bounds a zip, whose index is at its end, so that it can't be streamed.
const MaxZipBytes = 64 << 20

// maxZipFiles bounds a zip too, since all of its index is held in memory.
const maxZipFiles = 100_000

// Limits bound what an archive unpacks to.
type Limits struct {
	// Files counts folders and links too.
	Files int
	Bytes int64
}

// Error is a fault of the archive's. It completes "The archive …".
type Error string

func (e Error) Error() string { return string(e) }

func refuse(format string, args ...any) error { return Error(fmt.Sprintf(format, args...)) }

const errDamaged = Error("is damaged, cut short, or not a zip, a tar or a gzipped tar")

// ToTar checks the archive in r as it writes it to w. After an error, what was written is
// only a part. An error that is no Error is r's or w's.
func ToTar(w io.Writer, r io.Reader, limits Limits) error {
	source := &watched{r: r}
	input := bufio.NewReader(source)
	out := newChecker(w, limits)
	var err error
	switch start, _ := input.Peek(4); {
	case len(start) == 0:
		err = Error("is empty")
	case string(start) == "PK\x03\x04" || string(start) == "PK\x05\x06":
		err = fromZip(out, input)
	case bytes.HasPrefix(start, []byte{0x1f, 0x8b}):
		var plain *gzip.Reader
		if plain, err = gzip.NewReader(input); err != nil {
			err = errDamaged
		} else {
			err = fromTar(out, plain)
		}
	default:
		err = fromTar(out, input)
	}
	if source.err != nil {
		return source.err
	}
	if err != nil {
		return err
	}
	return out.tar.Close()
}

// watched remembers a failure to read, which the decoders would report as damage.
type watched struct {
	r     io.Reader
	count int64
	err   error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if w.count += int64(n); err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

func fromTar(out *checker, r io.Reader) error {
	// Headers and padding unpack to nothing, and are bounded all the same.
	most := out.limits.Bytes + int64(out.limits.Files+256)*4096
	input := &watched{r: io.LimitReader(r, most)}
	archive := tar.NewReader(input)
	for {
		before := input.count
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The reader takes a tar that is cut between two files for a whole one. And
			// gzip checks its sum at the very end.
			ended := input.count-before >= 1024
			if _, err := io.Copy(io.Discard, input); err != nil || !ended || input.count == most {
				return errDamaged
			}
			return nil
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return errDamaged
		}
		if err := out.add(header, archive); err != nil {
			return err
		}
	}
}

func fromZip(out *checker, r io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(r, MaxZipBytes+1))
	switch {
	case err != nil:
		return err
	case len(data) > MaxZipBytes:
		return refuse("is a zip of more than %d MiB", MaxZipBytes>>20)
	// The reader takes memory for each entry before any can be looked at.
	case bytes.Count(data, []byte("PK\x01\x02")) > out.limits.Files:
		return out.tooMany()
	case bytes.Count(data, []byte("PK\x01\x02")) > maxZipFiles:
		return refuse("is a zip of more than %d files, and a tar can hold more", maxZipFiles)
	}
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return errDamaged
	}
	// The reader holds each file to the size that it declares, so a bomb shows before any is unpacked.
	room := uint64(out.limits.Bytes)
	for _, file := range archive.File {
		if file.UncompressedSize64 > room {
			return out.tooLarge()
		}
		room -= file.UncompressedSize64
	}
	for _, file := range archive.File {
		if !strings.HasPrefix(file.Name, "__MACOSX/") {
			if err := addZipped(out, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func addZipped(out *checker, file *zip.File) error {
	const encrypted = 1
	if file.Flags&encrypted != 0 {
		return Error("has a password")
	}
	content, err := file.Open()
	if err != nil {
		return errDamaged
	}
	defer func() { _ = content.Close() }() // A failure shows in the reading.
	// Some archivers on Windows write backslashes.
	header := &tar.Header{Name: strings.ReplaceAll(file.Name, `\`, "/"), Mode: int64(file.Mode().Perm()), ModTime: file.Modified}
	switch mode := file.Mode(); {
	case mode.IsDir() || strings.HasSuffix(header.Name, "/"):
		header.Typeflag = tar.TypeDir
	case mode&fs.ModeSymlink != 0:
		target, err := io.ReadAll(io.LimitReader(content, maxPathBytes+1))
		if err != nil {
			return errDamaged
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, string(target)
	default:
		header.Typeflag, header.Size = tar.TypeReg, int64(min(file.UncompressedSize64, 1<<62))
	}
	return out.add(header, content)
}
