package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"bulkhead/internal/journal"
)

const segmentBytes = 16 << 20

// position is a place in the journal, which is a row of numbered files.
type position struct {
	Segment int64 `json:"segment"`
	Offset  int64 `json:"offset"`
}

func (p position) before(other position) bool {
	return p.Segment < other.Segment || p.Segment == other.Segment && p.Offset < other.Offset
}

// entry is a line of the journal: a record, or with Begins a call that has none yet.
type entry struct {
	// Begins names such a call, and Ends is that name in its record.
	Begins string `json:"begins,omitempty"`
	Ends   string `json:"ends,omitempty"`
	Tenant string `json:"tenant"`
	Record
}

// beginsCall is how a line with Begins starts.
var beginsCall = []byte(`{"begins":`)

func (e entry) line() ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // It would change the arguments under their MAC.
	err := encoder.Encode(e)
	return line.Bytes(), err
}

func parseLine(line []byte) (e entry, err error) {
	err = json.Unmarshal(line, &e)
	e.TenantID = e.Tenant
	return e, err
}

// segmentWriter appends to the journal's newest file. It is not safe for concurrent use.
type segmentWriter struct {
	disk    journal.Disk
	dir     string
	segment int64
	file    *journal.File
	// begun holds the lines of the calls that have no outcome yet. Each new file starts with
	// them, so that an older one can be deleted, and carried is their size in this one.
	begun   map[string][]byte
	carried int64
}

func (w *segmentWriter) end() position { return position{w.segment, w.file.Size} }

// next starts a new file.
func (w *segmentWriter) next() error {
	file, err := w.disk.Create(journal.SegmentPath(w.dir, w.segment+1), bytes.Join(slices.Collect(maps.Values(w.begun)), nil))
	if err != nil {
		return err
	}
	if w.file != nil {
		_ = w.file.Close() // Its reader syncs it.
	}
	w.file, w.segment, w.carried = file, w.segment+1, file.Size
	return nil
}

func (w *segmentWriter) append(line []byte) (err error) {
	// However many calls are under way, at most half of what is written is carried.
	if w.file.Size >= segmentBytes+2*w.carried {
		err = w.next()
	}
	if err == nil {
		err = w.file.Append(line)
	}
	if err != nil {
		return fmt.Errorf("write the audit journal: %w", err)
	}
	return nil
}

// readJournal returns records after from and up to end, in about limit bytes and
// from one file. They are on the disk by then, so the database is never ahead of
// the journal after a power cut. Lines that such a cut damaged are skipped.
func readJournal(dir string, from, end position, limit int64) (records []Record, reached position, err error) {
	reached = from
	following := position{Segment: from.Segment + 1}
	file, err := os.Open(journal.SegmentPath(dir, from.Segment))
	if errors.Is(err, os.ErrNotExist) && from.Segment < end.Segment {
		return nil, following, nil
	}
	if err != nil {
		return nil, from, err
	}
	defer func() { _ = file.Close() }() // It is only read.
	if _, err := file.Seek(from.Offset, io.SeekStart); err != nil {
		return nil, from, err
	}
	for lines := bufio.NewReaderSize(file, 64<<10); reached.before(end) && reached.Offset-from.Offset < limit; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && from.Segment < end.Segment {
			reached = following
			break
		}
		if err != nil {
			return nil, from, fmt.Errorf("read %s: %w", file.Name(), err)
		}
		if reached.Offset += int64(len(line)); bytes.HasPrefix(line, beginsCall) {
			continue
		}
		if e, err := parseLine(line); err == nil {
			records = append(records, e.Record)
		}
	}
	if from.Offset == 0 {
		err = journal.SyncDir(dir)
	}
	return records, reached, errors.Join(err, file.Sync())
}
