// Package capacity shares a host's memory and disk between tenants, so that none can crowd
// out another, and calls come before builds.
//
// A running sandbox counts at the memory that it uses. It may start, or grow, only while the rest of its limit
// would fit in its tenant's share. One that grows without that room is paused until there is some, and never killed.
//
// A call's share is worked out as if no build ran. Room is made by the step that loses least: spares go, then
// idle sandboxes sleep, and then the newest build is stopped, to start again later. A tenant's first build
// takes the first two steps too, but stops nothing.
package capacity

import (
	"context"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// ErrNoRoomForSpare is the one refusal of a spare.
var ErrNoRoomForSpare = fault.New(fault.Unavailable, "host_full", "The host has no memory left for spare sandboxes.")

// Occupant is a sandbox that has memory. Only Evict and Suspend block.
type Occupant interface {
	// IsSpare reports whether it waits in a pool. Evict then destroys it, unless it was just claimed.
	IsSpare() bool
	Evict()
	End(why *sandbox.Ended)
	// UsedMB is the memory that it has and the kernel can't take back.
	UsedMB() int
	// Freeze stops it where it is, or lets it run again.
	Freeze(frozen bool)
	// Suspend fails its work in flight, and tries to put it to sleep.
	Suspend(why error)
}

// Claim is one sandbox's memory. It counts at its limit, MB, until Measure is called.
type Claim struct {
	Tenant string
	MB     int
	Spare  bool
	// Build names the work that it is for, if that can wait and be done again.
	Build    string
	Occupant Occupant
	// Asked is when the wait for room began.
	Asked time.Time

	// Memory.mu guards the rest.
	measured bool
	// usedMB is its last measure, and baseMB the least since grewAt, when it was last found growing.
	usedMB, baseMB int
	grewAt         time.Time
	// loans counts the calls of Borrow that are open, and lentMB is their sum.
	loans, lentMB int
	// frozenAt is when it began to wait for room, or zero.
	frozenAt time.Time
	// stopped is set for a build's that was told to end, and suspending while it is asked to sleep.
	stopped, suspending bool
}

func (c *Claim) heldMB() int {
	if c.measured && c.loans == 0 {
		return c.usedMB
	}
	return max(c.usedMB, c.MB+c.lentMB)
}

// MemoryConfig sets up a Memory.
type MemoryConfig struct {
	BudgetMB int
	// Wait is how long a claim waits for room before it is refused, and GrowthWait how long a
	// sandbox stays paused before it is suspended.
	Wait, GrowthWait time.Duration
	// Host returns what all sandboxes use, and what the host could still give them. That may be negative.
	Host func() (usedMB, freeMB int)
	// GrowthMBPerSecond is the fastest that all sandboxes together can take memory.
	GrowthMBPerSecond int
	// SleepIdlest puts a tenant's idlest sandbox to sleep, if that has been idle for so long, and reports whether it did.
	SleepIdlest func(tenant string, idle time.Duration) bool
	// BuildStopped hears of a build before its sandboxes end. It must not block.
	BuildStopped func(build string, why error)
}

// Memory admits sandboxes, and keeps them within a budget while Watch runs. It is safe for concurrent use.
type Memory struct {
	cfg MemoryConfig

	mu sync.Mutex
	// budget is the configured one, or less while the host has less to give.
	budget int
	claims []*Claim // oldest first
	// waiting counts the claims that are making room, which no spare may take.
	waiting int
	freed   chan struct{} // closed and replaced when there may be more room
}

// NewMemory returns one with no claims.
func NewMemory(cfg MemoryConfig) *Memory {
	return &Memory{cfg: cfg, budget: cfg.BudgetMB, freed: make(chan struct{})}
}

// Reserve charges a claim until release is called. A spare is refused at once if it
// doesn't fit. Anything else makes room, then waits a little for a sandbox to end.
func (m *Memory) Reserve(ctx context.Context, c *Claim) (release func(), _ error) {
	if c.MB > m.cfg.BudgetMB {
		return nil, fault.New(fault.Unavailable, "host_full", "The sandbox needs %d MB of memory, and this host has %d MB for all sandboxes. Lower limits.memory_mb.", c.MB, m.cfg.BudgetMB)
	}
	waiting, cancel := context.WithDeadline(ctx, c.Asked.Add(m.cfg.Wait))
	defer cancel()
	// A start or a snapshot that is in the way is over in a moment, so nothing is evicted for it at once.
	moment, cancel := context.WithTimeout(ctx, m.cfg.Wait/5)
	defer cancel()
	for waits := false; ; {
		m.mu.Lock()
		t := m.tally()
		has, isOwed := m.roomFor(t, c)
		if has {
			m.claims = append(m.claims, c)
		} else if !waits && !c.Spare && (isOwed || c.Build == "") {
			waits = true
			m.waiting++
			defer m.stopWaiting()
		}
		freed, patience := m.freed, waiting
		m.mu.Unlock()
		switch {
		case has:
			return func() { m.release(c) }, nil
		case c.Spare:
			return nil, ErrNoRoomForSpare
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case c.Build == "" && moment.Err() == nil && t.all.total == t.calls.total && t.lasting.fits(c.Tenant, 0, c.MB, claimFactor):
			patience = moment
		case m.makeRoom(c, isOwed):
			continue
		case waiting.Err() != nil:
			err := fault.New(fault.Unavailable, "host_full", "The host has no memory for another sandbox of this tenant, which holds %d MB of %d MB. Close a session, or try again later.", t.all.used[c.Tenant], t.all.budget)
			err.RetryAfter = m.cfg.Wait
			return nil, err
		}
		select {
		case <-freed:
		case <-patience.Done():
		}
	}
}

func (m *Memory) stopWaiting() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting--
	m.gained()
}

