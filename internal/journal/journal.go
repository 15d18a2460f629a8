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

	"bulkhead/internal/linux"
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

// Copy keeps journals where they outlive the disk, as a cluster's front needs. It is told of each change in
// order, and only Sync blocks.
type Copy interface {
	Append(path string, start int64, lines []byte)
	Replace(path string, content []byte)
	Remove(path string)
	// Sync returns once the copy has every change that came before the call.
	Sync() error
}

// Disk makes every change to journals. The zero value is a disk that outlives its process.
type Disk struct{ Copy Copy }

// Keep returns once all that was written outlasts this process. With no Copy, it does already.
func (d Disk) Keep() error {
	if d.Copy == nil {
		return nil
	}
	return d.Copy.Sync()
}

// Remove deletes a journal, if it is there.
func (d Disk) Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if d.Copy != nil {
		d.Copy.Remove(path)
	}
	return nil
}

// Write replaces a file, which is there until the new one is whole on the disk.
func (d Disk) Write(path string, content []byte) error {
	err := linux.Replace(path, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	}, true)
	if err == nil && d.Copy != nil {
		d.Copy.Replace(path, content)
	}
	return err
}

// File is a journal that is being written. It is not safe for concurrent use.
type File struct {
	*os.File
	// Size is where the next line goes.
	Size int64
	copy Copy
}

// Create starts a journal with some lines, or leaves no file.
func (d Disk) Create(path string, lines []byte) (*File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{File: file, copy: d.Copy}
	if err := f.Append(lines); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return f, nil
}

// Replace is Create in the place of a file, as Write is.
func (d Disk) Replace(path string, lines []byte) (*File, error) {
	if err := d.Write(path, lines); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	return &File{file, int64(len(lines)), d.Copy}, nil
}

// Append adds a line, which ends with its newline. What a failure leaves has none, and the
// next line overwrites it.
func (f *File) Append(line []byte) error {
	if _, err := f.WriteAt(line, f.Size); err != nil {
		return err
	}
	if f.copy != nil && len(line) > 0 {
		f.copy.Append(f.Name(), f.Size, line)
	}
	f.Size += int64(len(line))
	return nil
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
