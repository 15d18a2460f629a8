// Package journal appends lines to files that must outlast a crash, and reads them back.
//
// It promises that an Append is one system call, after which a killed process loses nothing,
// and that a reader is given only whole lines. Nothing is synced unless its user asks.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
)

const suffix = ".journal"

// Path is that of the journal with a name.
func Path(dir, name string) string { return filepath.Join(dir, name+suffix) }

// Names lists the journals in a folder.
func Names(dir string) (names []string, _ error) {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), suffix); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// SegmentPath is Path for a journal that is a row of numbered files.
func SegmentPath(dir string, segment int64) string { return Path(dir, fmt.Sprintf("%012d", segment)) }

// Segments lists those numbers, oldest first.
func Segments(dir string) (segments []int64, _ error) {
	names, err := Names(dir)
	for _, name := range names {
		if number, err := strconv.ParseInt(name, 10, 64); err == nil {
			segments = append(segments, number)
		}
	}
	slices.Sort(segments)
	return segments, err
}

// File is a journal that is being written. It is not safe for concurrent use.
type File struct {
	*os.File
	// Size is where the next line goes.
	Size int64
}

// Create starts a journal with some lines, or leaves no file.
func Create(path string, lines []byte) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{File: file}
	if err := f.Append(lines); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return f, nil
}

// Replace is Create in the place of a file, which is there until the new one is whole on the disk.
func Replace(path string, lines []byte) (*File, error) {
	if err := renameio.WriteFile(path, lines, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &File{file, int64(len(lines))}, nil
}

// Append adds a line, which ends with its newline. What a failure leaves has none, and the
// next line overwrites it.
func (f *File) Append(line []byte) error {
	_, err := f.WriteAt(line, f.Size)
	if err == nil {
		f.Size += int64(len(line))
	}
	return err
}

// Read visits each whole line. After a power cut, one may still be damaged.
func Read(path string, visit func(line []byte)) error {
	content, err := os.ReadFile(path)
	for line := range bytes.Lines(content) {
		if bytes.HasSuffix(line, []byte("\n")) {
			visit(line)
		}
	}
	return err
}

// SyncDir makes the names in a folder outlast a power cut.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
