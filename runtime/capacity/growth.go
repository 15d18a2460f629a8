package capacity

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// slackMB is what a sandbox may take without that counting as growth, so that a quiet one is never paused.
	slackMB = 8
	// Each sandbox is measured when their sum has moved by movedMB, and at least once in slowest.
	movedMB           = 32
	quickest, slowest = 10 * time.Millisecond, time.Second
)

// Watch measures the sandboxes, pauses those that grow without room, and makes room, until ctx ends.
// No kernel event tells of growth on both versions of cgroups, so it looks more often as less is free.
func (m *Memory) Watch(ctx context.Context) {
	// Making room takes seconds, in which the measuring must go on.
	measured := make(chan struct{}, 1)
	var relieving sync.WaitGroup
	defer relieving.Wait()
	defer close(measured)
	relieving.Go(func() {
		for range measured {
			for more := true; more && ctx.Err() == nil; {
				more = m.relieve()
			}
		}
	})
	var lastMB int
	var lastAt time.Time
	for {
		usedMB, freeMB := m.cfg.Host()
		if max(usedMB-lastMB, lastMB-usedMB) >= movedMB || time.Since(lastAt) >= slowest {
			lastMB, lastAt = usedMB, time.Now()
			m.measureAll(usedMB + freeMB)
			select {
			case measured <- struct{}{}:
			default:
			}
		}
		// By the next look, at most an eighth of what is free has gone.
		eighth := min(m.cfg.BudgetMB-usedMB, freeMB) / 8
		select {
		case <-time.After(min(max(time.Duration(eighth)*time.Second/time.Duration(m.cfg.GrowthMBPerSecond), quickest), slowest)):
		case <-ctx.Done():
			return
		}
	}
}

// measureAll takes the most that the host could give to sandboxes.
func (m *Memory) measureAll(hostMB int) {
	m.mu.Lock()
	claims := slices.DeleteFunc(slices.Clone(m.claims), func(c *Claim) bool { return !c.measured })
	m.mu.Unlock()
	used := make([]int, len(claims))
	for i, c := range claims {
		used[i] = c.Occupant.UsedMB()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.budget = min(m.cfg.BudgetMB, max(0, hostMB))
	for i, c := range claims {
		if c.loans > 0 { // Its snapshot may be charged to it.
			continue
		}
		if c.usedMB, c.baseMB = used[i], min(c.baseMB, used[i]); c.usedMB > c.baseMB+slackMB {
			c.baseMB, c.grewAt = c.usedMB, time.Now()
		}
	}
	m.gained()
}

// review lets each sandbox that is growing run on, or pauses it. It needs m.mu held.
func (m *Memory) review() {
	t := m.tally()
	growing := slices.DeleteFunc(slices.Clone(m.claims), func(c *Claim) bool {
		return !c.measured || c.loans > 0 || time.Since(c.grewAt) > slowest && c.frozenAt.IsZero() && !t.isOver(c.Tenant)
	})
	// Growth is noticed a moment late, which can leave no sandbox within its share. So the one that is nearest to its
	// limit may go further, and the others leave it the room. Once its call has ended it can sleep, and the next goes on.
	slices.SortStableFunc(growing, func(a, b *Claim) int { return (a.MB - a.usedMB) - (b.MB - b.usedMB) })
	free, nearest := t.all.budget-t.all.total, true
	for _, c := range growing {
		left := free - m.restMB(c)
		mayFinish := nearest && left >= movedMB && t.lasting.fits(c.Tenant, 0, -c.usedMB, finishFactor) // Its own growth doesn't stop it.
		switch {
		case mayFinish || left >= 0 && m.isOwedGrowth(t, c):
			if c.thaw(); nearest {
				free, nearest = left-t.all.budget/16, false
			}
		case c.frozenAt.IsZero():
			c.frozenAt = time.Now()
			c.Occupant.Freeze(true)
		}
	}
}

// isOver reports whether a tenant's sandboxes must wait even before they have grown. Each could otherwise take a
// little before it is noticed, and all of them together what is left.
func (t *tally) isOver(tenant string) bool {
	free, used, largest := t.lasting.budget-t.lasting.total, t.lasting.used[tenant], t.largest[tenant]
	return free < 0 || used > largest && (used > overFactor*free || 4*free < 5*largest)
}

// restMB is the room that a sandbox needs in order to grow.
func (m *Memory) restMB(c *Claim) int { return min(max(0, c.MB-c.usedMB), m.stepMB()) }

func (m *Memory) isOwedGrowth(t *tally, c *Claim) bool {
	return t.lasting.fits(c.Tenant, c.usedMB, m.restMB(c), claimFactor)
}

func (c *Claim) thaw() {
	if !c.frozenAt.IsZero() {
		c.frozenAt, c.grewAt = time.Time{}, time.Now()
		c.Occupant.Freeze(false)
	}
}
