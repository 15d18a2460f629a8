package session

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/gateway/backend"
	"bulkhead/gateway/enforce"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
)

const (
	// saveUseEvery is how stale a session's stored time of last use may be.
	saveUseEvery = time.Minute
	// idleWithoutServers is how long a session of a tenant with no servers lasts.
	idleWithoutServers = time.Hour
	// maxStateBytes bounds the greetings and subscriptions of a tenant's sessions together.
	maxStateBytes = 64 << 20
)

// Transport is how a session's client speaks. Its values are stored.
type Transport string

// The transports.
const (
	Streamable Transport = "streamable"
	// SSE is HTTP+SSE, whose session ends with its stream.
	SSE Transport = "sse"
	// Standalone requests name no session. Its stand-in is all those that share a key or a token, and a
	// label or else a client's name, whichever URL they are sent to.
	Standalone Transport = "stateless"
)

// transports has all that differs between their sessions.
var transports = map[Transport]struct {
	era bridge.Era
	// maxCalls bounds the requests in flight.
	maxCalls int
	// stored says that a session outlasts a restart, resumable that its own stream outlasts a
	// connection, and byLabel that its client comes back under the same name after its end.
	stored, resumable, byLabel bool
}{
	Streamable: {era: bridge.Handshake, maxCalls: 256, stored: true, resumable: true},
	SSE:        {era: bridge.Handshake, maxCalls: 256},
	Standalone: {era: bridge.Stateless, maxCalls: 1024, stored: true, byLabel: true},
}

// Session is a client as the gateway knows it. It is safe for concurrent use.
type Session struct {
	table     *Table
	transport Transport
	// toolset names the one at whose URL it was opened, if any.
	toolset string
	// These are its parts in enforce and in backend.
	history *enforce.History
	client  *backend.Client
	out     *outbox
	// holds counts those who keep it from being shelved.
	holds atomic.Int32

	mu sync.Mutex
	// reason is set once it has ended.
	reason string
	peer   bridge.Client
	// clientName is as in stored.
	clientName    *string
	subscriptions []subscription
	// charged is its part of the table's stateBytes.
	charged int
	clock   clock
	// heldAt is when it was last held or recalled, and shelving says that it is saved as shelved.
	heldAt   time.Time
	shelving bool
	// calls are the requests that have no reply yet, oldest first.
	calls []*call
}

// clock times a session's expiry.
type clock struct {
	// saved is the time of use that was last stored.
	used, saved time.Time
	limit       time.Duration
	timer       *time.Timer
}

func (t *Table) newSession(name, keyID string, user tenants.User, state stored) *Session {
	traits := transports[state.Transport]
	s := &Session{
		table: t, transport: state.Transport, toolset: state.Toolset, out: newOutbox(t.config.MaxMessageBytes, &t.keptBytes, traits.resumable),
		peer: bridge.Client{Era: traits.era, Revision: state.Revision, Level: state.Level, Deferred: state.Deferred}, subscriptions: state.Subscriptions, clientName: state.Client, clock: clock{used: time.Now()},
	}
	s.history = t.enforce.NewHistory(cmp.Or(state.Conversation, name), keyID, state.ReadPrivateAt, s.Save)
	s.client = t.backend.NewClient(backend.Identity{
		Name: name, KeyID: keyID, TokenID: state.TokenID, User: user, Conversation: state.Conversation,
		ServerID: state.ServerID, Era: traits.era, Mixed: traits.byLabel && !state.Labelled,
	}, state.Bound, state.Foretold, s)
	return s
}

// holder is the key or the token that is needed to use the session.
func (s *Session) holder() string { return cmp.Or(s.client.TokenID, s.client.KeyID) }

// Peer implements backend.Session.
func (s *Session) Peer() bridge.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peer
}

// MayUse implements backend.Session.
func (s *Session) MayUse(server string) bool {
	s.table.mu.Lock()
	grant := s.table.grants[s.holder()]
	s.table.mu.Unlock()
	if s.toolset != "" {
		if set, _ := s.table.config.Toolsets.Toolset(s.table.tenantID, s.toolset); !set.Reaches(server) {
			return false
		}
	}
	return grant == nil || grant.Latest().MayUse(server)
}

