package pool

import (
	"context"
	"time"

	"bulkhead/internal/fault"
)

// A tenant may hold up to this many times the memory that would be left free. So
// one tenant alone gets 80% of the budget, n busy ones get equal shares, and
// there is room left for the next. Spares stop sooner, and give way to claims.
const (
	claimFactor = 4
	spareFactor = 2
)

// ledger counts each sandbox at its memory limit, so a neighbour that uses all
// of its own can't take another's.
type ledger struct {
	budget, total int
	held          map[string]int
}

func (l *ledger) fits(tenant string, mb, factor int) bool {
	free, held := l.budget-l.total-mb, l.held[tenant]
	return free >= 0 && (held == 0 || held+mb <= factor*free)
}

func (l *ledger) add(tenant string, mb int) {
	l.total += mb
	if l.held[tenant] += mb; l.held[tenant] == 0 {
		delete(l.held, tenant)
	}
}

var errNoRoomForSpare = fault.New(fault.Unavailable, "host_full", "The host has no memory left for spare sandboxes.")

// reserve charges mb to tenant. A spare is refused at once if it doesn't fit.
// Anything else evicts spares, then waits a little for a sandbox to end.
func (m *Manager) reserve(ctx context.Context, tenant string, mb int, spare bool) error {
	if mb > m.cfg.MemoryMB {
		return fault.New(fault.Unavailable, "host_full", "The sandbox needs %d MB of memory, and this host has %d MB for all sandboxes. Lower limits.memory_mb.", mb, m.cfg.MemoryMB)
	}
	factor := claimFactor
	if spare {
		factor = spareFactor
	}
	timeout := time.NewTimer(m.cfg.RoomWait)
	defer timeout.Stop()
	for {
		m.mu.Lock()
		if m.memory.fits(tenant, mb, factor) {
			m.memory.add(tenant, mb)
			m.mu.Unlock()
			return nil
		}
		if spare {
			m.mu.Unlock()
			return errNoRoomForSpare
		}
		victim, freed, held := m.takeVictim(tenant), m.freed, m.memory.held[tenant]
		m.mu.Unlock()
		if victim != nil {
			victim.Destroy()
			continue
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timeout.C:
			err := fault.New(fault.Unavailable, "host_full", "The host has no memory for another sandbox of this tenant, which holds %d MB of %d MB. Close a session, or try again later.", held, m.cfg.MemoryMB)
			err.RetryAfter = m.cfg.RoomWait
			return err
		}
	}
}

// takeVictim removes a spare from whichever tenant holds the most memory, among
// claimant and those who hold more than it. The caller holds m.mu.
func (m *Manager) takeVictim(claimant string) *Sandbox {
	var richest *pool
	for _, p := range m.pools {
		held := m.memory.held[p.key.tenant]
		eligible := len(p.spares) > 0 && (p.key.tenant == claimant || held > m.memory.held[claimant])
		if eligible && (richest == nil || held > m.memory.held[richest.key.tenant]) {
			richest = p
		}
	}
	if richest == nil {
		return nil
	}
	richest.nudge()
	return richest.takeSpare()
}

func (m *Manager) unreserve(tenant string, mb int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.memory.add(tenant, -mb)
	close(m.freed)
	m.freed = make(chan struct{})
}
