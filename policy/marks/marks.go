// Package marks keeps the small facts that a call changes and that must outlast a
// restart: the counts of rate limits, who has read private data, and which sandbox
// each caller last used.
//
// A tenant's marks are in memory, and each change is one write to its journal before
// the call goes on. So kill -9 loses none, and a call still makes no query.
package marks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"bulkhead/internal/journal"
)

const (
	// Folder has the journals, in the data folder.
	Folder = "marks"
	// spareLines is how far a journal may grow past twice its marks before it is written anew.
	spareLines = 10_000
	sweepEvery = time.Minute
)

// Mark is a fact that holds until a time.
type Mark struct {
	Until time.Time `json:"until,omitzero"`
	Note  string    `json:"note,omitempty"`
}

// line is a stored format. With no name, it drops all of its owner's marks.
type line struct {
	Owner string `json:"owner"`
	Name  string `json:"name,omitempty"`
	Mark
}

func (l line) encode() []byte {
	text, _ := json.Marshal(l) // Plain data.
	return append(text, '\n')
}

// Store holds every tenant's Book.
type Store struct {
	disk  journal.Disk
	dir   string
	log   *slog.Logger
	books sync.Map // by tenant ID
}

// Open reads the journals. It skips a line that a power cut damaged.
func Open(dataDir string, disk journal.Disk, log *slog.Logger) (*Store, error) {
	s := &Store{disk: disk, dir: filepath.Join(dataDir, Folder), log: cmp.Or(log, slog.Default())}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	tenantIDs, err := journal.Names(s.dir)
	for _, id := range tenantIDs {
		book := s.Of(id)
		err = errors.Join(err, journal.Read(book.path, func(text []byte) {
			if l := (line{}); json.Unmarshal(text, &l) == nil {
				book.apply(l)
			}
		}))
	}
	if err != nil {
		return nil, fmt.Errorf("read the counts of rate limits: %w", err)
	}
	return s, nil
}

// Of returns a tenant's marks.
func (s *Store) Of(tenantID string) *Book {
	book, found := s.books.Load(tenantID)
	if !found {
		book, _ = s.books.LoadOrStore(tenantID, &Book{disk: s.disk, path: journal.Path(s.dir, tenantID), log: s.log})
	}
	return book.(*Book)
}

// Forget removes a deleted tenant's marks.
func (s *Store) Forget(tenantID string) {
	book := s.Of(tenantID)
	book.mu.Lock()
	defer book.mu.Unlock()
	book.closeFile()
	_ = s.disk.Remove(book.path) // One that stays is never read.
	book.path = ""
	s.books.Delete(tenantID)
}

// Close lets go of the journals.
func (s *Store) Close() {
	for _, stored := range s.books.Range {
		book := stored.(*Book)
		book.mu.Lock()
		book.closeFile()
		book.mu.Unlock()
	}
}

// Book is one tenant's marks, by owner and name. The zero Book keeps them only in
// memory. It is safe for concurrent use.
type Book struct {
	disk journal.Disk
	log  *slog.Logger

	mu      sync.Mutex
	marks   map[string]map[string]Mark
	sweptAt time.Time
	path    string
	// file is nil until the journal has been written anew, as it must be after a
	// start or a failed write. That is not tried before retryAt.
	file    *journal.File
	retryAt time.Time
	// room is how many more lines the journal takes.
	room int
}

// Get returns the zero Mark for one that is absent or has run out.
func (b *Book) Get(owner, name string, now time.Time) Mark {
	b.mu.Lock()
	defer b.mu.Unlock()
	if mark := b.marks[owner][name]; mark.Until.After(now) {
		return mark
	}
	return Mark{}
}

// Count returns the number of an owner's marks, and of owners. Those that ran out
// in the last minute may be among them.
func (b *Book) Count(owner string, now time.Time) (marks, owners int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep(now)
	return len(b.marks[owner]), len(b.marks)
}

// Put sets a mark. Its name is not empty.
func (b *Book) Put(owner, name string, mark Mark, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sweep(now)
	b.record(line{owner, name, mark})
}

// Drop removes all of an owner's marks.
func (b *Book) Drop(owner string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.marks[owner] != nil {
		b.record(line{Owner: owner})
	}
}

func (b *Book) apply(l line) {
	if l.Name == "" {
		delete(b.marks, l.Owner)
		return
	}
	if b.marks == nil {
		b.marks = map[string]map[string]Mark{}
	}
	if b.marks[l.Owner] == nil {
		b.marks[l.Owner] = map[string]Mark{}
	}
	b.marks[l.Owner][l.Name] = l.Mark
}

func (b *Book) sweep(now time.Time) {
	if now.Sub(b.sweptAt) < sweepEvery {
		return
	}
	b.sweptAt = now
	maps.DeleteFunc(b.marks, func(_ string, own map[string]Mark) bool {
		maps.DeleteFunc(own, func(_ string, mark Mark) bool { return !mark.Until.After(now) })
		return len(own) == 0
	})
}

// record leaves memory right even if the disk fails, and the journal catches up later.
func (b *Book) record(l line) {
	var err error
	switch b.apply(l); {
	case b.path == "":
	case b.file != nil && b.room > 0:
		b.room--
		err = b.file.Append(l.encode())
	case time.Now().After(b.retryAt):
		err = b.rewrite()
	}
	if err != nil {
		b.closeFile()
		b.retryAt = time.Now().Add(time.Second)
		b.log.Error("The counts of rate limits and the marks of private reads are not being stored", "error", err)
	}
}

func (b *Book) rewrite() (err error) {
	b.closeFile()
	var content []byte
	b.room = spareLines
	for owner, own := range b.marks {
		for name, mark := range own {
			content = append(content, line{owner, name, mark}.encode()...)
			b.room++
		}
	}
	b.file, err = b.disk.Replace(b.path, content)
	return err
}

func (b *Book) closeFile() {
	if b.file != nil {
		_ = b.file.Close() // Each write has reported its own error.
		b.file = nil
	}
}
