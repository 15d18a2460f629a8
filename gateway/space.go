package gateway

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/policy/marks"
	"bulkhead/tenants"
)

const (
	reasonRevoked = "The key or token that opened the session was revoked or has expired."
	reasonDeleted = "The server was deleted."
)

// space is one tenant's part of the gateway. Tenants share no lock on the path of
// a call, and whatever walks over sessions walks over one tenant's.
type space struct {
	gateway  *Gateway
	config   *Config
	tenantID string
	// bodyBytes counts the requests in memory, keptBytes the replies that are kept
	// for a stream to be resumed, and stateBytes what sessions have had remembered.
	bodyBytes, keptBytes, stateBytes atomic.Int64
	// mirrored caches, by server ID, the arguments that its tools want in headers.
	mirrored sync.Map
	// marks are by key ID and by session name.
	marks *marks.Book
	// pace bounds what its servers say unasked.
	pace *rate.Limiter
	// turn is held while a large message is parsed or checked.
	turn sync.Mutex

	mu       sync.Mutex
	sessions map[string]*session // by name
	// keySessions counts them by key ID.
	keySessions tally
	// processes holds each process until its sandbox is gone, and scopes those
	// that can be found again.
	processes map[*process]struct{}
	scopes    map[scope]*process
	// awake holds the processes that run or are about to.
	awake map[*process]struct{}
	// fullAt is how many were awake when the host last had no room, which is
	// believed until fullUntil.
	fullAt    int
	fullUntil time.Time
	// grants are the watched keys and tokens, by ID. One that has not been used since the
	// start is not among them.
	grants map[string]*tenants.Grant
}

func (g *Gateway) newSpace(tenantID string) *space {
	sp := &space{
		gateway: g, config: &g.config, tenantID: tenantID, sessions: map[string]*session{}, keySessions: tally{}, pace: newPace(), marks: g.config.Marks.Of(tenantID),
		processes: map[*process]struct{}{}, scopes: map[scope]*process{}, awake: map[*process]struct{}{}, grants: map[string]*tenants.Grant{},
	}
	changed := g.config.Catalog.Changed(tenantID)
	go sp.watchCatalog(changed, sp.routes())
	return sp
}

func (sp *space) session(name string) *session {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return sp.sessions[name]
}

func (sp *space) everything() ([]*session, []*process) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return slices.Collect(maps.Values(sp.sessions)), slices.Collect(maps.Keys(sp.processes))
}

// add admits a session, or returns the one that has its name. At a limit, the
// session that has been out of use the longest makes room.
func (sp *space) add(s *session) (*session, error) {
	for {
		sp.mu.Lock()
		if existing := sp.sessions[s.name]; existing != nil || sp.gateway.open.Err() != nil {
			if sp.mu.Unlock(); existing == nil {
				return nil, errShutdown
			}
			return existing, nil
		}
		who, limit, ofKey := "tenant", sp.config.MaxSessionsPerTenant, ""
		if sp.keySessions[s.keyID] >= sp.config.MaxSessionsPerKey {
			who, limit, ofKey = "key", sp.config.MaxSessionsPerKey, s.keyID
		} else if len(sp.sessions) < limit {
			sp.sessions[s.name] = s
			sp.keySessions.add(s.keyID, 1)
			sp.mu.Unlock()
			return s, nil
		}
		victim := sp.longestUnused(ofKey)
		sp.mu.Unlock()
		if victim == nil {
			err := fault.New(fault.Throttled, "too_many_sessions", "This %s has %d sessions in use, which is its limit. Close one with DELETE, or wait for one to fall asleep.", who, limit)
			err.RetryAfter = 30 * time.Second
			return nil, err
		}
		victim.end("The session made room for a newer one, at the " + who + "'s limit.")
		sp.remove(victim)
	}
}

// longestUnused needs sp.mu held. It passes over a session that has a call, a
// stream or a running sandbox.
func (sp *space) longestUnused(keyID string) (oldest *session) {
	var oldestAt time.Time
	for _, s := range sp.sessions {
		if keyID != "" && s.keyID != keyID || slices.ContainsFunc(s.own, func(p *process) bool { _, awake := sp.awake[p]; return awake }) {
			continue
		}
		s.mu.Lock()
		unused, at := len(s.calls) == 0 && s.listener.ready == nil, s.lastUsed
		s.mu.Unlock()
		if unused && (oldest == nil || at.Before(oldestAt)) {
			oldest, oldestAt = s, at
		}
	}
	return oldest
}

