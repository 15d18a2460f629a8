package backend

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/fault"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/sandboxes"
	"bulkhead/servers/routes"
)

// logPatience is how long the end of a sandbox waits for the last of its log.
const logPatience = 2 * time.Second

var errGaveUp = errors.New("the caller stopped waiting")

// assignment is whom a sandbox serves, and how. It never changes.
type assignment struct {
	scope  scope
	server string
	// keyID and keyName are those of the key that started it.
	keyID, keyName string
	// owner is the only client that it serves, or nil if it is shared.
	owner *Client
	// single says that it ends with its first request.
	single bool
	speaks bridge.Server
	// after, if set, is closed once the sandbox that it replaces is gone.
	after <-chan struct{}
}

// shared reports whether it serves more than one conversation.
func (a assignment) shared() bool { return !a.single && (a.owner == nil || a.owner.Mixed) }

// Sandbox is the life of one copy of a server, from its start to its end and across its
// sleeps. Asleep, it has no goroutine.
type Sandbox struct {
	assignment
	tenant *Tenant
	relay  *relay
	saved  checkpoints
	// life ends when it does. gone is closed once the host is rid of it too.
	life context.Context
	die  context.CancelFunc
	gone chan struct{}

	mu sync.Mutex
	// reason is set once it has ended.
	reason string
	// route is the newest seen, so that an edit of the timeouts applies.
	route routes.Route
	// version is the one that it runs, and until it has started the one that it should.
	version int
	// blocked says that the operator is known to have blocked that version.
	blocked bool
	// exposed has the digests of the secrets that it was given, by name.
	exposed map[string][sha256.Size]byte
	// record is nil until it has started.
	record *sandboxes.Entry
	// link is set while it is awake, and asleep while it isn't.
	link   *link
	asleep *asleep
	// change is set while it starts, wakes or falls asleep.
	change *change
	idle   idleness
}

// change is a start, a wake or a sleep, which any number of callers wait for.
type change struct {
	done chan struct{}
	err  error
}

// newSandbox needs t.mu held.
func (t *Tenant) newSandbox(a assignment, route routes.Route, version int, known memory) *Sandbox {
	s := &Sandbox{assignment: a, tenant: t, route: route, version: version, gone: make(chan struct{}), idle: idleness{since: time.Now()}}
	s.life, s.die = context.WithCancel(context.Background())
	s.relay = newRelay(s, known)
	if t.sandboxes[s] = struct{}{}; !a.single {
		t.scopes[a.scope] = s
	}
	if a.owner != nil {
		a.owner.own = append(a.owner.own, s)
	}
	return s
}

// acquire keeps the sandbox from sleeping and expiring until release. It reports false for
// one that has ended. route may be zero.
func (s *Sandbox) acquire(route routes.Route) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reason == "" {
		s.idle.users++
		if route.ServerID != "" {
			s.route = route
		}
	}
	return s.reason == ""
}

// release undoes acquire. used says whether its idle time starts again.
func (s *Sandbox) release(used bool) {
	s.mu.Lock()
	if s.idle.users--; used {
		s.idle.since = time.Now()
	}
	spent := s.single && s.idle.users == 0
	s.schedule()
	s.mu.Unlock()
	if spent {
		s.end("Its call ended.")
	}
}

// begin needs s.mu held, and no change under way.
func (s *Sandbox) begin(work func() error) *change {
	c := &change{done: make(chan struct{})}
	s.change = c
	go func() {
		func() {
			defer contain.Panic(s.fail)
			c.err = work()
		}()
		s.mu.Lock()
		s.change = nil
		s.schedule()
		s.mu.Unlock()
		close(c.done)
	}()
	return c
}

// ready returns the link of an acquired sandbox, which it starts or wakes if need be.
func (s *Sandbox) ready(ctx context.Context) (*link, error) {
	for {
		s.mu.Lock()
		if blocked := s.route.Blocks.Of(s.version); blocked != nil {
			s.mu.Unlock()
			return nil, blocked
		}
		reason, link, change := s.reason, s.link, s.change
		if reason == "" && change == nil && link == nil {
			if s.tenant.open.Err() != nil {
				reason = ReasonShutdown
			} else if s.asleep != nil {
				change = s.begin(s.wake)
			} else {
				change = s.begin(s.start)
			}
		}
		s.mu.Unlock()
		switch {
		case reason != "":
			return nil, fault.New(fault.Unavailable, "server_failed", "%s", reason)
		case change == nil:
			return link, nil
		}
		select {
		case <-change.done:
			if change.err != nil {
				return nil, change.err
			}
		case <-ctx.Done():
			return nil, errGaveUp
		}
	}
}

