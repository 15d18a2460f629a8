package nodes

import (
	"context"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// usualMB is what a new sandbox is taken to use, until its worker has said what it does.
const usualMB = 64

// For says whom a sandbox is started for. The zero value is the platform itself, which is not billed.
type For struct {
	// Billed has the tenant pay, and Server and Key say what that is put down to.
	Billed      bool
	Server, Key string
	// User is the one person or subject whom it serves, as tenants.User writes that, or "". It gets their credentials.
	User string
	// Build comes from Events.BeginBuild.
	Build string
	// Owner names the server whose boundary applies, if the sandbox has none that it follows the rules of.
	Owner string
}

func (f For) asker(tenant string) sandbox.Asker {
	return sandbox.Asker{Tenant: tenant, Server: f.Server, Key: f.Key, User: f.User}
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

// use is whom one sandbox is for, and their charge for it.
type use struct {
	Charge
	whom For
}

func (n *Node) charge(tenant string, whom For, limits sandbox.Limits, running bool) (_ use, err error) {
	u := use{free{}, whom}
	if whom.Billed && n.cfg.Meter != nil {
		u.Charge, err = n.cfg.Meter(tenant, whom, limits, running)
	}
	return u, err
}

// start asks for a sandbox for each charge. Those are opened first, so that a refusal costs the host nothing.
func (n *Node) start(ctx context.Context, request node.StartRequest, wants need, charges ...use) (started []*Sandbox, err error) {
	err = n.storage.place(ctx, request.Tenant, wants, func(w *worker) (err error) {
		started, err = n.startOn(ctx, w, request, wants, charges)
		return err
	})
	if err != nil {
		closeAll(charges)
	}
	return started, err
}

func closeAll(charges []use) {
	for _, charge := range charges {
		charge.Close()
	}
}

func (n *Node) startOn(ctx context.Context, w *worker, request node.StartRequest, wants need, charges []use) (started []*Sandbox, _ error) {
	expected := w.roster.expect()
	defer w.roster.forget(expected)
	defer w.promise(min(wants.mb, usualMB*len(charges)))()
	request.Driver = wants.driver
	described, err := call(ctx, w.link, node.Start, request)
	if request.Claim != nil && hasCode(err, node.ErrNoPool.Code) {
		if pool, _, found := n.Pools.find(node.Ref{Tenant: request.Tenant, ID: request.Claim.Pool}); found { // Another worker keeps it.
			request.Claim = &node.Claim{Pool: pool.Name, Scope: request.Claim.Scope, Template: pool.Template}
			described, err = call(ctx, w.link, node.Start, request)
		}
	}
	if err == nil && request.Wake != nil {
		if err = n.storage.woke(w, node.Ref{Tenant: request.Tenant, ID: request.Wake.State}); err != nil {
			_, _ = call(context.WithoutCancel(ctx), w.link, node.Stop, node.StopRequest{Ref: described[0].Ref, Machine: described[0].Machine}) // Or the next session does.
		}
	}
	if err != nil {
		return nil, err
	}
	for i, charge := range charges {
		started = append(started, n.take(w, described[i], charge, expected))
	}
	return started, nil
}

func (n *Node) startOne(ctx context.Context, request node.StartRequest, whom For, limits sandbox.Limits, wants need) (*Sandbox, error) {
	charge, err := n.charge(request.Tenant, whom, limits, false)
	if err != nil {
		return nil, err
	}
	request.Build, wants.mb = whom.Build, limits.MemoryMB
	return only(n.start(ctx, request, wants, charge))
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
	pool, home, found := n.Pools.find(key)
	if !found {
		return nil, node.ErrNoPool
	}
	driver, err := n.Boundaries.driverOf(tenant, pool.Template, whom)
	if err != nil {
		return nil, err
	}
	charge, err := n.charge(tenant, whom, pool.Template.Limits, false)
	if refused := fault.Is(err, fault.Forbidden); refused != pool.Refused {
		n.Pools.setRefused(key, refused)
	}
	if err != nil {
		return nil, err
	}
	wants := need{mb: pool.Template.Limits.MemoryMB, driver: driver, prefer: home}
	if pool.Template.DataMB > 0 && scope != "" {
		wants.folder = &node.Folder{Owner: pool.Template.Owner, Scope: scope}
	}
	return only(n.start(ctx, node.StartRequest{Tenant: tenant, Claim: &node.Claim{Pool: name, Scope: scope}}, wants, charge))
}

// usualFor has a tenant's builds and launches share a worker, which then downloads little for them.
func (n *Node) usualFor(tenant string, t *sandbox.Template, whom For) (need, error) {
	driver, err := n.Boundaries.driverOf(tenant, t, whom)
	return need{mb: t.Limits.MemoryMB, driver: driver, prefer: homeOf(node.Ref{Tenant: tenant}, n.fleet.up())}, err
}

// Bake makes sure that t has a snapshot. If the server exits, or never reads its
// standard input, the error is a *sandbox.Ended. A snapshot taken before the start
// says nothing about the server: Launch it to find out.
func (n *Node) Bake(ctx context.Context, tenant string, t sandbox.Template, whom For) (baked sandbox.Baked, err error) {
	wants, err := n.usualFor(tenant, &t, whom)
	if err != nil {
		return baked, err
	}
	err = n.fleet.place(ctx, wants, func(w *worker) (err error) {
		baked, err = call(ctx, w.link, node.Bake, node.BakeRequest{Tenant: tenant, Template: t, Build: whom.Build, Driver: wants.driver})
		return err
	})
	return baked, err
}

// Launch restores one copy of t outside any pool, baking it first if need be. If t
// has a data folder, it gets an empty one that is thrown away.
func (n *Node) Launch(ctx context.Context, tenant string, t sandbox.Template, whom For) (*Sandbox, error) {
	wants, err := n.usualFor(tenant, &t, whom)
	if err != nil {
		return nil, err
	}
	return n.startOne(ctx, node.StartRequest{Tenant: tenant, Launch: &t}, whom, t.Limits, wants)
}

// Boot starts a sandbox with no server from nothing.
func (n *Node) Boot(ctx context.Context, tenant string, boot node.Boot, own sandbox.Egress, whom For) (*Sandbox, error) {
	wants, err := n.usualFor(tenant, &sandbox.Template{Owner: boot.Owner}, whom)
	if err != nil {
		return nil, err
	}
	return n.startOne(ctx, node.StartRequest{Tenant: tenant, Boot: &boot, Egress: own}, whom, boot.Limits, wants)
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
	state, err := n.storage.state(ctx, node.Ref{Tenant: request.Tenant, ID: stateID})
	if err != nil {
		return nil, err
	}
	if state.ID == "" && n.cfg.Cluster != nil {
		return nil, node.ErrNoState
	}
	if err := n.Boundaries.check(node.Ref{Tenant: request.Tenant, ID: whom.Owner}, state.Driver); err != nil && state.ID != "" {
		return nil, err
	}
	return n.startOne(ctx, request, whom, state.Limits, need{prefer: n.fleet.onVolume(state.Volume), state: &state.State, folder: state.Folder})
}

// Adopt takes up a sandbox that an earlier front left awake, until Settle. The error is a
// NotFound fault if there is none of that ID: it may have ended, or be among States.List.
func (n *Node) Adopt(ctx context.Context, tenant, id string, whom For) (*Sandbox, error) {
	// A worker that was cut off in the middle of a wake may have an earlier copy.
	var w *worker
	var newest node.Sandbox
	ref := node.Ref{Tenant: tenant, ID: id}
	for _, candidate := range n.fleet.all() {
		if left, found := candidate.roster.left(ref); found && (w == nil || left.Since.After(newest.Since)) {
			w, newest = candidate, left
		}
	}
	if w == nil {
		return nil, node.ErrGone
	}
	if err := n.storage.adopt(ctx, w, newest); err != nil {
		return nil, err
	}
	expected := w.roster.expect()
	defer w.roster.forget(expected)
	described, found := w.roster.adopt(ref)
	if !found {
		return nil, node.ErrGone
	}
	charge, err := n.charge(tenant, whom, described.Limits, true)
	if err != nil {
		return nil, err
	}
	return n.take(w, described, charge, expected), nil
}
