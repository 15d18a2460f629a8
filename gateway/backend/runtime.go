package backend

import (
	"encoding/json"
	"errors"
	"maps"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/routes"
)

// This file has all that backend asks of the runtime.

// Runtime is where sandboxes come from.
type Runtime = *nodes.Node

// errUpgraded fails a request that was routed for a version which no longer serves.
var errUpgraded = &fault.Error{
	Kind: fault.Unavailable, Code: "server_upgraded", RetryAfter: time.Second,
	Message: "The server got a new version while this request was on its way, and the request did not run. Send it again.",
}

// payer is whom the sandbox is billed to. The tenant's own is put down to no key.
func (a assignment) payer() nodes.For {
	whom := nodes.Payer(a.server, "")
	if whom.Owner = a.scope.ServerID; a.single || !a.scope.isTenants() {
		whom.Key, whom.User = a.keyID, a.user.String()
	}
	return whom
}

// connect reaches a remote server, or else the sandbox that get returns.
func (s *Sandbox) connect(route routes.Route, state upstream.State, get func() (*nodes.Sandbox, error)) (_ *upstream.Conn, err error) {
	config := upstream.Config{Tools: route.Pins.MirroredTools(), Patience: max(route.AnswerTimeout, route.StartTimeout), Changed: s.saveResume}
	if state.Endpoint.Remote() {
		config.Transport = s.tenant.config.Runtime.Transport(route.TenantID, route.ServerID, s.payer())
	} else if config.Sandbox, err = get(); err != nil {
		return nil, err
	}
	return upstream.Open(state, config)
}

// claim gets a new copy, with the scope's data folder. It is of
// the version that serves by now, which may be newer than the sandbox was made for.
func (s *Sandbox) claim() (*upstream.Conn, error) {
	for routed := s.currentRoute(); ; {
		route, err := s.tenant.config.Routes.Serving(routed)
		if err != nil {
			return nil, err
		}
		if route.Isolation != routed.Isolation || !route.Pins.Speaks(s.speaks.Era) {
			return nil, errUpgraded
		}
		conn, err := s.connect(route, upstream.State{Endpoint: route.Endpoint}, func() (*nodes.Sandbox, error) {
			if route.HasData {
				if err := s.tenant.config.Records.NoteFolder(s.ctx, route.TenantID, route.ServerID, s.scope.folder()); err != nil {
					return nil, err
				}
			}
			return s.tenant.config.Runtime.Claim(s.ctx, route.TenantID, route.Name, s.scope.folder().String(), s.payer())
		})
		if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
			return nil, fault.New(fault.Unavailable, "server_failed", "Server %q did not start. %s", s.server, ended.Reason)
		}
		if err != nil {
			return nil, err
		}
		if route.Superseded() {
			conn.Destroy() // It could be of either version.
			continue
		}
		s.mu.Lock()
		s.version = route.Version
		s.applyBlocks()
		s.mu.Unlock()
		return conn, nil
	}
}

// restore brings back a copy that slept, whichever version it is of. A NotFound error
// means that it can never wake.
func (s *Sandbox) restore(state upstream.State) (*upstream.Conn, error) {
	return s.connect(s.currentRoute(), state, func() (*nodes.Sandbox, error) {
		return s.tenant.config.Runtime.Wake(s.ctx, s.tenant.id, node.Wake{State: state.StateID, Pool: s.server, ID: s.entry().ID()}, sandbox.Egress{}, s.payer())
	})
}

// adopt takes up a copy that an earlier front left awake. A NotFound error means that it no longer is.
func (s *Sandbox) adopt(state upstream.State) (*upstream.Conn, error) {
	return s.connect(s.currentRoute(), state, func() (*nodes.Sandbox, error) {
		return s.tenant.config.Runtime.Adopt(s.ctx, s.tenant.id, s.entry().ID(), s.payer())
	})
}

func (t *Tenant) discard(state upstream.State) { t.config.Runtime.States.Discard(t.id, state.StateID) }

// sleepingStates are those that the runtime has, each under its own ID and that of its sandbox.
type sleepingStates map[node.Ref]node.State

func (b *Service) listStates() (sleepingStates, error) {
	listed, err := b.config.Runtime.States.List(b.open)
	states := sleepingStates{}
	for _, state := range listed {
		if states[state.Ref] = state; state.Sandbox != "" && !state.Bare {
			states[node.Ref{Tenant: state.Tenant, ID: state.Sandbox}] = state
		}
	}
	return states, err
}

// find takes either ID. It returns no stateID if there is no such state.
func (states sleepingStates) find(tenantID, id string) (stateID string, exposed map[string]string) {
	state := states[node.Ref{Tenant: tenantID, ID: id}]
	return state.ID, state.Exposed
}

// collect deletes those of the states that no sandbox sleeps in, be it inherited or shelved. A crash may
// leave one whose record was never stored.
func (b *Service) collect(states sleepingStates, inherited []*Sandbox) error {
	unused := maps.Clone(states)
	maps.DeleteFunc(unused, func(ref node.Ref, state node.State) bool { return state.Bare || ref != state.Ref })
	for _, s := range inherited {
		if asleep := s.sleeping(); asleep != nil {
			delete(unused, node.Ref{Tenant: s.tenant.id, ID: asleep.state.StateID})
		}
	}
	if len(unused) == 0 {
		return nil
	}
	err := b.config.Records.EachShelved(b.open, func(tenantID string, encoded []byte) {
		var stored resume
		_ = json.Unmarshal(encoded, &stored) // One that can't be read can't wake.
		delete(unused, node.Ref{Tenant: tenantID, ID: stored.Upstream.StateID})
	})
	if err == nil {
		for ref := range unused {
			b.config.Runtime.States.Discard(ref.Tenant, ref.ID)
		}
	}
	return err
}
