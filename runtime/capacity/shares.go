package capacity

// A tenant may hold up to this many times the memory that would be left free. So one tenant alone gets
// 80% of the budget, n busy ones get equal shares, and there is room left for the next.
const (
	claimFactor = 4
	// Spares, and a tenant's builds beyond its first, stop sooner.
	spareFactor = 2
	// Beyond overFactor all of its sandboxes are paused, but for one that may finish, up to finishFactor.
	overFactor, finishFactor = 5, 8
)

// shares is who holds how much of a budget.
type shares struct {
	budget, total int
	used          map[string]int
}

// fits reports whether a tenant may take mb more, for a sandbox that has own already. Its only
// sandbox may take all that is free.
func (s *shares) fits(tenant string, own, mb, factor int) bool {
	free, used := s.budget-s.total-mb, s.used[tenant]
	return free >= 0 && (used <= own || used+mb <= factor*free)
}

func (s *shares) add(tenant string, mb int) {
	if s.total += mb; mb != 0 {
		s.used[tenant] += mb
	}
}

// tally is the claims added up, in the three ways that decisions need.
type tally struct {
	// all is what is set aside now, and calls the same without builds.
	all, calls shares
	// lasting is calls once the starts and snapshots that are under way have ended.
	lasting shares
	// largest is the highest limit among each tenant's sandboxes that are not spares, up to stepMB.
	largest map[string]int
	// wanted says that some sandbox waits for room, to start or to grow.
	wanted bool
}

// tally needs m.mu held.
func (m *Memory) tally() *tally {
	empty := func() shares { return shares{budget: m.budget, used: map[string]int{}} }
	t := &tally{empty(), empty(), empty(), map[string]int{}, m.waiting > 0}
	for _, c := range m.claims {
		t.wanted = t.wanted || !c.frozenAt.IsZero()
		if t.all.add(c.Tenant, c.heldMB()); c.Build != "" {
			continue
		}
		t.calls.add(c.Tenant, c.heldMB())
		if t.lasting.add(c.Tenant, c.usedMB); c.measured && !c.Occupant.IsSpare() {
			t.largest[c.Tenant] = max(t.largest[c.Tenant], min(c.MB, m.stepMB()))
		}
	}
	// A build seldom uses its limit, so that counts against the configured budget, and not against what the host has left.
	t.all.budget = min(m.cfg.BudgetMB, m.budget+t.all.total-t.calls.total)
	return t
}

// stepMB is the most room that a sandbox needs in order to grow. One with a limit near the budget
// would otherwise need an empty host.
func (m *Memory) stepMB() int { return m.budget / 4 }

// short returns a tenant that would have no room for one more sandbox like its largest, if mb were
// taken by another. Of several, it is the one that holds most.
func (t *tally) short(mb int) (tenant string, found bool) {
	after := shares{t.lasting.budget - mb, t.lasting.total, t.lasting.used}
	for other, largest := range t.largest {
		if !after.fits(other, 0, largest, claimFactor) && (!found || after.used[other] > after.used[tenant]) {
			tenant, found = other, true
		}
	}
	return tenant, found
}

// fitsSpare refuses one that would only be evicted again.
func (t *tally) fitsSpare(tenant string, mb int) bool {
	_, short := t.short(mb)
	return !short && !t.wanted && t.all.fits(tenant, 0, mb, spareFactor)
}
