// Package sandboxes keeps the record of every MCP session, and of every sandbox
// that served one: whose it is, which key started it, what wakes it, how it
// ended and what it last wrote.
//
// Live records are in memory unless their session is shelved, and are written to the database in the background, so
// opening or using a session never waits for a commit. It promises that a session, and a
// record that has a Resume, outlast kill -9 from the moment that they are saved: each
// change is one write to a local journal, which the next start replays.
package sandboxes

import (
	"context"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/journal"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
)

// State is where a sandbox is in its life.
type State string

// The states.
const (
	Running State = "running"
	Asleep  State = "asleep"
	Ended   State = "ended"
)

const (
	stderrLimit = 32 << 10
	notesLimit  = 8 << 10
)

// Record describes one sandbox, across its sleeps.
type Record struct {
	ID       string `json:"id"`
	TenantID string `json:"-"`
	ServerID string `json:"-"`
	Server   string `json:"server"`
	// Version is the version of the server that it runs.
	Version int    `json:"version"`
	Driver  string `json:"driver"`
	// Warm says that it was waiting in the pool when the session opened.
	Warm  bool  `json:"warm"`
	State State `json:"state"`

	// SessionHash is the name of the session that it serves, if it serves only one.
	SessionHash []byte `json:"-"`
	// KeyID, KeyName, Client and Revision are those of the caller that started it.
	KeyID    string `json:"key_id"`
	KeyName  string `json:"key_name"`
	Client   string `json:"client"`
	Revision string `json:"protocol_version"`
	Requests int64  `json:"requests"`

	// PersonID and Person, an address, or else Subject, are set if it serves only one user.
	PersonID string `json:"person_id,omitempty"`
	Subject  string `json:"subject,omitempty"`
	Person   string `json:"person,omitempty"`
	// Shared says that a live one outlasts its callers' sessions, so a new version replaces it.
	Shared bool `json:"-" gorm:"-"`
	// Secrets are the names of the exposed secrets that a live one holds.
	Secrets []string `json:"-" gorm:"-"`
	// Resume is what its owner needs to take it up again, awake or asleep.
	Resume []byte `json:"-"`

	EndReason string `json:"end_reason,omitempty"`
	// Stderr is the end of the server's log, with its time before each line. Registry.Live leaves it out.
	Stderr     string     `json:"stderr,omitempty"`
	CreatedAt  time.Time  `json:"created_at"`
	LastUsedAt time.Time  `json:"last_used_at"`
	EndedAt    *time.Time `json:"ended_at,omitempty"`
}

// TableName names the record's table for GORM.
func (Record) TableName() string { return "sandboxes" }

// Control is how the registry reaches a live sandbox's owner.
type Control struct {
	// Stderr returns the end of what the server wrote since it last woke.
	Stderr func() string
	// Stop ends the sandbox, which leads to Entry.End.
	Stop func(reason string)
}

// Entry is the owner's handle on a live record. It is safe for concurrent use.
type Entry struct {
	registry *Registry
	control  Control

	mu     sync.Mutex
	record Record
	notes  string
}

// ID is the sandbox's. A nil Entry has none.
func (e *Entry) ID() string {
	if e == nil {
		return ""
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record.ID
}

// change edits the record and has it stored, unless edit returns false. One that the next run
// could take up, before the edit or after it, is in the journal before anyone sees the edit.
func (e *Entry) change(edit func(*Record) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if resumable := e.record.Resume != nil; edit(&e.record) {
		e.registry.changed(e, resumable || e.record.Resume != nil)
	}
}

// Handshake records who began the conversation with the server, and in which revision.
func (e *Entry) Handshake(client, revision string) {
	e.change(func(r *Record) bool {
		r.Client, r.Revision = plaintext.Head(client, 128), plaintext.Head(revision, 32)
		return true
	})
}

// Exposes records which exposed secrets the sandbox was given.
func (e *Entry) Exposes(secrets []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Secrets = secrets
}

// Used counts a request. The count is stored when the sandbox sleeps or ends.
func (e *Entry) Used() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Requests++
	e.record.LastUsedAt = time.Now().UTC()
}

// Note adds a line to the server's log, beside its standard error.
func (e *Entry) Note(line string) {
	line = tail.Stamp(strings.ReplaceAll(plaintext.Head(line, 1024), "\n", " ")+"\n", []int64{time.Now().UnixMilli()})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notes += line
	if len(e.notes) > 2*notesLimit {
		e.notes = plaintext.Tail(e.notes, notesLimit)
	}
}

// SetResume records how the next run takes up the sandbox while it is running.
func (e *Entry) SetResume(resume []byte) { e.move(Running, Running, resume) }

// Wake records that the sandbox runs again.
func (e *Entry) Wake(resume []byte) { e.move(Asleep, Running, resume) }

func (e *Entry) move(from, to State, resume []byte) {
	e.change(func(r *Record) bool {
		moves := r.State == from
		if moves {
			r.State, r.Resume = to, resume
		}
		return moves
	})
}

// Sleep records the sandbox as asleep. Its state outlasts a power cut, so this waits within ctx
// for the database. If that is away, it is retried later.
func (e *Entry) Sleep(ctx context.Context, resume []byte) {
	log := e.snapshot(true).Stderr
	e.change(func(r *Record) bool {
		sleeps := r.State != Ended
		if sleeps {
			r.State, r.Resume, r.Stderr, e.notes = Asleep, resume, log, ""
		}
		return sleeps
	})
	if e.registry.Flush(ctx) == nil {
		_ = journal.SyncDir(e.registry.backlog.dir) // At worst, an older line is replayed.
	}
}

// End closes the record. Only the first call counts.
func (e *Entry) End(reason string) {
	log, now := e.snapshot(true).Stderr, time.Now().UTC()
	e.change(func(r *Record) bool {
		ends := r.State != Ended
		if ends {
			r.State, r.EndedAt, r.Resume, r.EndReason, r.Stderr = Ended, &now, nil, plaintext.Head(reason, 1024), log
		}
		return ends
	})
}

func (e *Entry) snapshot(withLog bool) Record {
	e.mu.Lock()
	record, notes := e.record, e.notes
	e.mu.Unlock()
	if withLog && record.State == Running {
		if record.Stderr != "" && !strings.HasSuffix(record.Stderr, "\n") {
			record.Stderr += "\n"
		}
		log := plaintext.Tail(record.Stderr+e.control.Stderr(), stderrLimit)
		if log != "" && notes != "" && log[len(log)-1] != '\n' {
			log += "\n"
		}
		record.Stderr = log + notes
	}
	return record
}
