// Package capacity shares a host's memory and disk between tenants, so that none can crowd
// out another, and calls come before builds.
package capacity

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// A tenant may hold up to this many times the memory that would be left free. So
// one tenant alone gets 80% of the budget, n busy ones get equal shares, and
// there is room left for the next. Spares stop sooner, and give way to claims.
const (
	claimFactor = 4
	spareFactor = 2
)

// shares count each sandbox at its memory limit, so a neighbour that uses all
// of its own can't take another's.
type shares struct {
	budget, total int
	used          map[string]int
}

func (l *shares) fits(tenant string, mb, factor int) bool {
	free, used := l.budget-l.total-mb, l.used[tenant]
	return free >= 0 && (used == 0 || used+mb <= factor*free)
}

func (l *shares) add(tenant string, mb int) {
	l.total += mb
	if l.used[tenant] += mb; l.used[tenant] == 0 {
		delete(l.used, tenant)
	}
}

// ErrNoRoomForSpare is the one refusal of a spare.
var ErrNoRoomForSpare = fault.New(fault.Unavailable, "host_full", "The host has no memory left for spare sandboxes.")

var errMadeWay = &fault.Error{
	Kind: fault.Unavailable, Code: "host_full", RetryAfter: time.Second,
	Message: "Calls needed the build's memory. It starts again when there is room.",
}

// Occupant is a sandbox that has memory.
type Occupant interface {
	// IsSpare reports whether it waits in a pool. Evict then destroys it, unless it was just claimed.
	IsSpare() bool
	Evict()
	End(why *sandbox.Ended)
}

// Claim is one sandbox's memory.
type Claim struct {
	Tenant string
	MB     int
	Spare  bool
	// Build names the work that it is for, if that can wait and be done again.
	Build    string
	Occupant Occupant
}

// MemoryConfig sets up a Memory.
type MemoryConfig struct {
	BudgetMB int
	// Wait is how long a claim waits for room before it is refused.
	Wait time.Duration
	// SleepIdlest puts a tenant's idlest sandbox to sleep, and reports whether there was one.
	SleepIdlest func(tenant string) bool
	// BuildStopped hears of a build before its sandboxes end. It must not block.
	BuildStopped func(build string, why error)
}

// Memory admits sandboxes. It is safe for concurrent use.
type Memory struct {
	cfg MemoryConfig

	mu sync.Mutex
	// building is the part of all that builds hold.
	all, building shares
	claims        []*Claim // oldest first
	// stopped has the claims of builds that were stopped, until their memory is free.
	stopped map[*Claim]bool
	freed   chan struct{} // closed and replaced when memory is released
}

// NewMemory returns one with no claims.
func NewMemory(cfg MemoryConfig) *Memory {
	return &Memory{
		cfg: cfg, all: shares{budget: cfg.BudgetMB, used: map[string]int{}}, building: shares{used: map[string]int{}},
		stopped: map[*Claim]bool{}, freed: make(chan struct{}),
	}
}

// Reserve charges a claim until release is called. A spare is refused at once if it
// doesn't fit. Anything else makes room, then waits a little for a sandbox to end.
func (m *Memory) Reserve(ctx context.Context, c *Claim) (release func(), _ error) {
	if c.MB > m.cfg.BudgetMB {
		return nil, fault.New(fault.Unavailable, "host_full", "The sandbox needs %d MB of memory, and this host has %d MB for all sandboxes. Lower limits.memory_mb.", c.MB, m.cfg.BudgetMB)
	}
	waiting, cancel := context.WithTimeout(ctx, m.cfg.Wait)
	defer cancel()
	for {
		m.mu.Lock()
		has, isOwed := m.roomFor(c)
		if has {
			m.claims = append(m.claims, c)
			m.count(c, c.MB)
		}
		freed, used := m.freed, m.all.used[c.Tenant]
		m.mu.Unlock()
		switch {
		case has:
			return func() { m.release(c) }, nil
		case c.Spare:
			return nil, ErrNoRoomForSpare
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case waiting.Err() != nil:
			err := fault.New(fault.Unavailable, "host_full", "The host has no memory for another sandbox of this tenant, which holds %d MB of %d MB. Close a session, or try again later.", used, m.cfg.BudgetMB)
			err.RetryAfter = m.cfg.Wait
			return nil, err
		case !m.makeRoom(c, isOwed):
			select {
			case <-freed:
			case <-waiting.Done():
			}
		}
	}
}