// remove forgets a session, and returns the processes that were its own.
func (sp *space) remove(s *session) []*process {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.sessions[s.name] == s {
		delete(sp.sessions, s.name)
		sp.keySessions.add(s.keyID, -1)
	}
	return slices.Clone(s.own)
}

// audience returns the sessions that a process serves, or would if they called.
func (sp *space) audience(p *process) (sessions []*session) {
	if p.owner != nil {
		return []*session{p.owner}
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, s := range sp.sessions {
		if (p.scope.KeyID == "" || s.keyID == p.scope.KeyID) && sp.reaches(s, p.scope.ServerID, p.server) {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// reaches needs sp.mu held. It reports whether a session takes what a server's
// shared process or newest version says.
func (sp *space) reaches(s *session, serverID, server string) bool {
	grant := sp.grants[s.holder()]
	return !s.bound.Load() && (s.serverID == "" || s.serverID == serverID) && (grant == nil || grant.MayUse(server))
}

func (sp *space) watchKey(grant *tenants.Grant) {
	if grant.Parent != nil {
		if sp.watchKey(grant.Parent); grant.TokenID() == "" {
			return
		}
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.grants[grant.Holder()] == grant {
		return
	}
	sp.grants[grant.Holder()] = grant
	go func() {
		select {
		case <-grant.Done():
			sp.endKey(grant.Holder())
		case <-sp.gateway.open.Done():
		}
	}()
}

// endKey ends all that belongs to a key or to a token. The tenant's shared process doesn't.
func (sp *space) endKey(keyID string) {
	sp.mu.Lock()
	delete(sp.grants, keyID)
	sp.mu.Unlock()
	sessions, processes := sp.everything()
	for _, s := range sessions {
		if s.keyID == keyID || s.tokenID == keyID {
			s.end(reasonRevoked)
		}
	}
	for _, p := range processes {
		if p.scope.KeyID == keyID {
			p.end(reasonRevoked)
		}
	}
}

// routes returns the tenant's servers by ID.
func (sp *space) routes() map[string]catalog.Route {
	routes := map[string]catalog.Route{}
	for _, route := range sp.config.Catalog.Routes(sp.tenantID) {
		routes[route.ServerID] = route
	}
	return routes
}

// watchCatalog applies edits to what is already open.
func (sp *space) watchCatalog(changed <-chan struct{}, known map[string]catalog.Route) {
	for {
		select {
		case <-changed:
		case <-sp.gateway.open.Done():
			return
		}
		changed = sp.config.Catalog.Changed(sp.tenantID)
		sessions, processes := sp.everything()
		routes := sp.routes()
		for _, p := range processes {
			if route, exists := routes[p.scope.ServerID]; exists {
				p.retime(route)
			} else {
				p.end(reasonDeleted)
			}
		}
		for _, s := range sessions {
			if _, exists := routes[s.serverID]; s.serverID != "" && !exists {
				s.end(reasonDeleted)
			} else {
				s.retime(routes)
			}
		}
		for id, route := range routes {
			if known[id].Pins != route.Pins || known[id].Blocked != route.Blocked {
				sp.announce(sessions, route)
			} else if before, had := known[id]; had && before.Reviews != route.Reviews {
				sp.announceReview(sessions, route)
			}
			delete(known, id)
		}
		for id, deleted := range known {
			sp.announce(sessions, deleted)
			sp.mirrored.Delete(id)
		}
		known = routes
	}
}

// announce tells clients that a server came, went or has a new version.
func (sp *space) announce(sessions []*session, route catalog.Route) {
	for _, s := range sessions {
		sp.mu.Lock()
		reached := sp.reaches(s, route.ServerID, route.Name)
		sp.mu.Unlock()
		for _, list := range []mcp.List{mcp.Tools, mcp.Prompts, mcp.Resources} {
			if reached {
				s.notify(route.Name, notice(list.Changed(), emptyObject))
			}
		}
	}
}
