package gateway

import (
	"encoding/json"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes"
)

// inherit takes up the sessions and the sleeping sandboxes of earlier runs.
func (g *Gateway) inherit() {
	sessions, records := g.config.Sandboxes.Inherit()
	for _, stored := range sessions {
		var state storedSession
		if json.Unmarshal(stored.State, &state) != nil {
			g.config.Sandboxes.DropSession(stored.TenantID, stored.Name)
			continue
		}
		sp := g.space(stored.TenantID)
		s := sp.newSession(stored.Name, stored.KeyID, state.Transport, state.ServerID)
		s.labelled, s.subscriptions, s.client.level = state.Labelled, state.Subscriptions, state.Level
		s.lastUsed, s.savedAt = stored.LastUsedAt, stored.LastUsedAt
		s.bound.Store(state.Bound)
		s.tokenID = state.TokenID
		s.readPrivateAt.Store(state.ReadPrivateAt)
		if now, until := time.Now(), time.Unix(state.ReadPrivateAt, 0).Add(policy.KeyTaint); until.After(now) && until.After(sp.marks.Get(s.keyID, readPrivate, now).Until) {
			sp.marks.Put(s.keyID, readPrivate, marks.Mark{Until: until}, now)
		}
		s.greet(rawjson.Value(state.Hello), state.Revision)
		s.charge()
		sp.mu.Lock()
		sp.sessions[s.name] = s
		sp.keySessions.add(s.keyID, 1)
		sp.mu.Unlock()
	}
	keep := map[[2]string]bool{}
	for _, record := range records {
		if p := g.space(record.TenantID).inheritProcess(record); p != nil {
			keep[[2]string{record.TenantID, p.StateID}] = true
		}
	}
	// A crash may leave a state whose record was never stored.
	if err := g.config.Runtime.States.Collect(g.open, func(state node.State) bool { return state.Bare || keep[[2]string{state.Tenant, state.ID}] }); err != nil {
		g.config.Log.Warn("Sleeping state that nothing needs was not removed", "error", err)
	}
	for _, sp := range g.allSpaces() {
		routes := sp.routes()
		sessions, processes := sp.everything()
		for _, s := range sessions {
			sp.mu.Lock()
			lost := s.bound.Load() && len(s.own) == 0
			sp.mu.Unlock()
			if _, exists := routes[s.serverID]; lost || s.serverID != "" && !exists {
				s.end("The session's sandbox is gone.")
			}
			s.retime(routes)
		}
		for _, p := range processes {
			p.mu.Lock()
			asleep := p.asleep
			p.mu.Unlock()
			state, _ := g.config.Runtime.States.Find(g.open, sp.tenantID, asleep.Upstream.StateID) // Its wake checks again.
			p.expose(state.Exposed)
			p.retime(routes[p.scope.ServerID])
		}
	}
}

// inheritProcess returns the state that the process needs, or nil if it has ended.
func (sp *space) inheritProcess(record sandboxes.Record) *suspended {
	var asleep sleeping
	err := json.Unmarshal(record.Resume, &asleep)
	route, missing := sp.config.Catalog.Route(sp.tenantID, record.Server)
	sp.mu.Lock()
	defer sp.mu.Unlock()
	owner, reason := sp.sessions[asleep.Scope.Session], ""
	switch {
	case missing != nil || route.ServerID != record.ServerID:
		reason = reasonDeleted
	case err != nil || asleep.Scope.Session != "" && owner == nil || sp.scopes[asleep.Scope] != nil:
		reason = "Its session is gone."
	}
	if reason != "" {
		sp.config.Sandboxes.Adopt(record, sandboxes.Control{Stop: func(string) {}}).End(reason)
		return nil
	}
	p := sp.newProcess(asleep.Scope, record.Server, record.KeyID)
	p.route, p.version, p.owner, p.lastUsed = route, record.Version, owner, record.LastUsedAt
	p.stateless, p.verbatim, p.greeting = asleep.Stateless, asleep.Verbatim, rawjson.Value(asleep.Greeting)
	record.Shared = p.shared()
	p.asleep, p.memory, p.record = &asleep, asleep.memory, sp.config.Sandboxes.Adopt(record, p.control())
	if sp.scopes[p.scope] = p; owner != nil {
		owner.own = append(owner.own, p)
	}
	return &asleep.Upstream
}

// sweep ends what belongs to keys that were revoked without being used since the
// start. Those have no grant to watch.
func (g *Gateway) sweep() {
	for {
		for _, sp := range g.allSpaces() {
			for keyID := range sp.unwatchedKeys() {
				key, err := g.config.Tenants.Key(g.open, sp.tenantID, keyID)
				if fault.Is(err, fault.NotFound) || err == nil && key.Expired(time.Now()) {
					sp.endKey(keyID)
				}
			}
		}
		select {
		case <-time.After(g.config.SweepEvery):
		case <-g.open.Done():
			return
		}
	}
}

func (sp *space) unwatchedKeys() map[string]bool {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	keys := map[string]bool{}
	for keyID := range sp.keySessions {
		keys[keyID] = true
	}
	for scope := range sp.scopes {
		keys[scope.KeyID] = true
	}
	for keyID := range keys {
		if keyID == "" || sp.grants[keyID] != nil {
			delete(keys, keyID)
		}
	}
	return keys
}
