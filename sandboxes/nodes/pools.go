package nodes

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"bulkhead/internal/netrule"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Pools is what the worker is to keep up: pools of spares, and egress rules. Each change is in
// force when its method returns, or else the worker is away, and has no sandbox.
type Pools struct {
	node *Node
	// sending keeps changes in order, and guards to.
	sending sync.Mutex
	to      *session

	mu    sync.Mutex
	rails *node.Rails
	rules map[node.Ref]sandbox.Egress // by tenant and owner
	pools map[node.Ref]node.Pool      // by tenant and name
	// settled says that nothing is missing from them.
	settled bool
}

func newPools(n *Node) *Pools {
	return &Pools{node: n, rules: map[node.Ref]sandbox.Egress{}, pools: map[node.Ref]node.Pool{}}
}

// change applies an edit, and sends what it returns.
func (p *Pools) change(edit func() node.Desired) {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.mu.Lock()
	desired := edit()
	p.mu.Unlock()
	if _, err := node.Sync.Do(p.to.ctx, p.to.Client, desired); err != nil && p.to.ctx.Err() == nil {
		p.node.cfg.Log.Warn("The worker did not take a change, and is told everything again", "error", err)
		p.to.end()
	}
}

// everything needs p.mu held.
func (p *Pools) everything() node.Desired {
	all := node.Desired{Rails: p.rails, Pools: slices.Collect(maps.Values(p.pools)), Complete: p.settled}
	for owner, rules := range p.rules {
		all.Rules = append(all.Rules, node.Rules{Ref: owner, Egress: rules})
	}
	for _, s := range p.node.roster.all() {
		all.Own = append(all.Own, node.Rules{Ref: s.about.Ref, Egress: *s.own.Load()})
	}
	return all
}

// restore tells a new session everything.
func (p *Pools) restore(s *session) {
	p.change(func() node.Desired {
		p.to = s
		return p.everything()
	})
}

func (p *Pools) complete() {
	p.change(func() node.Desired {
		p.settled = true
		return p.everything()
	})
}

// Offer declares a pool, or changes it. A new template replaces the spares.
// Claimed sandboxes live on.
func (p *Pools) Offer(tenant, name string, t sandbox.Template, size node.Size) {
	p.change(func() node.Desired {
		key := node.Ref{Tenant: tenant, ID: name}
		p.pools[key] = node.Pool{Tenant: tenant, Name: name, Template: &t, Rehearsal: t.Rehearsal, Size: size, Refused: p.pools[key].Refused}
		return node.Desired{Pools: []node.Pool{p.pools[key]}}
	})
}

// Withdraw removes a pool and its spares. Claimed sandboxes live on.
func (p *Pools) Withdraw(tenant, name string) {
	p.change(func() node.Desired {
		delete(p.pools, node.Ref{Tenant: tenant, ID: name})
		return node.Desired{Pools: []node.Pool{{Tenant: tenant, Name: name}}}
	})
}

func (p *Pools) find(key node.Ref) (pool node.Pool, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pool, found = p.pools[key]
	return pool, found
}

func (p *Pools) setRefused(key node.Ref, refused bool) {
	p.change(func() (desired node.Desired) {
		if pool, found := p.pools[key]; found {
			pool.Refused = refused
			p.pools[key], desired.Pools = pool, []node.Pool{pool}
		}
		return desired
	})
}

// Recycle replaces an owner's spares, such as when a secret that they were given has changed.
func (p *Pools) Recycle(tenant, owner string) {
	p.change(func() node.Desired { return node.Desired{Recycle: []node.Ref{{Tenant: tenant, ID: owner}}} })
}

// SetEgress sets the rules of every sandbox of an owner, running or yet to start, and cuts the
// connections that they no longer allow. The zero value forgets the owner.
func (p *Pools) SetEgress(tenant, owner string, rules sandbox.Egress) {
	p.change(func() node.Desired {
		key := node.Ref{Tenant: tenant, ID: owner}
		if p.rules[key] = rules; rules.IsEmpty() {
			delete(p.rules, key)
		}
		return node.Desired{Rules: []node.Rules{{Ref: key, Egress: rules}}}
	})
}

func (p *Pools) credentials(owner node.Ref) []sandbox.Credential {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules[owner].Credentials
}

// SetRails sets the operator's block list and each tenant's private ranges, for sandboxes and
// for the front's own requests.
func (p *Pools) SetRails(block []string, private map[string][]netip.Prefix) {
	if rails := p.node.cfg.Dialer.Rails; rails != nil {
		rails.Set(netrule.ParseList(block), private)
	}
	p.change(func() node.Desired {
		p.rails = &node.Rails{Block: block, Private: private}
		return node.Desired{Rails: p.rails}
	})
}

// Stats describes a tenant's pools, by name.
func (p *Pools) Stats(tenant string) []node.PoolStats {
	return p.node.link.peek(node.Query{Tenant: tenant, Pools: true}).Pools
}
