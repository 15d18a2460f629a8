// Package session is the second of a call's four packages. It keeps each client's session: its
// handshake, its calls in flight, its subscriptions and its streams. It finds the server of a
// request that was sent to the tenant's URL, and answers what is about the session itself.
//
// It promises that a session answers only to the key that opened it, that every request goes
// to enforce and gets one reply, and that what waits for a slow client is bounded. A session
// has no goroutine, and one that is out of use is shelved, and costs only its rows.
//
// Locks are taken in the order Table, Session, outbox.
//
// A conversation is a caller's sessions that send the same Bulkhead-Session header. They share the sandboxes
// that each would otherwise have to itself.
package session

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/gateway/backend"
	"bulkhead/gateway/enforce"
	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/sandboxes"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

// Config is what a Table needs.
type Config struct {
	Routes   backend.Routes
	Toolsets *toolsets.Service
	Records  *sandboxes.Registry
	// ToolKey returns the key that signs a tenant's accepted tools.
	ToolKey func(ctx context.Context, tenantID string) (ed25519.PrivateKey, error)

	MaxMessageBytes, MaxPerKey, MaxPerTenant int
	ShelveAfter                              time.Duration
}

// Caller is an authenticated request's key, and where it was sent.
type Caller struct {
	Grant *tenants.Grant
	// Combined says that it was sent to the tenant's URL, or to that of Toolset. If not, Route is its server.
	Combined bool
	Route    routes.Route
	Toolset  *toolsets.Toolset
	// Site is the dashboard's origin, as this caller would reach it.
	Site string
}

func (c Caller) toolsetName() string {
	if c.Toolset == nil {
		return ""
	}
	return c.Toolset.Name
}

// Table is one tenant's sessions.
type Table struct {
	config   Config
	open     context.Context
	tenantID string
	enforce  *enforce.Tenant
	backend  *backend.Tenant
	// keptBytes counts the replies that are kept for a stream to be resumed, and
	// stateBytes what sessions have had remembered.
	keptBytes, stateBytes atomic.Int64
	shelf                 shelf

	mu       sync.Mutex
	sessions map[string]*Session // by name
	// byKey counts them by key ID, and byCaller by that and their subject. Both include the shelved.
	byKey    map[string]int
	byCaller map[caller]int
	// grants are the watched keys and tokens, by ID. One that has not been used since the
	// start is not among them.
	grants map[string]*tenants.Grant
}

// NewTable returns a Table that opens no session once open has ended.
func NewTable(open context.Context, config Config, tenantID string, rules *enforce.Tenant, servers *backend.Tenant) *Table {
	return &Table{
		config: config, open: open, tenantID: tenantID, enforce: rules, backend: servers,
		sessions: map[string]*Session{}, byKey: map[string]int{}, byCaller: map[caller]int{}, grants: map[string]*tenants.Grant{},
		shelf: shelf{turn: make(chan struct{}, 1), stale: map[string]bool{}, byKey: map[string]int{}},
	}
}

// TakeTurn is enforce.Tenant.TakeTurn.
func (t *Table) TakeTurn(size int) (done func()) { return t.enforce.TakeTurn(size) }

// Open starts a session that awaits its initialize, and returns its id. label may be empty.
func (t *Table) Open(from Caller, over Transport, label string) (s *Session, id string, err error) {
	id = rand.Text()
	s, err = t.join(from, nameOf(id), stored{Transport: over, ServerID: from.Route.ServerID, Toolset: from.toolsetName(), Conversation: conversationOf(from.Grant, label)})
	return s, id, err
}

// ErrNotFound is Find's error unless the database is away.
var ErrNotFound = fault.New(fault.NotFound, "session_not_found", "The session has ended, or was opened with another key. Start a new one with initialize.")

// Find returns a caller's own live session, which the caller must Release. Any other is simply not found,
// which also tells a client to start a new one.
func (t *Table) Find(ctx context.Context, from Caller, id string, over Transport) (*Session, error) {
	s, err := t.Hold(ctx, nameOf(id), from.Grant.Key.ID)
	if s == nil {
		return nil, cmp.Or(err, error(ErrNotFound))
	}
	if s.holder() != from.Grant.Holder() || s.client.ServerID != from.Route.ServerID || s.toolset != from.toolsetName() || s.transport != over {
		s.Release()
		return nil, ErrNotFound
	}
	return s, nil
}

func (t *Table) all() []*Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.sessions))
}

