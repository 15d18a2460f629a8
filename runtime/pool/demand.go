package pool

import (
	"context"
	"slices"
	"time"

	"bulkhead/runtime/node"
)

const (
	// maxSpares is the most that demand makes a pool keep.
	maxSpares = 64
	// burstTime is how long claims count as one burst.
	burstTime = 2 * time.Second
	// replanEvery is how often a pool that has grown checks that the plan still has room for that.
	replanEvery = time.Minute
)

// demand remembers how many spares a pool's recent bursts of claims would have needed.
type demand struct {
	// bursts is oldest first, and each is smaller than the one before.
	bursts []burst
	// present counts the claims of the burst under way, less the spares that were made during it.
	present burst
}

type burst struct {
	began time.Time
	size  int
}

func (d *demand) claimed(now time.Time) {
	if now.Sub(d.present.began) > burstTime {
		d.present = burst{began: now}
	}
	d.present.size = min(d.present.size+1, maxSpares)
	d.bursts = append(slices.DeleteFunc(d.bursts, func(b burst) bool { return b.size <= d.present.size }), d.present)
}

func (d *demand) refilled() { d.present.size = max(0, d.present.size-1) }

// largest forgets the bursts from before a time, and returns the largest of the rest.
func (d *demand) largest(since time.Time) int {
	if d.bursts = slices.DeleteFunc(d.bursts, func(b burst) bool { return b.began.Before(since) }); len(d.bursts) == 0 {
		return 0
	}
	return d.bursts[0].size
}

// resize sets how many spares p keeps beyond its size. It waits until no claim is being served by a
// restore, since making those spares would slow that.
func (all *Pools) resize(ctx context.Context, p *pool) {
	all.mu.Lock()
	wanted := max(0, p.demand.largest(time.Now().Add(-all.dormantAfter))-p.stats.Warm)
	if p.stats.Warm == 0 {
		wanted = 0
	}
	p.stats.Extra, p.asked = min(p.stats.Extra, wanted), min(p.asked, wanted)
	due := wanted > 0 && p.missing == 0 && (wanted != p.asked || time.Since(p.askedAt) >= replanEvery)
	all.mu.Unlock()
	if !due {
		return
	}
	reply, _ := all.host.Front.Ask(ctx, node.Question{Kind: node.SpareRoom, Tenant: p.key.Tenant}) // Then there is none.
	all.mu.Lock()
	defer all.mu.Unlock()
	room := reply.Count
	for key, other := range all.pools {
		if key.Tenant == p.key.Tenant && other != p {
			room -= other.stats.Extra
		}
	}
	p.stats.Extra, p.asked, p.askedAt = min(wanted, max(0, room)), wanted, time.Now()
}
