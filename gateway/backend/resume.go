package backend

import (
	"encoding/json"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/bridge"
	"bulkhead/sandboxes"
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
	memory
}

// memory is a relay's part of that.
type memory struct {
	LastID uint64 `json:"last_id"`
	// Changed names the lists that may differ from the pinned ones.
	Changed []string `json:"changed,omitempty"`
	bridge.Watched
	Tasks []task `json:"tasks,omitempty"`
}

// encode completes a resume that has its connection's part.
func (s *Sandbox) encode(r resume) []byte {
	r.Scope, r.Era, r.Verbatim, r.Greeting, r.memory = s.scope, s.speaks.Era, s.speaks.Verbatim, string(s.speaks.Greeting), s.relay.memory()
	encoded, _ := json.Marshal(r) // Plain data.
	return encoded
}

// Inherit takes up a sandbox that an earlier run left, or ends its record. The clients of
// that run must have joined.
func (t *Tenant) Inherit(record sandboxes.Record) {
	var stored resume
	err := json.Unmarshal(record.Resume, &stored)
	route, missing := t.config.Routes.Route(t.id, record.Server)
	t.mu.Lock()
	owner, reason := t.clients[stored.Scope.Session], ""
	switch {
	case missing != nil || route.ServerID != record.ServerID:
		reason = ReasonDeleted
	case err != nil || stored.Scope.Session != "" && owner == nil || t.scopes[stored.Scope] != nil:
		reason = "Its session is gone."
	}
	if reason != "" {
		t.mu.Unlock()
		t.config.Records.Adopt(record, sandboxes.Control{Stop: func(string) {}}).End(reason)
		return
	}
	speaks := bridge.Server{Era: stored.Era, Verbatim: stored.Verbatim, Greeting: rawjson.Value(stored.Greeting)}
	s := t.newSandbox(assignment{scope: stored.Scope, server: record.Server, keyID: record.KeyID, owner: owner, speaks: speaks}, route, record.Version, stored.memory)
	record.Shared, s.idle.since = s.shared(), record.LastUsedAt
	s.record, s.asleep = t.config.Records.Adopt(record, s.control()), &asleep{state: stored.Upstream, rest: stored.Rest}
	t.mu.Unlock()
	s.expose(t.exposedAsleep(stored.Upstream))
	s.reroute(route)
}
