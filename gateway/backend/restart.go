package backend

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/bridge"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/lifecycle"
	"bulkhead/servers/pins"
	"bulkhead/tenants"
)

// A front that stops leaves its sandboxes asleep. One that is replaced, or dies, leaves them awake.
//
// A session, and all that takes an awake sandbox up again, is in the journal before a client can know of it.
// The next front replays that, and then allows for what a dead one may have left:
//
//   - A sandbox that slept or woke after its record was written. The worker is believed.
//   - Replies on their way. More request ids are skipped than one record covers.
//   - The end of a line from the server, which is dropped.
//   - The start of a line to the server, which is ended by a request for a sign of life.
//   - Calls that a shared server still works on. For the time of a call, no log or question is passed on that
//     doesn't name its task.
//   - A list_changed that nobody heard. The lists are read again before the next call.

// flushPatience is how long Leave waits for a server to read what it has been sent.
const flushPatience = 2 * time.Second

// Close puts the tenant's sandboxes to sleep, and ends those that there is no time for.
// Their clients must have hung up.
func (t *Tenant) Close() { t.letGo((*Sandbox).sleepNow) }

// Leave is Close that leaves them awake.
func (t *Tenant) Leave() { t.letGo((*Sandbox).leave) }

// letGo ends each sandbox that is not asleep, unless keep reports that it has kept it.
func (t *Tenant) letGo(keep func(*Sandbox, *link) bool) {
	var working sync.WaitGroup
	for _, s := range t.all() {
		working.Go(func() {
			kept := false
			_ = s.interrupt(t.life, func(l *link, inFlight []*job) {
				failJobs(inFlight, ErrShutdown)
				kept = !s.single && keep(s, l)
			}).Wait()
			if !kept && (s.sleeping() == nil || s.ctx.Err() != nil) {
				s.end(ReasonShutdown)
				<-s.life.Gone()
			}
		})
	}
	working.Wait()
}

// leave is the work of a change. To this front, the sandbox has ended from then on.
func (s *Sandbox) leave(l *link) bool {
	ctx, cancel := context.WithTimeout(s.ctx, flushPatience)
	defer cancel()
	flushed := l.flush(ctx)
	if !s.endResumes() || !s.life.Leave(lifecycle.Reason(ReasonShutdown)) {
		return false
	}
	l.close()
	state := l.conn.Leave()
	<-l.drained
	l.record.SetResume(s.encode(resume{Upstream: state, Abrupt: !flushed}))
	return true
}

// Inherit takes up the sandboxes that earlier runs left, in whichever state each is now, and ends the
// records of the rest. Those runs' clients must have joined. After an error, sleeping state
// that nothing needs is still there.
func (b *Service) Inherit(records []sandboxes.Record, tenant func(id string) *Tenant) error {
	states, err := b.listStates()
	inherited := takeUpAll(records, states, tenant)
	if err != nil {
		return err
	}
	return b.collect(states, inherited)
}

func takeUpAll(records []sandboxes.Record, states sleepingStates, tenant func(id string) *Tenant) (inherited []*Sandbox) {
	var changes []*lifecycle.Change
	for _, record := range records {
		if s, c := tenant(record.TenantID).inherit(record, states); s != nil {
			inherited, changes = append(inherited, s), append(changes, c)
		}
	}
	for i, s := range inherited {
		if changes[i].Wait() != nil || s.ctx.Err() != nil {
			<-s.life.Gone()
		}
	}
	return inherited
}

// inherit returns a sandbox and the change that takes it up, or nil.
func (t *Tenant) inherit(record sandboxes.Record, states sleepingStates) (*Sandbox, *lifecycle.Change) {
	var stored resume
	err := json.Unmarshal(record.Resume, &stored)
	route, missing := t.config.Routes.Route(t.id, record.Server)
	t.mu.Lock()
	defer t.mu.Unlock()
	owner, reason := t.clients[stored.Scope.Session], ""
	switch {
	case missing != nil || route.ServerID != record.ServerID:
		reason = ReasonDeleted
	case err != nil || stored.Scope.Session != "" && owner == nil || t.scopes[stored.Scope] != nil:
		reason = "Its session is gone."
	}
	if reason != "" {
		t.config.Records.Adopt(record, sandboxes.Control{Stop: func(string) {}, Stderr: func() string { return "" }}).End(reason)
		return nil, nil
	}
	if stored.Abrupt {
		stored.LastID += idsPerResume
	}
	speaks := bridge.Server{Era: stored.Era, Verbatim: stored.Verbatim, Greeting: rawjson.Value(stored.Greeting)}
	idleSince := time.Now() // A running record has not counted its latest calls.
	if record.State == sandboxes.Asleep {
		idleSince = record.LastUsedAt
	}
	if stored.Scope.isTenants() {
		record.PersonID, record.Person = "", "" // Whatever its record says, it must get nobody's credentials.
	}
	s := t.newSandbox(assignment{scope: stored.Scope, server: record.Server, keyID: record.KeyID, user: tenants.User{PersonID: record.PersonID, Subject: record.Subject}, owner: owner, speaks: speaks}, route, record.Version, stored.memory, idleSince)
	record.Shared = s.shared()
	entry := t.config.Records.Adopt(record, s.control())
	s.mu.Lock()
	s.record = entry
	s.mu.Unlock()
	return s, s.life.TryBegin(nil, func(*link) error {
		s.takeUp(stored, record.State == sandboxes.Running, states)
		s.reroute(s.currentRoute())
		return nil
	})
}

// takeUp believes the runtime over the record, since a sandbox may have slept or woken just as its front died.
func (s *Sandbox) takeUp(stored resume, wasRunning bool, states sleepingStates) {
	t, record, state := s.tenant, s.entry(), stored.Upstream
	if (wasRunning || !state.Endpoint.Remote()) && s.takeUpAwake(stored, wasRunning) {
		return
	}
	if wasRunning {
		if state.StateID, _ = states.find(t.id, record.ID()); state.StateID == "" {
			s.end(sandboxes.ReasonCrash)
			return
		}
		ctx, cancel := context.WithTimeout(t.life, storePatience)
		defer cancel()
		record.Sleep(ctx, s.encode(resume{Upstream: state, Abrupt: true}))
	}
	s.mu.Lock()
	s.asleep = &asleep{state: state, rest: stored.Rest, abrupt: stored.Abrupt}
	s.mu.Unlock()
	_, exposed := states.find(t.id, state.StateID)
	s.expose(exposed)
}

func (s *Sandbox) takeUpAwake(stored resume, wasRunning bool) bool {
	conn, err := s.adopt(stored.Upstream)
	if err != nil {
		return false
	}
	t, record := s.tenant, s.entry()
	t.mu.Lock()
	t.awake[s] = struct{}{}
	t.mu.Unlock()
	// Nobody has cancelled a dead front's requests, and what a server said of its lists may be lost.
	if s.relay.jobs.inheritLeftovers(stored.BusyUntil); stored.Abrupt {
		s.relay.jobs.inheritLeftovers(time.Now().Add(s.currentRoute().CallTimeout))
	}
	for list := range pins.PinnedLists {
		s.relay.pins.doubt(list)
	}
	l := s.attach(conn, record, nil, true)
	if wasRunning {
		s.beginResumes(l, record.SetResume)
	} else {
		s.beginResumes(l, record.Wake)
	}
	// This ends a line that was cut short, which the server then drops. Unlike a bare newline, it
	// is also a good message if none was.
	if stored.Abrupt && stored.Upstream.Endpoint.URL == "" {
		l.Tell(s.speaks.Probe(probeID))
	}
	return true
}
