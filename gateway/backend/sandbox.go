package backend

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/lifecycle"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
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
	// user is the one person or subject whom it serves, and whose credentials it gets. person is that person's address.
	user   tenants.User
	person string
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

// Sandbox is one copy of a server, from its start to its end and across its sleeps.
type Sandbox struct {
	assignment
	tenant   *Tenant
	relay    *relay
	saved    resumes
	starting startClock
	life     *lifecycle.Life[*link]
	// ctx ends when it does.
	ctx context.Context
	// untouched says that clients have sent it nothing but a handshake, a log level, pings and requests for lists.
	untouched atomic.Bool

	mu sync.Mutex
	// route is the newest seen, so that an edit of the timeouts applies.
	route routes.Route
	// connected has the names that any of those had in Connected.
	connected []string
	// version is the one that it runs, and until it has started the one that it should.
	version int
	// blocked says that the operator is known to have blocked that version, and unblockedAt when that ended.
	blocked     bool
	unblockedAt time.Time
	// exposed has the digests of the secrets that it was given, by name.
	exposed map[string][sha256.Size]byte
	// record is nil until it has started.
	record *sandboxes.Entry
	// asleep is nil unless it sleeps. sleepsNotBefore is the earliest that it tries to again.
	asleep          *asleep
	sleepsNotBefore time.Time
}

type status = lifecycle.Status[*link]

// newSandbox needs t.mu held.
func (t *Tenant) newSandbox(a assignment, route routes.Route, version int, known memory, idleSince time.Time) *Sandbox {
	s := &Sandbox{assignment: a, tenant: t, version: version}
	s.setRoute(route)
	s.life = lifecycle.New(lifecycle.Steps[*link]{
		BringUp: s.bringUp, Refuse: s.refuse, Due: s.deadlines, Ending: s.failRequests, Free: s.free,
		Sleep: func(idleSince time.Time) { s.sleepIfIdle(idleSince) },
	}, idleSince)
	s.ctx = s.life.Context()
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
	acquired := s.life.Acquire()
	if acquired && route.ServerID != "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.setRoute(route)
	}
	return acquired
}

// release undoes acquire. used says whether its idle time starts again.
func (s *Sandbox) release(used bool) {
	if s.life.Release(used) == 0 && s.single {
		s.end("Its call ended.")
	}
}

// ready returns the link of an acquired sandbox, which it starts or wakes if need be.
func (s *Sandbox) ready(ctx context.Context) (*link, error) {
	l, err := s.life.Ready(ctx)
	if err != nil && errors.Is(err, context.Cause(ctx)) {
		return nil, errGaveUp
	}
	return l, err
}

func (s *Sandbox) refuse(now status) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch blocked := s.route.Blocks.Of(s.version); {
	case blocked != nil:
		return blocked
	case now.Ended != nil:
		return fault.New(fault.Unavailable, "server_failed", "%s", failureOf(now.Ended).ErrorText())
	case now.Change == nil && !now.Awake() && s.tenant.open.Err() != nil:
		return fault.New(fault.Unavailable, "server_failed", ReasonShutdown)
	}
	return nil
}

