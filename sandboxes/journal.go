package sandboxes

import (
	"context"
	"encoding/json"
	"os"

	"bulkhead/internal/journal"
)

// Folder has the journal, in the data folder.
const Folder = "sessions"

// line is a session or a record as it is from then on. It is a stored format.
type line struct {
	Session *Session `json:"session,omitempty"`
	Record  *Record  `json:"sandbox,omitempty"`
	// These are the members of Record that its JSON leaves out.
	TenantID    string `json:"tenant,omitempty"`
	ServerID    string `json:"server_id,omitempty"`
	SessionHash []byte `json:"session_hash,omitempty"`
	Resume      []byte `json:"resume,omitempty"`
}

func lineOf(r Record) line {
	return line{Record: &r, TenantID: r.TenantID, ServerID: r.ServerID, SessionHash: r.SessionHash, Resume: r.Resume}
}

// backlog has the changes that the database may not have yet. Each write to the database
// seals a file, and removes it once it is done. It is not safe for concurrent use.
type backlog struct {
	disk journal.Disk
	dir  string
	// file is segment, and nil until that has a line.
	file    *journal.File
	segment int64
	sealed  []int64
}

func (b *backlog) append(l line) (err error) {
	encoded, _ := json.Marshal(l) // Plain data.
	if encoded = append(encoded, '\n'); b.file != nil {
		return b.file.Append(encoded)
	}
	b.file, err = b.disk.Create(journal.SegmentPath(b.dir, b.segment), encoded)
	return err
}

func (b *backlog) seal() {
	if b.file != nil {
		_ = b.file.Close() // Each write has reported its own error.
		b.file, b.sealed, b.segment = nil, append(b.sealed, b.segment), b.segment+1
	}
}

// removeSealed goes oldest first, so that no line outlasts a newer one. It may run beside append.
func (b *backlog) removeSealed() error {
	for ; len(b.sealed) > 0; b.sealed = b.sealed[1:] {
		if err := b.disk.Remove(journal.SegmentPath(b.dir, b.sealed[0])); err != nil {
			return err
		}
	}
	return nil
}

// note needs r.mu held. If the disk fails, the change is only as safe as the next write to the database.
func (r *Registry) note(l line) {
	err := r.backlog.append(l)
	if err != nil && !r.failing {
		r.config.Log.Error("The journal of sessions can't be written, so a crash could lose the newest", "error", err)
	}
	r.failing = err != nil
}

// replay stores what an earlier run left in the journal. It skips lines that a power cut damaged.
func (r *Registry) replay(ctx context.Context) (err error) {
	b := &r.backlog
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	if b.sealed, err = journal.Segments(b.dir); err != nil {
		return err
	}
	records := map[string]Record{}
	for _, segment := range b.sealed {
		b.segment = segment + 1
		err := journal.Read(journal.SegmentPath(b.dir, segment), func(text []byte) {
			var l line
			switch {
			case json.Unmarshal(text, &l) != nil:
			case l.Session != nil:
				r.sessions[sessionName{l.Session.TenantID, l.Session.Name}] = *l.Session
			case l.Record != nil:
				l.Record.TenantID, l.Record.ServerID, l.Record.SessionHash, l.Record.Resume = l.TenantID, l.ServerID, l.SessionHash, l.Resume
				records[l.Record.ID] = *l.Record
			}
		})
		if err != nil {
			return err
		}
	}
	for _, record := range records {
		if err := r.store(ctx, record); err != nil {
			return err
		}
	}
	return r.Flush(ctx)
}
