package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/runtime/network"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Gate is a tenant's namespace, as the egress process serves it.
type Gate struct {
	node.Gate
	egress *Egress

	mu sync.Mutex
	// namespace is nil once the gate is closed.
	namespace *network.Tenant
}

// Open has the egress process listen in a tenant's namespace.
func (e *Egress) Open(tenant string, namespace *network.Tenant) *Gate {
	g := &Gate{Gate: node.Gate{ID: rand.Text(), Tenant: tenant}, egress: e, namespace: namespace}
	e.change(func() node.Admission {
		e.gates.Store(g.ID, g)
		return node.Admission{Open: []node.Gate{g.Gate}}
	})
	return g
}

// Close undoes Open. Close the passes first.
func (g *Gate) Close() {
	g.egress.change(func() node.Admission {
		g.egress.gates.Delete(g.ID)
		return node.Admission{Close: g.ID}
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.namespace = nil
}

// Access is what one sandbox may reach: the rules of its owner, as they change, and its own.
type Access struct {
	Owner string
	Own   sandbox.Egress
	// Brokered adds the owner's credentials, which an install has no use for.
	Brokered bool
}

// A refusal waits until the front has heard of it, so that the call which it fails can say why.
// In a flood most don't.
const (
	awaitedPerSecond, awaitedAtOnce = 10, 64
	heardPatience                   = time.Second
)

// Pass is one sandbox's way out. Nil is that of a sandbox with no network.
type Pass struct {
	gate        *Gate
	id, sandbox string
	address     netip.Addr
	ownerID     string
	brokered    bool
	own         atomic.Pointer[sandbox.Egress]
	hidden      map[string]string // guarded by Egress.mu
	used        atomic.Bool
	awaited     *rate.Limiter
}

// Admit gives the sandbox at an address its pass.
func (g *Gate) Admit(sandboxID string, address netip.Addr, access Access) *Pass {
	p := &Pass{gate: g, id: rand.Text(), sandbox: sandboxID, address: address, ownerID: access.Owner, brokered: access.Brokered, awaited: rate.NewLimiter(awaitedPerSecond, awaitedAtOnce)}
	p.own.Store(&access.Own)
	p.update(func() { g.egress.passes.Store(p.id, p) })
	return p
}

func (p *Pass) owner() node.Ref { return node.Ref{Tenant: p.gate.Tenant, ID: p.ownerID} }

// spec needs Egress.mu held.
func (p *Pass) spec() node.Pass {
	rules, shared := p.Own(), p.gate.egress.rules[p.owner()]
	rules.Allow, rules.Block = slices.Concat(rules.Allow, shared.Allow), slices.Concat(rules.Block, shared.Block)
	if p.brokered {
		rules.Credentials = slices.Concat(rules.Credentials, shared.Credentials)
	}
	return node.Pass{ID: p.id, Gate: p.gate.ID, Address: p.address, Egress: rules, Hidden: p.hidden}
}

func (p *Pass) update(edit func()) {
	if p == nil {
		return
	}
	e := p.gate.egress
	e.change(func() (admission node.Admission) {
		edit()
		if _, open := e.passes.Load(p.id); open {
			admission.Passes = []node.Pass{p.spec()}
		}
		return admission
	})
}

// Own returns the rules that the sandbox has beside its owner's.
func (p *Pass) Own() sandbox.Egress {
	if p == nil {
		return sandbox.Egress{}
	}
	return *p.own.Load()
}

// SetOwn replaces them.
func (p *Pass) SetOwn(rules sandbox.Egress) { p.update(func() { p.own.Store(&rules) }) }

// Hide keeps names that hold one of these secrets' values out of events.
func (p *Pass) Hide(values map[string]string) { p.update(func() { p.hidden = values }) }

// Used reports whether the sandbox has ever tried to connect.
func (p *Pass) Used() bool { return p != nil && p.used.Load() }

// HangUp resets the sandbox's open connections.
func (p *Pass) HangUp() {
	if p.Used() {
		p.gate.egress.change(func() node.Admission { return node.Admission{HangUp: p.id} })
	}
}

// Close cuts the sandbox's connections. All of its events have been told when it returns.
func (p *Pass) Close() {
	if p == nil {
		return
	}
	e := p.gate.egress
	e.mu.Lock()
	defer e.mu.Unlock()
	_ = e.send(node.Admission{Leave: p.id}) // After a failure there are no connections either.
	e.passes.Delete(p.id)
}

// The rest answers the egress process.

var errUnknown = errors.New("the worker has no such gate or pass")

func (e *Egress) listen(_ context.Context, which node.ListenRequest) (rpc.Descriptor, error) {
	stored, found := e.gates.Load(which.Gate)
	if !found {
		return nil, errUnknown
	}
	g := stored.(*Gate)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.namespace == nil:
		return nil, errUnknown
	case which.DNS:
		return g.namespace.ListenDNS()
	}
	return g.namespace.ListenTCP()
}

func (e *Egress) report(ctx context.Context, event sandbox.EgressEvent) (none rpc.None, _ error) {
	stored, found := e.passes.Load(event.Sandbox)
	if !found {
		return none, errUnknown
	}
	p := stored.(*Pass)
	if p.used.Store(true); event.Target == "" {
		return none, nil
	}
	event.Tenant, event.Owner, event.Sandbox = p.gate.Tenant, p.ownerID, p.sandbox
	e.cfg.Tell(node.Event{Egress: &event})
	if event.Refusal != "" && p.awaited.Allow() {
		ctx, cancel := context.WithTimeout(ctx, heardPatience)
		defer cancel()
		_, _ = e.cfg.Ask(ctx, node.Question{Kind: node.Heard, Tenant: p.gate.Tenant}) // The refusal stands anyway.
	}
	return none, nil
}

func (e *Egress) ask(ctx context.Context, q node.Question) (node.Reply, error) {
	stored, found := e.passes.Load(q.Sandbox)
	if !found || !slices.Contains([]node.QuestionKind{node.Brokered, node.Sent, node.Rejected, node.Sign, node.Certify}, q.Kind) {
		return node.Reply{}, errUnknown
	}
	p := stored.(*Pass)
	asked := node.Question{Kind: q.Kind, Tenant: p.gate.Tenant, Sandbox: p.sandbox, Secret: q.Secret, Target: q.Target, PublicKey: q.PublicKey, Rejection: q.Rejection, Request: q.Request}
	if p.brokered {
		asked.Owner = p.ownerID
	}
	return e.cfg.Ask(ctx, asked)
}
