// Package backup writes an instance's database and data folder to one stream, and
// reads them back.
//
// It promises that a backup is of one moment even while Bulkhead serves, that it has
// every table and every file that is not known to be a cache, and that a restore
// either completes or leaves the folder empty and the database without rows.
package backup

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"bulkhead/migrations"
)

// A backup is zstd, perhaps inside age, around records. Each is a line of JSON and then
// Length bytes. The first is the manifest and the last is the end. The bytes of a table
// or a file are in the data records after it. This is a stored format.
const (
	format = 1

	kindManifest = "manifest"
	kindTable    = "table"
	kindSequence = "sequence"
	kindFolder   = "folder"
	kindFile     = "file"
	kindLink     = "link"
	kindData     = "data"
	kindEnd      = "end"

	// maxLine bounds a record's JSON.
	maxLine = 1 << 20
)

// Manifest says what made a backup.
type Manifest struct {
	Format   int                 `json:"format"`
	Release  string              `json:"release"`
	TakenAt  time.Time           `json:"taken_at"`
	Versions migrations.Versions `json:"versions"`
}

// Summary is what was written or restored.
type Summary struct {
	Release string    `json:"release"`
	TakenAt time.Time `json:"taken_at"`
	Tables  int       `json:"tables"`
	Rows    int64     `json:"rows"`
	Files   int       `json:"files"`
}

type record struct {
	Kind     string      `json:"kind"`
	Manifest *Manifest   `json:"manifest,omitempty"`
	Name     string      `json:"name,omitempty"`
	Columns  []string    `json:"columns,omitempty"`
	Value    int64       `json:"value,omitempty"`
	Mode     fs.FileMode `json:"mode,omitempty"`
	Size     int64       `json:"size,omitempty"`
	// Target is the earlier file that a hard link is to.
	Target string `json:"target,omitempty"`
	Offset int64  `json:"offset,omitempty"`
	Length int64  `json:"length,omitempty"`
}

type writer struct{ out io.Writer }

func (w writer) put(r record) error { return json.NewEncoder(w.out).Encode(r) }

func (w writer) dataAt(offset int64, data []byte) error {
	if err := w.put(record{Kind: kindData, Offset: offset, Length: int64(len(data))}); err != nil {
		return err
	}
	_, err := w.out.Write(data)
	return err
}

// Write adds to a table.
func (w writer) Write(data []byte) (int, error) { return len(data), w.dataAt(0, data) }

// reader is at one record.
type reader struct {
	record
	in *bufio.Reader
}

func damaged(cause error) error {
	if errors.Is(cause, io.EOF) {
		cause = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the backup is damaged, cut short or not a backup: %w", cause)
}

func (r *reader) next() error {
	line, err := r.in.ReadSlice('\n')
	if r.record = (record{}); err == nil {
		err = json.Unmarshal(line, &r.record)
	}
	if err != nil {
		return damaged(err)
	}
	return nil
}

// copyData consumes the data records that follow, and stops at the next of another kind.
func (r *reader) copyData(at func(offset int64) io.Writer) error {
	for {
		if err := r.next(); err != nil || r.Kind != kindData {
			return err
		}
		if _, err := io.CopyN(at(r.Offset), r, r.Length); err != nil {
			return err
		}
	}
}

// Read tells the backup's errors from those of where it is copied to.
func (r *reader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	if err != nil {
		err = damaged(err)
	}
	return n, err
}
