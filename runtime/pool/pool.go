// Package pool keeps restored copies of each server ready, so that a claim waits for no start.
// A sandbox is handed out once, and never returns to a pool.
//
// A copy that waits in a pool is a spare. A pool that has had no claim for a while is dormant, and shrinks to
// its minimum. One whose last claim the tenant's plan forbade keeps no spares until a claim is granted.
package pool

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/instance"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Pools is all the pools of one worker. It is safe for concurrent use.
type Pools struct {
	host *instance.Host
	// dormantAfter is how long a pool goes unclaimed before it shrinks to its Min.
	dormantAfter time.Duration
	// refills bounds background restores. Waiters are served in order, and a pool
	// queues anew for each spare, so a large pool doesn't starve a small one.
	refills chan struct{}
	ctx     context.Context
	cancel  context.CancelFunc
	tending sync.WaitGroup

	mu    sync.Mutex
	pools map[node.Ref]*pool // by tenant and name
}

// pool is guarded by Pools.mu, but for key, wake and stop.
type pool struct {
	key  node.Ref
	wake chan struct{}
	stop context.CancelFunc

	template sandbox.Template
	// generation counts templates, so that a spare of an old one is not added late.
	generation int
	spares     []*instance.Sandbox
	lastUsed   time.Time
	// refillAt is the earliest that the next spare may be started.
	refillAt time.Time
	failures int
	refused  bool
	stats    node.PoolStats

	demand demand
	// missing counts the claims that are being served by a restore.
	missing int
	// asked is how many extra spares it wanted when it last asked about the plan, at askedAt.
	asked   int
	askedAt time.Time
}

// New returns Pools with none in it.
func New(host *instance.Host, dormantAfter time.Duration) *Pools {
	all := &Pools{host: host, dormantAfter: dormantAfter, refills: make(chan struct{}, max(1, runtime.NumCPU()/2)), pools: map[node.Ref]*pool{}}
	all.ctx, all.cancel = context.WithCancel(context.Background())
	return all
}

// Close stops refilling. The spares end with the host.
func (all *Pools) Close() {
	all.mu.Lock()
	all.cancel()
	all.mu.Unlock()
	all.tending.Wait()
}

// Set declares, changes or withdraws each of some pools, and withdraws the rest of the tenants
// for which complete is true. A new template replaces the spares. Claimed sandboxes live on.
func (all *Pools) Set(some []node.Pool, complete func(tenant string) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	wanted := map[node.Ref]bool{}
	for _, spec := range some {
		key := node.Ref{Tenant: spec.Tenant, ID: spec.Name}
		if wanted[key] = spec.Template != nil; wanted[key] && all.ctx.Err() == nil {
			all.offer(key, spec)
		} else {
			all.withdraw(key)
		}
	}
	for key := range all.pools {
		if !wanted[key] && complete(key.Tenant) {
			all.withdraw(key)
		}
	}
}

func (all *Pools) offer(key node.Ref, spec node.Pool) {
	p := all.pools[key]
	if p == nil {
		ctx, stop := context.WithCancel(all.ctx)
		p = &pool{key: key, wake: make(chan struct{}, 1), stop: stop}
		all.pools[key] = p
		all.tending.Go(func() { all.tend(ctx, p) })
	}
	t := *spec.Template
	if t.Rehearsal, t.Driver = spec.Rehearsal, spec.Driver; !p.template.Equal(t) || p.template.Driver != t.Driver || !slices.Equal(p.template.Rehearsal, t.Rehearsal) {
		p.template = t
		p.replaceSpares()
	}
	if !spec.Lazy {
		p.lastUsed = time.Now()
	}
	if t.DataMB > 0 { // A copy is restored onto its folder.
		spec.Size = node.Size{}
	}
	p.stats.Size, p.refused, p.refillAt, p.failures, p.stats.Err = spec.Size, spec.Refused, time.Time{}, 0, ""
	p.askedAt = time.Time{}
	p.nudge()
}

func (all *Pools) withdraw(key node.Ref) {
	if p := all.pools[key]; p != nil {
		delete(all.pools, key)
		p.replaceSpares()
		p.stop()
	}
}

