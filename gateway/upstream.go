package gateway

import (
	"cmp"
	"errors"
	"time"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	upstreams "bulkhead/sandboxes/upstream"
)

// upstream is a running server: a sandbox's, or a session with a remote one.
type upstream = *upstreams.Conn

// suspended is what wakes an upstream. It is stored.
type suspended = upstreams.State

// errUpgraded fails a request that was routed for a version which no longer serves.
var errUpgraded = &fault.Error{
	Kind: fault.Unavailable, Code: "server_upgraded", RetryAfter: time.Second,
	Message: "The server got a new version while this request was on its way, and the request did not run. Send it again.",
}

func (p *process) connect(route catalog.Route, state suspended, box func() (*nodes.Sandbox, error)) (_ upstream, err error) {
	config := upstreams.Config{Patience: route.AnswerTimeout}
	if route.Pins != nil && route.Pins.Stateless != nil {
		config.Tools = route.Pins.Stateless.Lists[mcp.Tools.Field]
	}
	if state.Endpoint.Remote() {
		config.Transport = p.space.config.Runtime.Transport(route.TenantID, route.ServerID)
	} else if config.Sandbox, err = box(); err != nil {
		return nil, err
	}
	return upstreams.Open(state, config)
}

func (p *process) claim() (upstream, catalog.Route, error) {
	for routed := p.currentRoute(); ; {
		route, err := p.space.config.Catalog.Serving(routed)
		if err != nil {
			return nil, route, err
		}
		if route.Isolation != routed.Isolation {
			return nil, route, errUpgraded
		}
		up, err := p.connect(route, suspended{Endpoint: route.Endpoint}, func() (*nodes.Sandbox, error) {
			return p.space.config.Runtime.Claim(p.life, route.TenantID, route.Name, cmp.Or(p.scope.KeyID, catalog.TenantScope), p.payer())
		})
		if err != nil || !route.Superseded() {
			return up, route, err
		}
		up.Destroy() // The pool changed meanwhile, so it could be of either version.
	}
}

// startUpstream gives a server with data folders the one of the scope's key, or the
// tenant's. A newer version than the process was made for may serve by now.
func (p *process) startUpstream() (upstream, error) {
	up, route, err := p.claim()
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return nil, fault.New(fault.Unavailable, "server_failed", "Server %q did not start. %s", p.server, ended.Reason)
	}
	if err != nil {
		return nil, err
	}
	if pins := route.Pins; pins != nil && (p.stateless && pins.Stateless == nil || !p.stateless && pins.Handshake == nil) {
		up.Destroy()
		return nil, errUpgraded
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.version = route.Version
	p.applyBlocks()
	return up, nil
}