func (t *Table) join(from Caller, name string, state stored) (*Session, error) {
	state.TokenID = from.Grant.TokenID()
	fresh := t.newSession(name, from.Grant.Key.ID, from.Grant.User(), state)
	s, err := t.add(fresh)
	if s != fresh {
		return s, err
	}
	if state.ServerID != "" {
		s.retime(map[string]routes.Route{state.ServerID: from.Route})
	} else {
		s.retime(t.Routes())
	}
	// Their watchers may have looked just before the session was there.
	select {
	case <-from.Grant.Done():
		s.End(backend.ReasonRevoked)
	case <-from.Route.Deleted:
		s.End(backend.ReasonDeleted)
	default:
	}
	return s, nil
}

// Count returns the number of sessions, and of the calls that a server is working on.
func (t *Table) Count() (sessions, calls int) {
	t.mu.Lock()
	sessions = len(t.sessions) + t.shelf.count
	t.mu.Unlock()
	for _, s := range t.all() {
		for _, c := range s.inFlight() {
			if c.request.InFlight() {
				calls++
			}
		}
	}
	return sessions, calls
}

// Watch ends all that belongs to a key or a token when that is revoked.
func (t *Table) Watch(grant *tenants.Grant) {
	if grant.Token != nil {
		if t.Watch(grant.OfKey()); grant.TokenID() == "" {
			return
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.grants[grant.Holder()]; known != nil && known.Done() == grant.Done() {
		return
	}
	t.grants[grant.Holder()] = grant
	grant.OnDone(func() {
		if t.open.Err() == nil {
			t.EndKey(grant.Holder())
		}
	})
}

// Unwatched returns the IDs of the keys that have a session or a sandbox, and have not been
// used since the start.
func (t *Table) Unwatched() []string {
	ids := t.backend.Keys()
	t.mu.Lock()
	defer t.mu.Unlock()
	ids = slices.AppendSeq(ids, maps.Keys(t.byKey))
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return t.grants[id] != nil })
}

// EndKey ends the sessions and the sandboxes of a key or a token.
func (t *Table) EndKey(id string) {
	t.mu.Lock()
	delete(t.grants, id)
	t.mu.Unlock()
	err := t.endAll(t.open, sandboxes.HeldBy(id), func() {
		for _, s := range t.all() {
			if s.client.KeyID == id || s.client.TokenID == id {
				s.End(backend.ReasonRevoked)
			}
		}
		t.backend.EndKey(id)
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.shelf.unfinished = slices.Compact(slices.Sorted(slices.Values(append(t.shelf.unfinished, id))))
	} else if gone := t.shelf.byKey[id]; gone > 0 { // Their rows went with their tenant.
		t.shelf.add(id, -gone)
		delete(t.byKey, id)
		maps.DeleteFunc(t.byCaller, func(of caller, _ int) bool { return of.keyID == id })
	}
}

// EndUser ends the sessions and the sandboxes of a person or a subject, and returns once they are gone.
func (t *Table) EndUser(ctx context.Context, user tenants.User, reason string) error {
	return t.endAll(ctx, sandboxes.UsedBy(user.PersonID, user.Subject), func() {
		for _, s := range t.all() {
			if s.client.User == user {
				s.client.Retire() // So that it starts no other meanwhile.
				defer s.End(reason)
			}
		}
		t.backend.EndUser(user, reason)
	})
}

// Routes returns the tenant's servers by ID.
func (t *Table) Routes() map[string]routes.Route {
	byID := map[string]routes.Route{}
	for _, route := range t.config.Routes.Routes(t.tenantID) {
		byID[route.ServerID] = route
	}
	return byID
}

// Reroute applies to what is open the edits since the routes were as known, and tells the
// clients. It returns the routes as they are now.
func (t *Table) Reroute(known map[string]routes.Route) map[string]routes.Route {
	t.backend.Reroute(t.Routes)
	sessions := t.all()
	byID := t.Routes()
	for _, s := range sessions {
		s.reroute(byID)
	}
	announce := func(route routes.Route, toBound bool, lists ...mcp.List) {
		for _, s := range sessions {
			if toBound && s.client.ServerID == route.ServerID || s.client.Reaches(route.ServerID, route.Name) {
				for _, list := range lists {
					s.Announce(route.Name, jsonrpc.NewNotification(list.Changed(), jsonrpc.Empty))
				}
			}
		}
	}
	for id, route := range byID {
		if before, had := known[id]; before.Pins != route.Pins || before.Blocked != route.Blocked {
			announce(route, false, mcp.Tools, mcp.Prompts, mcp.Resources)
		} else if had && before.Reviews != route.Reviews {
			// Unlike a new version, a review changes what a session with its own sandbox is shown.
			announce(route, true, mcp.Tools, mcp.Prompts)
		}
	}
	for id, route := range known {
		if _, exists := byID[id]; !exists {
			announce(route, false, mcp.Tools, mcp.Prompts, mcp.Resources)
			t.enforce.ForgetServer(id)
		}
	}
	return byID
}
