package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/capacity"
	"bulkhead/runtime/instance"
	"bulkhead/runtime/sandbox"
)

const (
	// retryDelay is the pause after a failed spare, times the failures so far.
	retryDelay = 500 * time.Millisecond
	// diskRetry is the pause after a spare that had no room on the disk.
	diskRetry = 5 * time.Second
	// maxFailures stops a restart loop. The next claim or offer tries again.
	maxFailures = 3
)

func (all *Pools) untilDormant(p *pool) time.Duration {
	return time.Until(p.lastUsed.Add(all.dormantAfter))
}

// plan is what a pool's tender does next.
type plan struct {
	dormant bool
	refill  bool
	driver  string
	// after, if positive, is when to look again if nothing happens before.
	after time.Duration
	// freed, if set, is closed when there may be room for a spare.
	freed <-chan struct{}
}

// plan drops the spares that p no longer wants, and says what else it needs.
func (all *Pools) plan(p *pool) plan {
	all.mu.Lock()
	defer all.mu.Unlock()
	next := plan{after: all.untilDormant(p), driver: p.template.Driver}
	next.dormant = next.after <= 0
	if p.asked > 0 && !next.dormant {
		next.after = min(next.after, replanEvery)
	}
	want := max(p.stats.Warm+p.stats.Extra, p.stats.Min)
	if next.dormant {
		want = p.stats.Min
	}
	if p.refused {
		want = 0
	}
	p.shrinkTo(want)
	wait := time.Until(p.refillAt)
	if len(p.spares) >= p.stats.Warm { // What only demand has added can wait for the end of the burst.
		wait = max(wait, time.Until(p.lastUsed.Add(burstTime/2)))
	}
	switch {
	case p.failures >= maxFailures:
	case len(p.spares) == want:
		p.stats.Err = ""
	case wait > 0:
		next.after = wait
	default:
		if next.refill, next.freed = all.host.Memory.FitsSpare(p.key.Tenant, p.template.Limits.MemoryMB); !next.refill {
			p.stats.Err = capacity.ErrNoRoomForSpare.Message
		}
	}
	return next
}

// tend keeps p at its size until ctx ends.
func (all *Pools) tend(ctx context.Context, p *pool) {
	// While the pool is in use its tenant's network stays up, with a machine
	// prepared, even if it keeps no spares.
	var release func()
	letGo := func() {
		if release != nil {
			release()
			release = nil
		}
	}
	defer letGo()
	for ctx.Err() == nil {
		all.resize(ctx, p)
		next := all.plan(p)
		if next.dormant {
			letGo()
		} else if release == nil {
			release, _ = all.host.Prepare(p.key.Tenant, next.driver) // If this fails, a refill or a claim reports the cause.
		}
		if next.refill {
			all.refill(ctx, p)
			continue
		}
		var timeout <-chan time.Time
		if next.after > 0 {
			timeout = time.After(next.after)
		}
		select {
		case <-p.wake:
		case <-next.freed:
		case <-timeout:
		case <-ctx.Done():
		}
	}
}

// refill adds one spare to p.
func (all *Pools) refill(ctx context.Context, p *pool) {
	all.mu.Lock()
	template, generation := p.template, p.generation
	p.stats.Starting++
	all.mu.Unlock()

	s, err := all.launchSpare(ctx, p.key.Tenant, template)

	all.mu.Lock()
	defer all.mu.Unlock()
	p.stats.Starting--
	switch stale := p.generation != generation || ctx.Err() != nil; {
	case stale && err == nil:
		s.End(sandbox.Stopped())
	case stale || errors.Is(err, capacity.ErrNoRoomForSpare):
	case capacity.LacksDisk(err): // That is no fault of the server's, and passes with no event.
		p.stats.Err, p.refillAt = fault.From(err).Message, time.Now().Add(diskRetry)
	case err != nil:
		all.host.Log.Warn("a spare sandbox did not start", "pool", p.key.ID, "error", err)
		p.fail(err)
	case !s.OnEnd(func(why *sandbox.Ended) { all.lose(p, s, why) }):
		p.fail(s.Ended())
	default:
		s.Offer()
		p.demand.refilled()
		p.spares = append(p.spares, s)
	}
}

// lose is called when a sandbox that was a spare has ended.
func (all *Pools) lose(p *pool, s *instance.Sandbox, why *sandbox.Ended) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.Index(p.spares, s); i >= 0 {
		p.spares = slices.Delete(p.spares, i, i+1)
		if p.nudge(); !s.WasTaken() { // Or else its memory was needed.
			p.fail(why)
		}
	}
}

func (all *Pools) launchSpare(ctx context.Context, tenant string, t sandbox.Template) (*instance.Sandbox, error) {
	// A bake can take long, and must not hold up other pools' restores.
	snap, err := all.host.Bake(ctx, instance.For{Tenant: tenant}, t)
	if err != nil {
		return nil, err
	}
	select {
	case all.refills <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	makeWay := sync.OnceFunc(func() { <-all.refills })
	defer makeWay()
	s, err := all.host.LaunchSpare(ctx, tenant, t)
	if err != nil || snap.BeforeStart {
		return s, err
	}
	patience := all.host.Patience()
	if snap.Partway() { // So can the rest of a start.
		makeWay()
		patience = t.StartLimit(all.host.StartTimeout)
	}
	if err := s.WarmUp(ctx, t.Rehearsal, patience); err != nil {
		s.Destroy()
		return nil, err
	}
	return s, nil
}