// Deliver implements backend.Session.
func (s *Session) Deliver(server string, m *jsonrpc.Message) bool {
	if s.client.ServerID == "" {
		m = qualified(server, m)
	}
	return s.out.offer(nil, m)
}

// WaitForRoom implements backend.Session.
func (s *Session) WaitForRoom(giveUp <-chan struct{}) { s.out.waitForRoom(giveUp) }

func (s *Session) inFlight() []*call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// charge needs s.mu held. It counts the greeting and the subscriptions against the
// tenant, and returns a refusal if they have grown and no longer fit.
func (s *Session) charge() (refusal *jsonrpc.Message) {
	size := len(s.peer.Greeting)
	for _, sub := range s.subscriptions {
		size += len(sub.URI)
	}
	if s.reason != "" {
		size = 0
	}
	growth := size - s.charged
	if s.charged = size; s.table.stateBytes.Add(int64(growth)) > maxStateBytes && growth > 0 {
		return jsonrpc.Errorf(jsonrpc.CodeConnection, "This tenant's sessions hold %d MiB of handshakes and subscriptions, which is its limit.", maxStateBytes>>20)
	}
	return nil
}

// touch needs s.mu held.
func (s *Session) touch() {
	if s.clock.used = time.Now(); s.clock.used.Sub(s.clock.saved) > saveUseEvery {
		s.save()
	}
}

func (s *Session) reroute(routes map[string]routes.Route) {
	if _, exists := routes[s.client.ServerID]; s.client.ServerID != "" && !exists {
		s.End(backend.ReasonDeleted)
	} else {
		s.retime(routes)
	}
}

// idleLimit is how long a session of a server may go unused. One of all servers lasts as long as the
// most patient of them allows.
func idleLimit(serverID string, routes map[string]routes.Route) time.Duration {
	limit := routes[serverID].IdleTimeout
	if serverID == "" {
		for _, route := range routes {
			limit = max(limit, route.IdleTimeout)
		}
	}
	return cmp.Or(limit, idleWithoutServers)
}

// retime sets the session's expiry.
func (s *Session) retime(routes map[string]routes.Route) {
	limit := idleLimit(s.client.ServerID, routes)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch left := limit - time.Since(s.clock.used); {
	case s.reason != "" || limit == s.clock.limit:
	case s.clock.timer == nil:
		s.clock.timer = time.AfterFunc(left, s.expire)
	default:
		s.clock.timer.Reset(left)
	}
	s.clock.limit = limit
}

func (s *Session) expire() {
	s.mu.Lock()
	limit := s.clock.limit
	left := limit - time.Since(s.clock.used)
	// A stream that only listens is not use.
	if slices.ContainsFunc(s.calls, func(c *call) bool { return c.m.Method != mcp.Listen }) {
		left = limit
	}
	if left > 0 && s.reason == "" {
		s.clock.timer.Reset(left)
	}
	s.mu.Unlock()
	if left <= 0 {
		s.End(fmt.Sprintf("The session was idle for %v.", limit))
	}
}

// hangUp fails the calls in flight and closes the streams. It reports whether it
// was the first to.
func (s *Session) hangUp(reason string) bool {
	s.mu.Lock()
	if s.reason != "" {
		s.mu.Unlock()
		return false
	}
	s.reason = reason
	if s.charge(); s.clock.timer != nil {
		s.clock.timer.Stop()
	}
	s.mu.Unlock()
	s.out.close()
	for _, c := range s.inFlight() {
		c.request.Conclude(jsonrpc.Unavailable(reason))
	}
	s.client.HangUp()
	s.out.endListener()
	return true
}

// End is for good: the session is forgotten, and its own sandboxes end too.
func (s *Session) End(reason string) {
	if s.table.remove(s); !s.hangUp(reason) {
		return
	}
	traits := transports[s.transport]
	if traits.stored {
		s.table.config.Records.DropSession(s.table.tenantID, s.client.Name)
	}
	s.history.End(traits.byLabel, s.client.Conversation != "")
	s.client.EndSandboxes(reason)
}