func (m *Memory) release(c *Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claims = slices.DeleteFunc(m.claims, func(other *Claim) bool { return other == c })
	m.gained()
}

// gained offers new room to the paused sandboxes, and then to the claims that wait. It needs m.mu held.
func (m *Memory) gained() {
	m.review()
	close(m.freed)
	m.freed = make(chan struct{})
}

// roomFor needs m.mu held. A sandbox that is owed room may take it from any tenant. That is
// a call within its tenant's share, and a tenant's first build, so that neither waits for ever.
func (m *Memory) roomFor(t *tally, c *Claim) (has, isOwed bool) {
	switch {
	case c.Spare:
		return t.fitsSpare(c.Tenant, c.MB), false
	case c.Build != "" && !m.isFirstBuild(c):
		return t.all.fits(c.Tenant, 0, c.MB, spareFactor), false
	case c.Build != "":
		return t.all.total+c.MB <= m.cfg.BudgetMB && t.calls.total < m.budget, true
	}
	isOwed = t.calls.fits(c.Tenant, 0, c.MB, claimFactor)
	return isOwed && t.all.total+c.MB <= t.all.budget, isOwed
}

// isFirstBuild reports whether no earlier build of the tenant's holds memory. It needs m.mu held.
func (m *Memory) isFirstBuild(c *Claim) bool {
	i := slices.IndexFunc(m.claims, func(other *Claim) bool { return other.Tenant == c.Tenant && other.Build != "" })
	return i < 0 || m.claims[i].Build == c.Build
}

// Measure has a sandbox that has started count at what it uses from now on. A build's stays at its limit.
func (m *Memory) Measure(c *Claim) {
	if c.Build != "" {
		return
	}
	used := c.Occupant.UsedMB()
	m.mu.Lock()
	defer m.mu.Unlock()
	c.measured, c.usedMB, c.baseMB = true, used, used
	m.gained()
}

// Borrow lets a sandbox run, whatever it grows to, and take mb beyond its limit, until giveBack is called. A
// sleep needs that before it can free anything, so a loan that doesn't fit waits only for other loans, and not for long.
func (m *Memory) Borrow(ctx context.Context, c *Claim, mb int) (giveBack func()) {
	ctx, cancel := context.WithTimeout(ctx, m.cfg.Wait)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	for ctx.Err() == nil && m.tally().all.total-c.heldMB()+c.MB+mb > m.budget && slices.ContainsFunc(m.claims, func(other *Claim) bool { return other != c && other.loans > 0 }) {
		freed := m.freed
		m.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	c.loans, c.lentMB = c.loans+1, c.lentMB+mb
	c.thaw()
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		c.loans, c.lentMB = c.loans-1, c.lentMB-mb
		m.gained()
	}
}

// FitsSpare reports whether a spare would be admitted. freed is closed when that may have changed.
func (m *Memory) FitsSpare(tenant string, mb int) (_ bool, freed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tally().fitsSpare(tenant, mb), m.freed
}

// InUse returns the memory of each tenant that has any. freed is closed when some is released.
func (m *Memory) InUse() (byTenant map[string]int, freed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tally().all.used, m.freed
}

// FreeMB is the memory that no sandbox holds but spares, which give way.
func (m *Memory) FreeMB() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	free := m.budget
	for _, c := range m.claims {
		if !c.Occupant.IsSpare() {
			free -= c.heldMB()
		}
	}
	return max(0, free)
}
