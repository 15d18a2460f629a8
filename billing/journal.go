package billing

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"bulkhead/internal/journal"
)

// Folder is the journal's, in the data folder.
const Folder = "usage"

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

// backlog keeps usage through a crash, or an outage of the database. A journal that is no
// longer written to is one batch of the ledger, named after it, so it can be stored twice
// and count once. It is not safe for concurrent use.
type backlog struct {
	disk journal.Disk
	dir  string
	file *journal.File // nil until the next write
}

func (b *backlog) write(entries []Entry) error {
	line, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if line = append(line, '\n'); b.file != nil {
		return b.file.Append(line)
	}
	b.file, err = b.disk.Create(journal.Path(b.dir, rand.Text()), line)
	return err
}

// seal ends the current journal, and lists all that wait for the database.
func (b *backlog) seal() (batches []string, err error) {
	if b.file != nil {
		err, b.file = b.file.Close(), nil
	}
	batches, listErr := journal.Names(b.dir)
	return batches, errors.Join(err, listErr)
}

// store moves a sealed journal to the ledger. It skips lines that a power cut damaged.
func (b *backlog) store(ctx context.Context, db database, batch string) error {
	sums, path := tally{}, journal.Path(b.dir, batch)
	err := journal.Read(path, func(line []byte) {
		var entries []Entry
		if json.Unmarshal(line, &entries) == nil {
			for _, e := range entries {
				sums.add(e)
			}
		}
	})
	if err == nil {
		err = Append(ctx, db, batch, sums.entries())
	}
	if err != nil {
		return err
	}
	return b.disk.Remove(path)
}
