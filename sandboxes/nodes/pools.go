package nodes

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"sync"

	"bulkhead/internal/netrule"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Pools is what the workers are to keep up: pools of spares, each on one of them, and egress rules. A change
// is in force when its method returns, on every worker that has a sandbox with a way out.
type Pools struct {
	node *Node

	mu    sync.Mutex
	rails *node.Rails
	rules map[node.Ref]sandbox.Egress // by tenant and owner
	pools map[node.Ref]node.Pool      // by tenant and name
	// to has the session of each worker, and homes the worker of each pool.
	to    map[*worker]*line
	homes map[node.Ref]*worker
	// settled says that nothing is missing from them.
	settled bool
}

func newPools(n *Node) *Pools {
	return &Pools{node: n, rules: map[node.Ref]sandbox.Egress{}, pools: map[node.Ref]node.Pool{}, to: map[*worker]*line{}, homes: map[node.Ref]*worker{}}
}

// Offer declares a pool, or changes it. A new template replaces the spares.
// Claimed sandboxes live on.
func (p *Pools) Offer(tenant, name string, t sandbox.Template, size node.Size) {
	p.change(func(c *change) {
		key := node.Ref{Tenant: tenant, ID: name}
		p.pools[key] = node.Pool{Tenant: tenant, Name: name, Template: &t, Rehearsal: t.Rehearsal, Size: size, Refused: p.pools[key].Refused}
		c.offer(key)
	})
}

// Withdraw removes a pool and its spares. Claimed sandboxes live on.
func (p *Pools) Withdraw(tenant, name string) {
	p.change(func(c *change) {
		key := node.Ref{Tenant: tenant, ID: name}
		c.withdraw(key)
		delete(p.pools, key)
	})
}

// offerAgain is for the owners whose driver may have changed.
func (p *Pools) offerAgain(concerns func(owner node.Ref) bool) {
	p.change(func(c *change) {
		for key, pool := range p.pools {
			if concerns(node.Ref{Tenant: key.Tenant, ID: pool.Template.Owner}) {
				c.offer(key)
			}
		}
	})
}

func (p *Pools) find(key node.Ref) (pool node.Pool, home *worker, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pool, found = p.pools[key]
	return pool, p.homes[key], found
}

func (p *Pools) setRefused(key node.Ref, refused bool) {
	p.change(func(c *change) {
		if pool, found := p.pools[key]; found {
			pool.Refused = refused
			p.pools[key] = pool
			c.offer(key)
		}
	})
}

// spareRoom is what a tenant's plan leaves beyond the sizes of its pools, for each of the workers that keep those.
func (p *Pools) spareRoom(tenant string) int {
	var limit *int
	if of := p.node.cfg.WarmLimit; of != nil {
		limit = of(tenant)
	}
	if limit == nil {
		return math.MaxInt32
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	room, homes := *limit, map[*worker]bool{}
	for key, pool := range p.pools {
		if key.Tenant == tenant && pool.Warm > 0 {
			room -= max(pool.Warm, pool.Min)
			homes[p.homes[key]] = true
		}
	}
	return room / max(1, len(homes))
}

// Recycle replaces an owner's spares, such as when a secret that they were given has changed.
func (p *Pools) Recycle(tenant, owner string) {
	p.change(func(c *change) { c.tellAll(node.Desired{Recycle: []node.Ref{{Tenant: tenant, ID: owner}}}) })
}

// SetEgress sets the rules of every sandbox of an owner, running or yet to start, and cuts the
// connections that they no longer allow. The zero value forgets the owner.
func (p *Pools) SetEgress(tenant, owner string, rules sandbox.Egress) {
	p.change(func(c *change) {
		key := node.Ref{Tenant: tenant, ID: owner}
		if p.rules[key] = rules; rules.IsEmpty() {
			delete(p.rules, key)
		}
		c.tellAll(node.Desired{Rules: []node.Rules{{Ref: key, Egress: rules}}})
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
	p.change(func(c *change) {
		p.rails = &node.Rails{Block: block, Private: private}
		c.tellAll(node.Desired{Rails: p.rails})
	})
}

// Stats describes a tenant's pools, by name.
func (p *Pools) Stats(tenant string) (all []node.PoolStats) {
	homes, names := map[*worker]bool{}, map[string]string{}
	p.mu.Lock()
	for key, home := range p.homes {
		if key.Tenant == tenant && home != nil {
			homes[home], names[p.pools[key].Template.Owner] = true, key.ID
		}
	}
	p.mu.Unlock()
	for home := range homes {
		all = append(all, home.peek(node.Query{Tenant: tenant, Pools: true}).Pools...)
	}
	slices.SortFunc(all, func(a, b node.PoolStats) int { return cmp.Compare(a.Name, b.Name) })
	if p.node.cfg.Cluster != nil && len(all) > 0 { // A pool's worker counts only what runs on itself.
		inUse := map[string]int{}
		for _, s := range p.node.awake() {
			if s.about.Tenant == tenant {
				inUse[names[s.about.Owner]]++
			}
		}
		for i := range all {
			all[i].InUse = inUse[all[i].Name]
		}
	}
	return all
}