// count needs m.mu held.
func (m *Memory) count(c *Claim, mb int) {
	if m.all.add(c.Tenant, mb); c.Build != "" {
		m.building.add(c.Tenant, mb)
	}
}

func (m *Memory) release(c *Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.claims = slices.DeleteFunc(m.claims, func(other *Claim) bool { return other == c })
	m.count(c, -c.MB)
	delete(m.stopped, c)
	close(m.freed)
	m.freed = make(chan struct{})
}

// roomFor needs m.mu held. A sandbox that is owed room may take it from any tenant. That is
// a call that only builds are in the way of, and a tenant's first build, so that neither waits for ever.
func (m *Memory) roomFor(c *Claim) (has, isOwed bool) {
	switch {
	case c.Spare || c.Build != "" && !m.isFirstBuild(c):
		return m.all.fits(c.Tenant, c.MB, spareFactor), false
	case c.Build != "":
		isOwed = true
	default:
		calls := shares{m.all.budget, m.all.total - m.building.total, map[string]int{c.Tenant: m.all.used[c.Tenant] - m.building.used[c.Tenant]}}
		isOwed = calls.fits(c.Tenant, c.MB, claimFactor)
	}
	return isOwed && m.all.total+c.MB <= m.all.budget, isOwed
}

// isFirstBuild reports whether no earlier build of the tenant's holds memory. It needs m.mu held.
func (m *Memory) isFirstBuild(c *Claim) bool {
	i := slices.IndexFunc(m.claims, func(other *Claim) bool { return other.Tenant == c.Tenant && other.Build != "" })
	return i < 0 || m.claims[i].Build == c.Build
}

// makeRoom takes the step that loses least, and reports whether memory may be free already.
func (m *Memory) makeRoom(c *Claim, isOwed bool) bool {
	if c.Build != "" && !isOwed {
		return false
	}
	m.mu.Lock()
	victim := m.victim(c.Tenant, isOwed)
	richest := slices.SortedFunc(maps.Keys(m.all.used), func(a, b string) int { return m.all.used[b] - m.all.used[a] })
	m.mu.Unlock()
	switch {
	case victim != nil:
		victim.Occupant.Evict()
		return true
	case !isOwed:
		return false
	case slices.ContainsFunc(richest, m.cfg.SleepIdlest):
		return true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	has, isOwed := m.roomFor(c)
	if !has && isOwed && c.Build == "" && len(m.stopped) == 0 {
		for _, newest := range slices.Backward(m.claims) {
			if newest.Build != "" {
				m.stopBuild(newest.Build, errMadeWay)
				break
			}
		}
	}
	return has
}

// victim is a spare of whichever tenant holds the most memory: among all, or among
// claimant and those who hold more than it. It needs m.mu held.
func (m *Memory) victim(claimant string, amongAll bool) (victim *Claim) {
	for _, c := range m.claims {
		used := m.all.used[c.Tenant]
		eligible := c.Occupant.IsSpare() && (amongAll || c.Tenant == claimant || used > m.all.used[claimant])
		if eligible && (victim == nil || used > m.all.used[victim.Tenant]) {
			victim = c
		}
	}
	return victim
}

// StopBuild ends a build's sandboxes.
func (m *Memory) StopBuild(build string, why error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopBuild(build, why)
}

func (m *Memory) stopBuild(build string, why error) {
	m.cfg.BuildStopped(build, why)
	for _, c := range m.claims {
		if c.Build == build {
			m.stopped[c] = true
			c.Occupant.End(&sandbox.Ended{Reason: fault.From(why).Message})
		}
	}
}

// FitsSpare reports whether a spare would be admitted. freed is closed when that may have changed.
func (m *Memory) FitsSpare(tenant string, mb int) (_ bool, freed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.all.fits(tenant, mb, spareFactor), m.freed
}

// InUse returns the memory of each tenant that has any. freed is closed when some is released.
func (m *Memory) InUse() (byTenant map[string]int, freed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.all.used), m.freed
}

// FreeMB is the memory that no sandbox holds but spares, which give way.
func (m *Memory) FreeMB() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	free := m.all.budget - m.all.total
	for _, c := range m.claims {
		if c.Occupant.IsSpare() {
			free += c.MB
		}
	}
	return free
}