// write sends a message that has no reply, and wakes the sandbox for it.
func (s *Sandbox) write(ctx context.Context, pieces ...[]byte) {
	if !s.acquire(routes.Route{}) {
		return
	}
	defer s.release(true)
	ctx, cancel := context.WithTimeout(ctx, s.currentRoute().CallTimeout)
	defer cancel()
	if l, err := s.ready(ctx); err == nil {
		l.send(ctx, nil, pieces...)
	}
}

// awake returns its link, or nil. It wakes nothing.
func (s *Sandbox) awake() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

func (s *Sandbox) currentRoute() routes.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.route
}

func (s *Sandbox) runs() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

// entry is nil until the sandbox has started.
func (s *Sandbox) entry() *sandboxes.Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

func (s *Sandbox) start() error {
	if s.after != nil {
		<-s.after
	}
	conn, err := s.withRoom(s.claim)
	if err != nil {
		return s.failToStart(err)
	}
	var session []byte
	if s.owner != nil {
		session = []byte(s.owner.Name)
	}
	route := s.currentRoute()
	record := s.tenant.config.Records.Open(sandboxes.Record{
		SessionHash: session, ID: conn.ID(), TenantID: s.tenant.id, ServerID: s.scope.ServerID, Server: s.server, Version: s.runs(),
		Driver: route.Driver, Warm: conn.Warm(), KeyID: s.keyID, KeyName: s.keyName, Shared: s.shared(),
	}, s.control())
	l := s.attach(conn, record, nil, false)
	ctx, cancel := context.WithTimeout(s.life, route.CallTimeout)
	defer cancel()
	revision, refusal := s.speaks.Open(ctx, l, s.relay.watch)
	if refusal != nil {
		return s.failToStart(fault.New(fault.Unavailable, "server_failed", "Server %q failed at its handshake. %.500s", s.server, conn.Mask(refusal.ErrorText())))
	}
	if revision != "" {
		if s.greeted(l, revision); !s.single {
			go s.resubscribe() // For the sessions of the sandbox that it replaces.
		}
	}
	return nil
}

// greeted notes that the server is ready for any request.
func (s *Sandbox) greeted(l *link, revision string) {
	l.record.Handshake(s.speaks.ClientName(), revision)
	s.beginCheckpoints(l, l.record.Checkpoint)
}

func (s *Sandbox) failToStart(err error) error {
	if fault.From(err).Cause != nil && s.life.Err() == nil {
		s.tenant.config.Log.Error("A sandbox did not start", "tenant", s.tenant.id, "server", s.server, "error", err)
	}
	s.fail(err)
	return err
}

func (s *Sandbox) control() sandboxes.Control {
	return sandboxes.Control{Stop: s.end, Stderr: func() string {
		if l := s.awake(); l != nil {
			return l.conn.Stderr()
		}
		return ""
	}}
}

// end fails the requests in flight and frees what the sandbox holds, awake or asleep.
// The first reason counts.
func (s *Sandbox) end(reason string) { s.endWith(jsonrpc.Unavailable(reason)) }

func (s *Sandbox) fail(err error) { s.endWith(jsonrpc.FromError(err)) }

func (s *Sandbox) endWith(failure *jsonrpc.Message) {
	reason := failure.ErrorText()
	s.mu.Lock()
	if s.reason != "" {
		s.mu.Unlock()
		return
	}
	s.reason = reason
	change := s.change
	if s.idle.timer != nil {
		s.idle.timer.Stop()
	}
	s.mu.Unlock()
	s.die()
	// A client that hears of the end must find its session gone.
	bound := s.owner != nil && s.owner.Bound() && !s.single
	if bound {
		s.owner.Retire()
	}
	for _, j := range s.relay.jobs.all() {
		j.settle(failure)
	}
	if bound {
		s.owner.session.End(reason)
	}
	go s.free(change, reason)
}

func (s *Sandbox) free(underWay *change, reason string) {
	defer close(s.gone)
	defer s.tenant.forget(s)
	if underWay != nil {
		<-underWay.done
	}
	s.mu.Lock()
	record, l, asleep := s.record, s.link, s.asleep
	s.mu.Unlock()
	if l != nil {
		ctx, cancel := context.WithTimeout(context.Background(), logPatience)
		l.conn.EndLog(ctx)
		cancel()
	}
	if record != nil {
		record.End(reason)
	}
	if l != nil {
		l.close()
		l.conn.Destroy()
	}
	if asleep != nil {
		s.tenant.discard(asleep.state)
	}
}
