package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/pool"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

const (
	reasonShutdown = "Bulkhead is shutting down."
	// exitGrace is how long one sign of a server's end waits for the other: its
	// exit explains a closed stdout, and its stdout may still hold a last reply.
	exitGrace = 2 * time.Second
)

// session is one MCP session and its sandbox. Three goroutines serve it: one
// writes the server's stdin, one reads its stdout, and watch ends it.
type session struct {
	gateway  *Gateway
	id       string
	grant    *tenants.Grant
	serverID string
	box      *pool.Sandbox
	record   *sandboxes.Entry
	// stdin takes whole lines. It is unbuffered, so a server that doesn't read
	// holds up its callers and costs no memory.
	stdin chan []byte
	// ended is closed once reason is set.
	ended chan struct{}
	// room is signalled when queued shrinks.
	room chan struct{}
	idle *time.Timer

	mu     sync.Mutex
	reason string
	// route is the newest seen, so that an edit of the timeouts applies.
	route    catalog.Route
	revision string
	lastID   uint64
	// idleAt is no later than the idle timer.
	idleAt time.Time
	// calls are the requests that await the server, oldest first.
	calls []*call
	// listener is the GET stream, if one is open. Until one is, backlog holds the
	// newest of what belongs on it.
	listener *stream
	backlog  []outgoing
	// queued counts the bytes that wait in streams for their clients.
	queued int
}

// openSession claims a sandbox for a caller.
func (g *Gateway) openSession(ctx context.Context, from caller) (*session, error) {
	if err := g.reserve(from.grant); err != nil {
		return nil, err
	}
	box, err := g.config.Catalog.Claim(ctx, from.route)
	if err != nil {
		g.release(from.grant, "")
		g.running.Done()
		if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
			return nil, fault.New(fault.Unavailable, "server_failed", "Server %q did not start. %s", from.route.Name, ended.Reason)
		}
		return nil, err
	}
	s := &session{
		gateway: g, id: rand.Text(), grant: from.grant, serverID: from.route.ServerID, box: box, route: from.route,
		stdin: make(chan []byte), ended: make(chan struct{}), room: make(chan struct{}, 1), idle: time.NewTimer(from.route.IdleTimeout),
	}
	hash := sha256.Sum256([]byte(s.id))
	s.record = g.config.Sandboxes.Open(sandboxes.Record{
		ID: box.ID(), TenantID: from.route.TenantID, ServerID: from.route.ServerID, Server: from.route.Name, Version: from.route.Version,
		Driver: from.route.Driver, Warm: box.Warm(), SessionHash: hash[:], KeyID: from.grant.Key.ID, KeyName: from.grant.Key.Name,
	}, sandboxes.Control{Stderr: box.Stderr, Stop: s.end})

	g.mu.Lock()
	g.sessions[s.id] = s
	closed := g.closed
	g.mu.Unlock()
	if closed {
		s.end(reasonShutdown)
	}
	drained := make(chan struct{})
	go s.writeServer()
	go func() {
		defer close(drained)
		s.readServer()
	}()
	go func() {
		defer g.running.Done()
		s.end(s.watch(from.route.Deleted, drained))
		s.record.End(s.reason)
		g.release(s.grant, s.id)
		box.Destroy()
	}()
	return s, nil
}

// reserve counts a session against its key's and its tenant's limits.
func (g *Gateway) reserve(grant *tenants.Grant) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	tooMany := func(who string, limit int) error {
		err := fault.New(fault.Throttled, "too_many_sessions", "This %s has %d sessions open, which is its limit. Close one with DELETE, or wait for an idle one to end.", who, limit)
		err.RetryAfter = 30 * time.Second
		return err
	}
	switch {
	case g.closed:
		return fault.New(fault.Unavailable, "shutting_down", reasonShutdown)
	case g.keySessions[grant.Key.ID] >= g.config.MaxSessionsPerKey:
		return tooMany("key", g.config.MaxSessionsPerKey)
	case g.tenantSessions[grant.Tenant.ID] >= g.config.MaxSessionsPerTenant:
		return tooMany("tenant", g.config.MaxSessionsPerTenant)
	}
	g.keySessions.add(grant.Key.ID, 1)
	g.tenantSessions.add(grant.Tenant.ID, 1)
	g.running.Add(1)
	return nil
}

// release undoes reserve, and forgets the session if it got as far as an id.
// Only the first call for a session counts.
func (g *Gateway) release(grant *tenants.Grant, id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if id != "" && g.sessions[id] == nil {
		return
	}
	delete(g.sessions, id)
	g.keySessions.add(grant.Key.ID, -1)
	g.tenantSessions.add(grant.Tenant.ID, -1)
}

// findSession returns a caller's own live session. Any other is simply not found,
// which also tells a client to start a new one.
func (g *Gateway) findSession(id string, from caller) (*session, error) {
	g.mu.Lock()
	s := g.sessions[id]
	g.mu.Unlock()
	if s != nil && s.grant.Key.ID == from.grant.Key.ID && s.serverID == from.route.ServerID {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.reason == "" {
			s.route = from.route
			return s, nil
		}
	}
	return nil, fault.New(fault.NotFound, "session_not_found", "The session has ended, or was opened with another key. Start a new one with initialize.")
}

// watch waits for a reason to end the session.
func (s *session) watch(deleted, drained <-chan struct{}) string {
	defer s.idle.Stop()
	for {
		select {
		case <-s.ended:
			return ""
		case <-s.grant.Done():
			return "The key that opened the session was revoked or has expired."
		case <-deleted:
			return "The server was deleted."
		case <-s.idle.C:
			// Each call restarts the timer as it ends.
			s.mu.Lock()
			busy, limit := len(s.calls) > 0 || time.Now().Before(s.idleAt), s.route.IdleTimeout
			s.mu.Unlock()
			if !busy {
				return fmt.Sprintf("The session was idle for %v.", limit)
			}
		case <-s.box.Done():
			s.await(drained)
			return s.box.Ended().Reason
		case <-drained:
			if s.await(s.box.Done()) {
				return s.box.Ended().Reason
			}
			return "The server closed its standard output."
		}
	}
}

func (s *session) await(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-s.ended:
	case <-time.After(exitGrace):
	}
	return false
}

// end fails the calls in flight and closes the streams. The first reason counts.
func (s *session) end(reason string) {
	s.mu.Lock()
	if s.reason != "" {
		s.mu.Unlock()
		return
	}
	s.reason, s.backlog = reason, nil
	calls := append([]*call{}, s.calls...)
	close(s.ended)
	s.mu.Unlock()
	for _, c := range calls {
		s.conclude(c, errorReply(nil, codeConnection, reason))
	}
}

// handshake records the session's start from the two halves of initialize.
func (s *session) handshake(params []byte, reply *message) {
	const maxStored = 256 << 10
	revision := text(lookup(reply.result, "protocolVersion"))
	client := text(lookup(params, "clientInfo", "name")) + " " + text(lookup(params, "clientInfo", "version"))
	result := reply.result
	if len(params) > maxStored || len(result) > maxStored {
		params, result = nil, nil
	}
	s.mu.Lock()
	s.revision = plaintext.Head(revision, 32)
	s.mu.Unlock()
	s.record.Handshake(client, revision, bytes.Clone(params), bytes.Clone(result))
}
