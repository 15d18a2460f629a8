package backend

import (
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
	"bulkhead/mcp/bridge"
	"bulkhead/servers/routes"
)

// Target is the sandbox that a request for a server would reach. Finding it starts nothing.
type Target struct {
	Route routes.Route
	// Speaks is the sandbox's, or what a new one's would be.
	Speaks bridge.Server
	Awake  bool
	// Unconnected says that it is a remote server, which can't be asked anything until the caller has connected.
	Unconnected bool

	scope scope
	// single says that each request gets a sandbox of its own.
	single bool
	// sandbox is nil if there is none yet.
	sandbox *Sandbox
}

// Target applies a server's isolation.
func (r *Request) Target(route routes.Route) Target {
	c, t := r.client, r.client.tenant
	scope, serves := c.scopeOn(route)
	to := Target{Route: route, scope: scope}
	if to.single = serves == bridge.OneRequest; route.Remote {
		_, to.Unconnected = t.config.Vault.Lacking(t.id, c.User, route.Required)
	}
	if !to.single {
		t.mu.Lock()
		if s := t.scopes[to.scope]; s != nil && s.serves(route) {
			_, to.Awake = t.awake[s]
			to.sandbox, to.Speaks = s, s.speaks
		}
		t.mu.Unlock()
	}
	if method := r.Method; to.sandbox == nil {
		if to.Unconnected {
			method = "" // The pins answer its handshake, so that it can be told to connect.
		}
		to.Speaks = bridge.Meet(r.Peer, method, route.Pins.Speaks, serves)
	}
	return to
}

// Started reports whether the target has a sandbox, be it asleep or on its way up.
func (to Target) Started() bool { return to.sandbox != nil }

// serves reports whether a sandbox takes more requests. One that would otherwise
// live for ever gives way to a new version when it has none in flight.
func (s *Sandbox) serves(route routes.Route) bool {
	now := s.life.Status()
	return now.Ended == nil && (s.runs() >= route.Version || !s.shared() || now.Users > 0)
}

// Unavailable returns why the target can't take the request, or nil.
func (r *Request) Unavailable(to Target) (err error) {
	if to.sandbox == nil {
		_, err = r.client.tenant.config.Routes.Serving(to.Route)
	} else if r.Method != mcp.Ping {
		err = to.Route.Blocks.Of(to.sandbox.runs())
	}
	return err
}

// pinnedHello is how the serving version describes itself in the target's era, or nil.
func (to Target) pinnedHello() rawjson.Value {
	if offer := to.Route.Pins.Offer(to.Speaks.Era); offer != nil {
		return rawjson.Value(offer.Hello)
	}
	return nil
}

// Hello is that description, without instructions that are withheld.
func (to Target) Hello() rawjson.Object {
	return rawjson.Parse(shownHello(to.Route, nil, to.pinnedHello()))
}

// Capabilities are those in it.
func (to Target) Capabilities() rawjson.Value { return rawjson.Get(to.pinnedHello(), "capabilities") }

// Info is what the server calls itself.
func (to Target) Info() rawjson.Value {
	if info := bridge.InfoOf(to.pinnedHello()); info != nil {
		return info
	}
	return rawjson.Value(`{"name":` + string(rawjson.Quote(to.Route.Name)) + `,"version":"unknown"}`)
}

// acquire returns the target's sandbox, which it makes if need be. That neither sleeps nor
// expires until it is released.
func (r *Request) acquire(to Target) (*Sandbox, error) {
	c, t := r.client, r.client.tenant
	defer r.Release()
	if to.Unconnected {
		return nil, fault.New(fault.Forbidden, "not_connected", "Server %q can't be reached without a credential.", to.Route.Name)
	}
	known := to.sandbox
	if to.single {
		r.update(func() { known = r.reserved })
	}
	if known != nil && known.acquire(to.Route) {
		return known, nil
	}
	t.mu.Lock()
	var previous *Sandbox
	if !to.single {
		previous = t.scopes[to.scope]
	}
	if previous != nil && previous.serves(to.Route) && previous.acquire(to.Route) {
		t.mu.Unlock()
		return previous, nil
	}
	if c.Gone() || c.Bound() || t.open.Err() != nil {
		t.mu.Unlock()
		return nil, fault.New(fault.Unavailable, "session_ended", "The session has ended.")
	}
	a := assignment{scope: to.scope, server: to.Route.Name, keyID: c.KeyID, keyName: r.KeyName, single: to.single, speaks: to.Speaks}
	if to.single || to.scope.Session != "" {
		a.owner = c
	}
	if to.single || !to.scope.isTenants() {
		a.user, a.person = c.User, r.Person
	}
	if previous != nil {
		a.after = previous.life.Gone()
	}
	s := t.newSandbox(a, to.Route, to.Route.Version, memory{}, time.Now())
	s.life.Acquire()
	s.untouched.Store(true)
	binds := to.scope.Session != "" && c.ServerID != "" && !to.Speaks.Belated
	if binds {
		c.bound.Store(true)
	}
	t.mu.Unlock()
	if previous != nil {
		previous.end("A newer version of the server replaced it.")
	} else if to.scope.isUnbounded() {
		t.keepWithinLimit()
	}
	if binds {
		c.session.Save()
	}
	return s, nil
}

// Release lets a sandbox that CheckPin woke go back to sleep, for a request that has to wait.
func (r *Request) Release() {
	r.mu.Lock()
	s := r.reserved
	r.reserved, r.spent = nil, 0
	r.mu.Unlock()
	if s != nil {
		s.release(true)
	}
}
