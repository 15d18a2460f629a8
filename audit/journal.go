package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
)

const (
	segmentSuffix = ".journal"
	segmentBytes  = 16 << 20
)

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

func segmentPath(dir string, segment int64) string {
	return filepath.Join(dir, fmt.Sprintf("%012d%s", segment, segmentSuffix))
}

// segments lists the journal's files, oldest first.
func segments(dir string) ([]int64, error) {
	files, err := os.ReadDir(dir)
	var numbers []int64
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), segmentSuffix); ok {
			if number, err := strconv.ParseInt(name, 10, 64); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// journal appends lines. It is not safe for concurrent use.
type journal struct {
	dir  string
	file *os.File
	end  position
	// begun holds the lines of the calls that have no outcome yet. Each new file starts with
	// them, so that an older one can be deleted, and carried is their size in this one.
	begun   map[string][]byte
	carried int64
}

// next starts a new file.
func (j *journal) next() error {
	path := segmentPath(j.dir, j.end.Segment+1)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	lines := net.Buffers(slices.Collect(maps.Values(j.begun)))
	carried, err := lines.WriteTo(file)
	if err != nil {
		return errors.Join(err, file.Close(), os.Remove(path))
	}
	if j.file != nil {
		_ = j.file.Close() // Its reader syncs it.
	}
	j.file, j.end, j.carried = file, position{j.end.Segment + 1, carried}, carried
	return nil
}

// append is one system call. What a failed one leaves has no newline, and the next
// overwrites it.
func (j *journal) append(line []byte) (err error) {
	// However many calls are under way, at most half of what is written is carried.
	if j.end.Offset >= segmentBytes+2*j.carried {
		err = j.next()
	}
	if err == nil {
		_, err = j.file.WriteAt(line, j.end.Offset)
	}
	if err != nil {
		return fmt.Errorf("write the audit journal: %w", err)
	}
	j.end.Offset += int64(len(line))
	return nil
}

// readSegment visits each whole and undamaged line of one file.
func readSegment(dir string, segment int64, visit func(e entry, line []byte)) error {
	content, err := os.ReadFile(segmentPath(dir, segment))
	for line := range bytes.Lines(content) {
		if e, err := parseLine(line); err == nil && bytes.HasSuffix(line, []byte("\n")) {
			visit(e, bytes.Clone(line))
		}
	}
	return err
}

// readJournal returns records after from and up to end, in about limit bytes and
// from one file. They are on the disk by then, so the database is never ahead of
// the journal after a power cut. Lines that such a cut damaged are skipped.
func readJournal(dir string, from, end position, limit int64) (records []Record, reached position, err error) {
	reached = from
	following := position{Segment: from.Segment + 1}
	file, err := os.Open(segmentPath(dir, from.Segment))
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
		err = syncDir(dir)
	}
	return records, reached, errors.Join(err, file.Sync())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// replaceFile leaves the old content or the new, whenever the power goes.
func replaceFile(path string, content []byte) error {
	if err := renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