func (s *Sandbox) bringUp() error {
	if asleep := s.sleeping(); asleep != nil {
		return s.wake(asleep)
	}
	return s.start()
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
func (s *Sandbox) awake() *link { return s.life.Status().Conn }

// sleeping is nil unless it is asleep.
func (s *Sandbox) sleeping() *asleep {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.asleep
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
	s.starting.begin()
	conn, err := s.withRoom(s.claim)
	if err != nil {
		return s.failToStart(err)
	}
	var session []byte
	if s.owner != nil {
		session = []byte(s.owner.Name)
	}
	// Only now, so that a client which is told to try again still has its session.
	if s.speaks.Belated {
		s.owner.bound.Store(true)
		s.owner.session.Save()
	}
	route := s.currentRoute()
	record := s.tenant.config.Records.Open(sandboxes.Record{
		SessionHash: session, ID: conn.ID(), TenantID: s.tenant.id, ServerID: s.scope.ServerID, Server: s.server, Version: s.runs(),
		Driver: cmp.Or(conn.Driver(), route.Driver), Warm: conn.Warm(), KeyID: s.keyID, KeyName: s.keyName, PersonID: s.user.PersonID, Subject: s.user.Subject, Person: s.person, Shared: s.shared(),
	}, s.control())
	l := s.attach(conn, record, nil, false)
	ctx, cancel := context.WithTimeout(s.ctx, route.StartTimeout+route.CallTimeout)
	defer cancel()
	revision, hello, refusal := s.speaks.Open(ctx, l, s.relay.watch)
	if refusal != nil {
		return s.failToStart(fault.New(fault.Unavailable, "server_failed", "Server %q failed at its handshake. %.500s%s", s.server, conn.Mask(refusal.ErrorText()), map[bool]string{true: s.starting.advice()}[ctx.Err() != nil]))
	}
	if s.speaks.Belated {
		shownHello(route, l, hello)
		s.teach(bridge.Client{}, mcp.Initialize, func(f *forecast) answer { return f.helloAnswer(hello) })
	}
	if revision != "" {
		if s.greeted(l, revision); !s.single && !s.speaks.Verbatim {
			go s.resubscribe() // For the sessions of the sandbox that it replaces.
		}
	}
	return nil
}

// greeted notes that the server is ready for any request.
func (s *Sandbox) greeted(l *link, revision string) {
	l.record.Handshake(s.speaks.ClientName(), revision)
	s.beginResumes(l, l.record.SetResume)
}

func (s *Sandbox) failToStart(err error) error {
	if fault.From(err).Cause != nil && s.ctx.Err() == nil {
		s.tenant.config.Log.Error("A sandbox did not start", "tenant", s.tenant.id, "server", s.server, "error", err)
	}
	s.fail(err)
	return err
}

func (s *Sandbox) control() sandboxes.Control {
	return sandboxes.Control{Stop: s.end, Stderr: func() string {
		l, vault := s.awake(), s.tenant.config.Vault
		if l == nil {
			return ""
		}
		// A server may log the arguments that it was sent, and admins read the log.
		log := l.conn.Log()
		for _, secrets := range append(vault.OwnMaskers(s.tenant.id, s.user), vault.Masker(s.tenant.id)) {
			log = secrets.String(log)
		}
		return log
	}}
}

// end fails the requests in flight and frees what the sandbox holds, awake or asleep.
// The first reason counts.
func (s *Sandbox) end(reason string) { s.life.End(lifecycle.Reason(reason)) }

func (s *Sandbox) fail(err error) { s.life.End(err) }

// failureOf is the reply to the requests that a sandbox's end cuts short.
func failureOf(why error) *jsonrpc.Message {
	if reason, ok := errors.AsType[lifecycle.Reason](why); ok {
		return jsonrpc.Unavailable(string(reason))
	}
	return jsonrpc.FromError(why)
}

func (s *Sandbox) failRequests(why error) {
	failure := failureOf(why)
	// A client that hears of the end must find its session gone.
	bound := s.owner != nil && s.owner.Bound() && !s.single
	if bound {
		s.owner.Retire()
	}
	for _, j := range s.relay.jobs.all() {
		j.settle(failure)
	}
	if bound {
		s.owner.session.End(failure.ErrorText())
	}
}

func (s *Sandbox) free(why error) {
	defer s.tenant.forget(s)
	record, l, asleep := s.entry(), s.awake(), s.sleeping()
	if l != nil {
		ctx, cancel := context.WithTimeout(context.Background(), logPatience)
		l.conn.EndLog(ctx)
		cancel()
	}
	if record != nil {
		record.End(failureOf(why).ErrorText())
	}
	if l != nil {
		l.close()
		l.conn.Destroy()
	}
	if asleep != nil {
		s.tenant.discard(asleep.state)
	}
}
