package backend

import (
	"encoding/json"
	"sync"
	"time"

	"bulkhead/mcp/bridge"
	"bulkhead/sandboxes/upstream"
)

// resume is what takes a sandbox up again. It is the Resume of a sandboxes.Record, and so a stored format.
type resume struct {
	Upstream upstream.State `json:"upstream"`
	Rest     []byte         `json:"rest,omitempty"`
	Scope    scope          `json:"scope"`
	Era      bridge.Era     `json:"stateless,omitzero"`
	Verbatim bool           `json:"verbatim,omitempty"`
	Greeting string         `json:"greeting"`
	// Abrupt says that its front may have died at any moment since. A line may then be cut short in
	// either direction, and the server be at work on requests with ids past LastID.
	Abrupt bool `json:"abrupt,omitempty"`
	memory
}

// memory is a relay's part of that.
type memory struct {
	LastID uint64 `json:"last_id"`
	// Changed names the lists that may differ from the pinned ones.
	Changed []string `json:"changed,omitempty"`
	bridge.Watched
	Tasks []task `json:"tasks,omitempty"`
	// BusyUntil is how long a shared server may go on with requests that were given up.
	BusyUntil time.Time `json:"busy_until,omitzero"`
}

// encode completes a resume that has its connection's part.
func (s *Sandbox) encode(r resume) []byte {
	r.Scope, r.Era, r.Verbatim, r.Greeting, r.memory = s.scope, s.speaks.Era, s.speaks.Verbatim, string(s.speaks.Greeting), s.relay.memory()
	encoded, _ := json.Marshal(r) // Plain data.
	return encoded
}

// idsPerResume is how many request ids a saved resume covers. Skipping no more than that after
// a crash keeps ids small, as some servers need.
const idsPerResume = 1 << 16

// resumes keeps in order those that are saved while a sandbox is awake.
type resumes struct {
	mu sync.Mutex
	// begun is set once the server is ready for any request. Before that, it is of no use to the next front.
	begun bool
}

// saveResume journals what takes an awake sandbox up again, should this front die. It comes before
// a client can know of what changed. Most calls change nothing.
func (s *Sandbox) saveResume() {
	s.saved.mu.Lock()
	defer s.saved.mu.Unlock()
	if l := s.awake(); l != nil && s.saved.begun {
		l.record.SetResume(s.encode(resume{Upstream: l.conn.State(), Abrupt: true}))
	}
}

// beginResumes saves the first, with the record's SetResume or its Wake.
func (s *Sandbox) beginResumes(l *link, record func(resume []byte)) {
	s.saved.mu.Lock()
	defer s.saved.mu.Unlock()
	if s.saved.begun = !s.single; s.saved.begun {
		record(s.encode(resume{Upstream: l.conn.State(), Abrupt: true}))
	}
}

// endResumes reports whether they had begun.
func (s *Sandbox) endResumes() (begun bool) {
	s.saved.mu.Lock()
	defer s.saved.mu.Unlock()
	begun, s.saved.begun = s.saved.begun, false
	return begun
}
