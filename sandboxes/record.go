// Package sandboxes keeps the record of every sandbox that served a session:
// whose it is, which key opened it, how it ended and what it last wrote.
//
// Live records are in memory and are written to the database in the
// background, so opening or using a session never waits for a commit. A crash
// can lose the last moments' records; the next start ends those left open.
package sandboxes

import (
	"sync"
	"time"

	"bulkhead/internal/plaintext"
)

// State is where a sandbox is in its life.
type State string

// The states.
const (
	Running State = "running"
	Ended   State = "ended"
)

const (
	stderrLimit = 32 << 10
	notesLimit  = 8 << 10
)

// Record describes one sandbox and its session.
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

	SessionHash []byte `json:"-"`
	KeyID       string `json:"key_id"`
	KeyName     string `json:"key_name"`
	// Client is the name and version that the client gave.
	Client string `json:"client"`
	// Revision is the MCP revision that client and server agreed on.
	Revision        string `json:"protocol_version"`
	HandshakeParams []byte `json:"-"`
	HandshakeResult []byte `json:"-"`
	Requests        int64  `json:"requests"`

	EndReason string `json:"end_reason,omitempty"`
	// Stderr is the end of the server's log. Only Registry.Logs fills it in.
	Stderr     string     `json:"stderr,omitempty"`
	CreatedAt  time.Time  `json:"created_at"`
	LastUsedAt time.Time  `json:"last_used_at"`
	EndedAt    *time.Time `json:"ended_at,omitempty"`
}

// TableName names the record's table for GORM.
func (Record) TableName() string { return "sandboxes" }

// Control is how the registry reaches a live sandbox's owner.
type Control struct {
	// Stderr returns the end of the server's standard error.
	Stderr func() string
	// Stop ends the session and its sandbox, which leads to Entry.End.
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

// Handshake records how the session began.
func (e *Entry) Handshake(client, revision string, params, result []byte) {
	e.mu.Lock()
	e.record.Client, e.record.Revision = plaintext.Head(client, 128), plaintext.Head(revision, 32)
	e.record.HandshakeParams, e.record.HandshakeResult = params, result
	e.mu.Unlock()
	e.registry.changed(e)
}

// Used counts a request. The count is stored when the sandbox ends.
func (e *Entry) Used() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Requests++
	e.record.LastUsedAt = time.Now().UTC()
}

// Note adds a line to the server's log, beside its standard error.
func (e *Entry) Note(line string) {
	line = plaintext.Head(line, 1024) + "\n"
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notes += line
	if len(e.notes) > 2*notesLimit {
		e.notes = plaintext.Tail(e.notes, notesLimit)
	}
}

// End closes the record. Only the first call counts.
func (e *Entry) End(reason string) {
	log := e.snapshot(true).Stderr
	now := time.Now().UTC()
	e.mu.Lock()
	if e.record.State == Running {
		e.record.State, e.record.EndedAt = Ended, &now
		e.record.EndReason, e.record.Stderr = plaintext.Head(reason, 1024), log
	}
	e.mu.Unlock()
	e.registry.changed(e)
}

func (e *Entry) snapshot(withLog bool) Record {
	e.mu.Lock()
	record, notes := e.record, e.notes
	e.mu.Unlock()
	if withLog && record.State == Running {
		log := plaintext.Tail(e.control.Stderr(), stderrLimit)
		if log != "" && notes != "" && log[len(log)-1] != '\n' {
			log += "\n"
		}
		record.Stderr = log + notes
	}
	return record
}
