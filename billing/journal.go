package billing

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Folder is the journal's, in the data folder.
const Folder = "usage"

const journalSuffix = ".journal"

// tally sums usage by user and day.
type tally map[tallyKey]Entry

type tallyKey struct {
	User
	day int64
}

func (t tally) add(e Entry) {
	key := tallyKey{e.User, e.At.Truncate(day).Unix()}
	if sum, found := t[key]; found {
		if e.Usage.add(sum.Usage); sum.At.Before(e.At) {
			e.At = sum.At
		}
	}
	t[key] = e
}

// addSpan adds rate for each of the ms milliseconds before end, to the days that they were in.
func (t tally) addSpan(user User, rate Usage, end time.Time, ms int64) {
	for at := end.UnixMilli() - ms; ms > 0; {
		part := min(ms, day.Milliseconds()-at%day.Milliseconds())
		t.add(Entry{user, time.UnixMilli(at).UTC(), rate.times(part)})
		at, ms = at+part, ms-part
	}
}

func (t tally) entries() []Entry {
	entries := make([]Entry, 0, len(t))
	for _, e := range t {
		entries = append(entries, e)
	}
	return entries
}

// journal keeps usage through a crash, or an outage of the database. A file that is no
// longer written to is one batch of the ledger, named after it, so it can be stored twice
// and count once. It is not safe for concurrent use.
type journal struct {
	dir  string
	file *os.File // nil until the next write
	size int64
}

// write appends one line. What a failed write leaves has no newline, and the next overwrites it.
func (j *journal) write(entries []Entry) error {
	line, err := json.Marshal(entries)
	if err == nil && j.file == nil {
		j.file, err = os.OpenFile(filepath.Join(j.dir, rand.Text()+journalSuffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		j.size = 0
	}
	if err == nil {
		_, err = j.file.WriteAt(append(line, '\n'), j.size)
	}
	if err == nil {
		j.size += int64(len(line)) + 1
	}
	return err
}

// seal ends the current file, and lists all that wait for the database.
func (j *journal) seal() (paths []string, err error) {
	if j.file != nil {
		err, j.file = j.file.Close(), nil
	}
	files, listErr := os.ReadDir(j.dir)
	for _, file := range files {
		if strings.HasSuffix(file.Name(), journalSuffix) {
			paths = append(paths, filepath.Join(j.dir, file.Name()))
		}
	}
	return paths, errors.Join(err, listErr)
}

// storeFile moves a sealed file to the ledger. It skips lines that a power cut damaged.
func storeFile(ctx context.Context, db database, path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	sums := tally{}
	for line := range bytes.Lines(content) {
		var entries []Entry
		if bytes.HasSuffix(line, []byte("\n")) && json.Unmarshal(line, &entries) == nil {
			for _, e := range entries {
				sums.add(e)
			}
		}
	}
	if err := Append(ctx, db, strings.TrimSuffix(filepath.Base(path), journalSuffix), sums.entries()); err != nil {
		return err
	}
	return os.Remove(path)
}
