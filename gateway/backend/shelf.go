package backend

import (
	"encoding/json"
	"slices"

	"bulkhead/sandboxes"
	"bulkhead/sandboxes/lifecycle"
)

// MayShelve reports whether the records have all that backend knows of the client and its own
// sandboxes. One that holds a secret's value stays in memory, to be ended the moment that changes.
func (c *Client) MayShelve() bool {
	c.mu.Lock()
	waits := len(c.questions)+len(c.parked) > 0
	c.mu.Unlock()
	return !waits && !c.Mixed && !slices.ContainsFunc(c.ownSandboxes(), func(s *Sandbox) bool {
		now := s.life.Status()
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.asleep == nil || now.Users > 0 || now.Change != nil || now.Ended != nil || len(s.exposed) > 0 || s.blocked || s.unblockedAt.After(now.IdleSince)
	})
}

// Shelve drops the client and its sandboxes from memory. It must have gone unused since MayShelve,
// and the records have been flushed in between.
func (c *Client) Shelve() {
	c.Retire()
	for _, s := range c.ownSandboxes() {
		if s.life.Leave(lifecycle.Reason("The sandbox is shelved.")) {
			s.entry().Shelve()
			c.tenant.forget(s)
		}
	}
}

// Recall takes up the sandboxes of shelved sessions, whose clients must have joined again.
func (t *Tenant) Recall(records []sandboxes.Record) {
	taken := takeUpAll(records, nil, func(string) *Tenant { return t })
	for _, record := range records {
		var stored resume
		if !slices.ContainsFunc(taken, func(s *Sandbox) bool { return s.entry().ID() == record.ID }) && json.Unmarshal(record.Resume, &stored) == nil {
			t.discard(stored.Upstream)
		}
	}
}