// Recycle replaces the spares of an owner's pool if any of them is stale, or with no such test
// in any case, and tries again if they had been failing.
func (all *Pools) Recycle(owner node.Ref, stale func(*instance.Sandbox) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for key, p := range all.pools {
		if key.Tenant != owner.Tenant || p.template.Owner != owner.ID {
			continue
		}
		if stale == nil || slices.ContainsFunc(p.spares, stale) {
			p.replaceSpares()
		}
		p.refillAt, p.failures = time.Time{}, 0
		p.nudge()
	}
}

// Claim returns a sandbox that nobody has used: a spare, or else a fresh restore. A pool
// that is on another driver than one that is named is passed over.
func (all *Pools) Claim(ctx context.Context, tenant, driver string, claim node.Claim) (*instance.Sandbox, error) {
	if disk := all.host.Disk; disk.OverShare(disk.LastUsed(tenant)) != nil {
		if err := all.host.Storage().Check(tenant, true); err != nil {
			return nil, err
		}
	}
	all.mu.Lock()
	p := all.pools[node.Ref{Tenant: tenant, ID: claim.Pool}]
	if p == nil || driver != "" && p.template.Driver != driver {
		if all.mu.Unlock(); claim.Template == nil {
			return nil, node.ErrNoPool
		}
		claim.Template.Driver = driver
		return all.host.Launch(ctx, instance.For{Tenant: tenant}, *claim.Template, claim.Scope)
	}
	p.lastUsed, p.failures = time.Now(), 0
	p.demand.claimed(p.lastUsed)
	// A burst of claims must not put the refill off for ever.
	if p.refillAt.Before(p.lastUsed) && len(p.spares) >= p.stats.Warm {
		p.refillAt = p.lastUsed.Add(instance.RestAfterClaim)
	}
	p.nudge()
	template, s := p.template, p.takeSpare()
	if s != nil {
		p.stats.Hits++
	} else {
		p.stats.Misses++
		p.missing++
	}
	all.mu.Unlock()
	if s == nil {
		var err error
		s, err = all.host.Launch(ctx, instance.For{Tenant: tenant}, template, claim.Scope)
		all.mu.Lock()
		p.missing--
		p.nudge()
		all.mu.Unlock()
		if err != nil {
			return nil, err
		}
	}
	all.Count(s, claim.Pool)
	return s, nil
}

// Count has a sandbox count as in use in a pool of its tenant's, if there is one of that name.
func (all *Pools) Count(s *instance.Sandbox, name string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := all.pools[node.Ref{Tenant: s.Ref().Tenant, ID: name}]
	if p != nil && s.OnEnd(func(*sandbox.Ended) {
		all.mu.Lock()
		defer all.mu.Unlock()
		p.stats.InUse--
	}) {
		p.stats.InUse++
	}
}

// Stats describes a tenant's pools, by name.
func (all *Pools) Stats(tenant string) (list []node.PoolStats) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for key, p := range all.pools {
		if key.Tenant == tenant {
			stats := p.stats
			stats.Name, stats.Spare, stats.Dormant = key.ID, len(p.spares), all.untilDormant(p) <= 0
			list = append(list, stats)
		}
	}
	slices.SortFunc(list, func(a, b node.PoolStats) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// Templates returns the pools' templates, by tenant.
func (all *Pools) Templates() map[string][]sandbox.Template {
	all.mu.Lock()
	defer all.mu.Unlock()
	templates := map[string][]sandbox.Template{}
	for key, p := range all.pools {
		templates[key.Tenant] = append(templates[key.Tenant], p.template)
	}
	return templates
}

func (p *pool) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// takeSpare returns the oldest spare that is still alive, or nil.
func (p *pool) takeSpare() *instance.Sandbox {
	for len(p.spares) > 0 {
		s := p.spares[0]
		if p.spares = slices.Delete(p.spares, 0, 1); s.Take() {
			return s
		}
	}
	return nil
}

func (p *pool) shrinkTo(n int) {
	for len(p.spares) > n {
		if s := p.takeSpare(); s != nil {
			s.End(sandbox.Stopped())
		}
	}
}

func (p *pool) replaceSpares() {
	p.generation++
	p.shrinkTo(0)
}

// fail records a spare that didn't start, or didn't last.
func (p *pool) fail(err error) {
	p.failures++
	p.refillAt = time.Now().Add(time.Duration(p.failures) * retryDelay)
	p.stats.Err = fault.From(err).Message
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		p.stats.Err = ended.Reason
	}
	p.nudge()
}
