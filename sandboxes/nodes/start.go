package nodes

import (
	"context"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// For says whom a sandbox is started for. The zero value is the platform itself, which is not billed.
type For struct {
	// Billed has the tenant pay, and Server and Key say what that is put down to.
	Billed      bool
	Server, Key string
	// Build comes from Events.BeginBuild.
	Build string
}

// Payer is the For of a sandbox that is billed.
func Payer(server, key string) For { return For{Billed: true, Server: server, Key: key} }

// Charge hears of one sandbox's use. Start comes when it is handed over, and Close when it
// sleeps, ends or fails to start. Close may come first.
type Charge interface {
	Start()
	Moved(bytes int)
	Close()
}

// Meter opens the charge of a sandbox that is about to be used. It may refuse one, unless that
// is running already.
type Meter func(tenant string, whom For, limits sandbox.Limits, running bool) (Charge, error)

type free struct{}

func (free) Start()    {}
func (free) Moved(int) {}
func (free) Close()    {}

func (n *Node) charge(tenant string, whom For, limits sandbox.Limits, running bool) (Charge, error) {
	if !whom.Billed || n.cfg.Meter == nil {
		return free{}, nil
	}
	return n.cfg.Meter(tenant, whom, limits, running)
}

// start asks for a sandbox for each charge. Those are opened first, so that a refusal costs the host nothing.
func (n *Node) start(ctx context.Context, request node.StartRequest, charges ...Charge) (started []*Sandbox, err error) {
	expected := n.roster.expect()
	defer n.roster.forget(expected)
	described, err := call(ctx, n.link, node.Start, request)
	for i, charge := range charges {
		if err != nil {
			charge.Close()
		} else {
			started = append(started, n.take(described[i], charge, expected))
		}
	}
	return started, err
}

func (n *Node) startOne(ctx context.Context, request node.StartRequest, whom For, limits sandbox.Limits) (*Sandbox, error) {
	charge, err := n.charge(request.Tenant, whom, limits, false)
	if err != nil {
		return nil, err
	}
	request.Build = whom.Build
	return only(n.start(ctx, request, charge))
}

func only(started []*Sandbox, err error) (*Sandbox, error) {
	if err != nil {
		return nil, err
	}
	return started[0], nil
}

// Claim returns a sandbox that nobody has used: a spare, or else a fresh restore. If the server has
// data folders, scope picks one. The caller must Destroy it.
func (n *Node) Claim(ctx context.Context, tenant, name, scope string, whom For) (*Sandbox, error) {
	key := node.Ref{Tenant: tenant, ID: name}
	pool, found := n.Pools.find(key)
	if !found {
		return nil, node.ErrNoPool
	}
	charge, err := n.charge(tenant, whom, pool.Template.Limits, false)
	if refused := fault.Is(err, fault.Forbidden); refused != pool.Refused {
		n.Pools.setRefused(key, refused)
	}
	if err != nil {
		return nil, err
	}
	return only(n.start(ctx, node.StartRequest{Tenant: tenant, Claim: &node.Claim{Pool: name, Scope: scope}}, charge))
}

// Bake makes sure that t has a snapshot. If the server exits, or never reads its
// standard input, the error is a *sandbox.Ended. A snapshot taken before the start
// says nothing about the server: Launch it to find out.
func (n *Node) Bake(ctx context.Context, tenant string, t sandbox.Template, whom For) (sandbox.Baked, error) {
	return call(ctx, n.link, node.Bake, node.BakeRequest{Tenant: tenant, Template: t, Build: whom.Build})
}

// Launch restores one copy of t outside any pool, baking it first if need be. If t
// has a data folder, it gets an empty one that is thrown away.
func (n *Node) Launch(ctx context.Context, tenant string, t sandbox.Template, whom For) (*Sandbox, error) {
	return n.startOne(ctx, node.StartRequest{Tenant: tenant, Launch: &t}, whom, t.Limits)
}

// Boot starts a sandbox with no server from nothing.
func (n *Node) Boot(ctx context.Context, tenant string, boot node.Boot, own sandbox.Egress, whom For) (*Sandbox, error) {
	return n.startOne(ctx, node.StartRequest{Tenant: tenant, Boot: &boot, Egress: own}, whom, boot.Limits)
}

// Wake brings back a sandbox that slept, in this run or an earlier one, under the ID that it had.
// Its Stdio goes on after the last byte that was read before. The state is used up, unless there
// is an error. A NotFound error means that it can never wake.
func (n *Node) Wake(ctx context.Context, tenant string, wake node.Wake, own sandbox.Egress, whom For) (*Sandbox, error) {
	return n.startState(ctx, wake.State, node.StartRequest{Tenant: tenant, Wake: &wake, Egress: own}, whom)
}

// Restore starts a copy of a bare sandbox's state, which stays as it is.
func (n *Node) Restore(ctx context.Context, tenant, stateID string, own sandbox.Egress, whom For) (*Sandbox, error) {
	return n.startState(ctx, stateID, node.StartRequest{Tenant: tenant, Restore: &stateID, Egress: own}, whom)
}

func (n *Node) startState(ctx context.Context, stateID string, request node.StartRequest, whom For) (*Sandbox, error) {
	// Of a state that can't be read, the start says why.
	state, err := n.States.Find(ctx, request.Tenant, stateID)
	if err != nil {
		return nil, err
	}
	return n.startOne(ctx, request, whom, state.Limits)
}

// Adopt takes up a sandbox that an earlier front left awake, until Settle. The error is a
// NotFound fault if there is none of that ID: it may have ended, or be among States.List.
func (n *Node) Adopt(_ context.Context, tenant, id string, whom For) (*Sandbox, error) {
	expected := n.roster.expect()
	defer n.roster.forget(expected)
	described, found := n.roster.adopt(node.Ref{Tenant: tenant, ID: id})
	if !found {
		return nil, node.ErrGone
	}
	charge, err := n.charge(tenant, whom, described.Limits, true)
	if err != nil {
		return nil, err
	}
	return n.take(described, charge, expected), nil
}

// Fork starts count copies of a bare sandbox, or none, with the effects on it of Save.
func (s *Sandbox) Fork(ctx context.Context, count int, own sandbox.Egress, whom For) ([]*Sandbox, error) {
	var charges []Charge
	for range count {
		charge, err := s.node.charge(s.about.Tenant, whom, s.about.Limits, false)
		if err != nil {
			for _, opened := range charges {
				opened.Close()
			}
			return nil, err
		}
		charges = append(charges, charge)
	}
	copies, err := s.node.start(ctx, node.StartRequest{Tenant: s.about.Tenant, Fork: &node.Fork{Sandbox: s.ID(), Count: count}, Egress: own}, charges...)
	return copies, s.explain(ctx, err)
}
