package nodes

import (
	"maps"

	"bulkhead/runtime/node"
)

// line sends one session its changes in order, so that a worker which hangs holds up only those that concern it.
type line struct {
	*session
	// last is closed when the latest change has been taken.
	last chan struct{}
}

// change is one edit of Pools, under its lock.
type change struct {
	*Pools
	sent []chan struct{}
}

// change applies an edit, and waits until the workers have what it told them.
func (p *Pools) change(edit func(*change)) {
	c := &change{Pools: p}
	p.mu.Lock()
	edit(c)
	p.mu.Unlock()
	for _, taken := range c.sent {
		<-taken
	}
}

func (c *change) tell(w *worker, desired node.Desired) {
	l := c.to[w]
	if l == nil {
		return
	}
	before, taken := l.last, make(chan struct{})
	l.last, c.sent = taken, append(c.sent, taken)
	go func() {
		defer close(taken)
		if before != nil {
			<-before
		}
		if _, err := node.Sync.Do(l.ctx, l.Client, desired); err != nil && l.ctx.Err() == nil {
			c.node.cfg.Log.Warn("A worker did not take a change, and is told everything again", "error", err)
			l.end()
		}
	}()
}

func (c *change) tellAll(desired node.Desired) {
	for w := range c.to {
		c.tell(w, desired)
	}
}

// placeOf returns the driver of a pool, and the worker that is to keep it if any can. It needs p.mu held.
func (p *Pools) placeOf(key node.Ref) (driver string, home *worker) {
	driver, err := p.node.Boundaries.driverOf(key.Tenant, p.pools[key].Template, For{})
	if err != nil {
		return "", nil
	}
	var open []*worker
	for w := range p.to {
		if !w.remote || !w.draining() && p.node.fleet.suits(w, need{driver: driver}) {
			open = append(open, w)
		}
	}
	return driver, homeOf(key, open)
}

// offer sends a pool to its home, and takes it from any earlier one.
func (c *change) offer(key node.Ref) {
	pool, home := c.pools[key], (*worker)(nil)
	pool.Driver, home = c.placeOf(key)
	if c.pools[key] = pool; c.homes[key] != home {
		c.withdraw(key)
	}
	if home != nil {
		c.homes[key] = home
		c.tell(home, node.Desired{Pools: []node.Pool{c.pools[key]}})
	}
}

func (c *change) withdraw(key node.Ref) {
	c.tell(c.homes[key], node.Desired{Pools: []node.Pool{{Tenant: key.Tenant, Name: key.ID}}})
	delete(c.homes, key)
}

// rehome moves the pools that a change in the workers has given another home.
func (p *Pools) rehome() {
	p.change(func(c *change) {
		for key, pool := range p.pools {
			if driver, home := p.placeOf(key); home != p.homes[key] || driver != pool.Driver {
				c.offer(key)
			}
		}
		c.sent = nil // Nobody needs to wait.
	})
}

func (c *change) tellEverything(w *worker) {
	all := node.Desired{Rails: c.rails, Complete: c.settled}
	for key, home := range c.homes {
		if home == w {
			all.Pools = append(all.Pools, c.pools[key])
		}
	}
	for owner, rules := range c.rules {
		all.Rules = append(all.Rules, node.Rules{Ref: owner, Egress: rules})
	}
	for _, s := range w.roster.all() {
		all.Own = append(all.Own, node.Rules{Ref: s.about.Ref, Egress: *s.own.Load()})
	}
	c.tell(w, all)
}

// restore tells a new session everything.
func (p *Pools) restore(w *worker, s *session) {
	p.change(func(c *change) {
		p.to[w] = &line{session: s}
		for key, pool := range p.pools {
			if !w.remote { // It may have come back with other drivers. A cluster rehomes its pools.
				pool.Driver, p.homes[key] = p.placeOf(key)
				p.pools[key] = pool
			}
		}
		c.tellEverything(w)
	})
}

// forget is for a cluster's worker whose session has ended.
func (p *Pools) forget(w *worker) {
	p.change(func(*change) {
		delete(p.to, w)
		maps.DeleteFunc(p.homes, func(_ node.Ref, home *worker) bool { return home == w })
	})
}

func (p *Pools) complete() {
	p.change(func(c *change) {
		p.settled = true
		for w := range p.to {
			c.tellEverything(w)
		}
	})
}
