package gateway

import (
	"cmp"
	"slices"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
)

const reasonReplaced = "A newer version of the server replaced it."

// scope is who a process is for. With only a server, it is for the tenant.
type scope struct {
	ServerID string `json:"server_id"`
	KeyID    string `json:"key_id,omitempty"`
	Session  string `json:"session,omitempty"`
}

// target is the process that a request for a server would reach. Finding it
// starts nothing.
type target struct {
	route catalog.Route
	scope scope
	// single says that each request gets a process of its own.
	single bool
	// process is nil if there is none yet.
	process *process
	awake   bool
	// These are the process's, or what a new one's would be.
	stateless, verbatim bool
}

// target applies a server's isolation.
func (c *call) target(route catalog.Route) target {
	s, sp := c.session, c.space
	to := target{route: route, scope: scope{ServerID: route.ServerID}}
	switch {
	case route.Isolation == catalog.IsolationSession || s.bound.Load():
		to.scope.Session = s.name
	case route.Isolation == catalog.IsolationKey:
		to.scope.KeyID = s.keyID
	case route.Isolation != catalog.IsolationTenant:
		to.single = true
	}
	if !to.single {
		sp.mu.Lock()
		if p := sp.scopes[to.scope]; p != nil && p.serves(route) {
			_, to.awake = sp.awake[p]
			to.process, to.stateless, to.verbatim = p, p.stateless, p.verbatim
		}
		sp.mu.Unlock()
	}
	if to.process == nil {
		// A server that speaks both eras speaks that of its first client.
		if pins := route.Pins; pins != nil {
			to.stateless = pins.Handshake == nil || pins.Stateless != nil && s.stateless()
		}
		to.verbatim = c.m.method == methodInitialize && to.scope.Session != "" && !to.stateless
	}
	return to
}

// serves reports whether a process takes more requests. One that would otherwise
// live for ever gives way to a new version when it has none in flight.
func (p *process) serves(route catalog.Route) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reason == "" && (p.version >= route.Version || !p.shared() || p.holds > 0)
}

// shared reports whether it serves more than one conversation.
func (p *process) shared() bool {
	return !p.single && (p.owner == nil || p.owner.stateless() && !p.owner.labelled)
}

// offer is what the serving version presents in the target's era, or nil.
func (to target) offer() *catalog.Offer {
	switch pins := to.route.Pins; {
	case pins == nil:
		return nil
	case to.stateless:
		return cmp.Or(pins.Stateless, pins.Handshake)
	default:
		return cmp.Or(pins.Handshake, pins.Stateless)
	}
}

func (to target) hello() rawjson.Value {
	if offer := to.offer(); offer != nil {
		return rawjson.Value(offer.Hello)
	}
	return nil
}

// info is what the server calls itself.
func (to target) info() rawjson.Value {
	hello := rawjson.Parse(to.hello())
	for _, info := range []rawjson.Value{hello.Get("serverInfo"), hello.Get("_meta", revisions.MetaServer)} {
		if info.Kind() == '{' {
			return info
		}
	}
	return rawjson.Value(`{"name":` + string(rawjson.Quote(to.route.Name)) + `,"version":"unknown"}`)
}

// hold returns the target's process, which it makes if need be. The process
// neither sleeps nor expires until it is released.
func (c *call) hold(to target) (*process, error) {
	s, sp := c.session, c.space
	if p := to.process; p != nil && p.hold(to.route) {
		return p, nil
	}
	greeting := c.greeting(to)
	sp.mu.Lock()
	var previous *process
	if !to.single {
		previous = sp.scopes[to.scope]
	}
	if previous != nil && previous.serves(to.route) && previous.hold(to.route) {
		sp.mu.Unlock()
		return previous, nil
	}
	if sp.sessions[s.name] != s || s.bound.Load() || sp.gateway.open.Err() != nil {
		sp.mu.Unlock()
		return nil, fault.New(fault.Unavailable, "session_ended", "The session has ended.")
	}
	p := sp.newProcess(to.scope, to.route.Name, c.grant.Key.ID)
	p.route, p.version, p.stateless, p.verbatim, p.single = to.route, to.route.Version, to.stateless, to.verbatim, to.single
	p.greeting, p.keyName, p.holds = greeting, c.grant.Key.Name, 1
	if to.single || to.scope.Session != "" {
		p.owner, s.own = s, append(s.own, p)
	}
	if !to.single {
		sp.scopes[to.scope] = p
	}
	if previous != nil {
		p.after = previous.gone
	}
	binds := to.scope.Session != "" && s.serverID != ""
	if binds {
		s.bound.Store(true)
	}
	sp.mu.Unlock()
	if previous != nil {
		previous.end(reasonReplaced)
	}
	if binds {
		s.mu.Lock()
		s.save()
		s.mu.Unlock()
	}
	return p, nil
}

// forget is the last of a process.
func (sp *space) forget(p *process) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	delete(sp.processes, p)
	delete(sp.awake, p)
	if sp.scopes[p.scope] == p {
		delete(sp.scopes, p.scope)
	}
	if p.owner != nil {
		p.owner.own = slices.DeleteFunc(p.owner.own, func(own *process) bool { return own == p })
	}
}

// sharedGreeting is what a shared server is told of its clients. It leaves out
// roots and elicitation by URL, since a server holds on to what those give it,
// and would use one caller's for another.
const sharedGreeting = `{"protocolVersion":"` + revisions.LastWithHandshake + `","capabilities":{"elicitation":{},"sampling":{}},"clientInfo":` + gatewayInfo + `}`

const gatewayInfo = `{"name":"bulkhead","version":"1"}`

// greeting is the params of the initialize that the target's process gets.
func (c *call) greeting(to target) rawjson.Value {
	s := c.session
	switch {
	case to.process != nil:
		return to.process.greeting
	case !to.single && to.scope.Session == "":
		return rawjson.Value(sharedGreeting)
	}
	greeting := rawjson.Parse(rawjson.Value(sharedGreeting))
	capabilities := rawjson.Parse(c.client.capabilities)
	if !s.stateless() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if to.verbatim {
			return s.hello
		}
		greeting = rawjson.Parse(s.hello).Set(rawjson.Quote(cmp.Or(s.client.revision, revisions.LastWithHandshake)), "protocolVersion")
	} else if capabilities = withoutTasks(capabilities); !to.single && !s.labelled {
		// The key's next request may come from another client.
		for _, name := range []string{"elicitation", "sampling"} {
			if capabilities.Get(name) == nil {
				capabilities = capabilities.Set(emptyObject, name)
			}
		}
	}
	return greeting.Set(capabilities.Value(), "capabilities").Set(c.client.infoOrOurs(), "clientInfo").Value()
}

func (c client) infoOrOurs() rawjson.Value {
	if c.info.Kind() == '{' {
		return c.info
	}
	return rawjson.Value(gatewayInfo)
}
