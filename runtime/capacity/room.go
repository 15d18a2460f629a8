package capacity

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// restedFor is how long a sandbox must have been idle to sleep for room that nobody waits for yet.
const restedFor = 10 * time.Second

var errMadeWay = &fault.Error{
	Kind: fault.Unavailable, Code: "host_full", RetryAfter: time.Second,
	Message: "Calls needed the build's memory. It starts again when there is room.",
}

var errWaitedTooLong = &fault.Error{
	Kind: fault.Unavailable, Code: "host_full", RetryAfter: 5 * time.Second,
	Message: "The sandbox needed more memory than the host had free, so it was put to sleep with all that it held. Try again shortly.",
}

// makeRoom takes the step that loses least, for a claim that is to start or to grow. It reports whether
// memory may be free already.
func (m *Memory) makeRoom(c *Claim, isOwed bool) bool {
	if c.Build != "" && !isOwed {
		return false
	}
	if m.evictSpare() {
		return true
	}
	m.mu.Lock()
	t, waited := m.tally(), time.Since(c.Asked)
	if c.measured {
		waited = time.Since(cmp.Or(c.frozenAt, time.Now()))
	}
	m.mu.Unlock()
	used := t.lasting.used
	for _, tenant := range slices.SortedFunc(maps.Keys(used), func(a, b string) int { return used[b] - used[a] }) {
		// A tenant that is at its share takes nothing from one that holds less.
		if (isOwed || used[tenant] >= used[c.Tenant]) && m.cfg.SleepIdlest(tenant, 0) {
			return true
		}
	}
	if c.Build != "" {
		return false
	}
	if isOwed {
		m.stopNewestBuild(c)
		return false
	}
	// A tenant that holds little is not kept waiting long by one that has outgrown its share.
	return waited >= m.cfg.Wait/2 && m.suspend(func(other *Claim) bool { return used[other.Tenant] > 2*(used[c.Tenant]+c.MB) })
}

// suspend puts to sleep the sandbox that has been paused longest, of those that are chosen. It reports whether one slept.
func (m *Memory) suspend(chosen func(*Claim) bool) bool {
	m.mu.Lock()
	var longest *Claim
	for _, c := range m.claims {
		if !c.frozenAt.IsZero() && !c.suspending && chosen(c) && (longest == nil || c.frozenAt.Before(longest.frozenAt)) {
			longest = c
		}
	}
	if longest == nil {
		m.mu.Unlock()
		return false
	}
	longest.suspending = true
	m.mu.Unlock()
	longest.Occupant.Suspend(errWaitedTooLong)
	m.mu.Lock()
	defer m.mu.Unlock()
	if longest.suspending = false; !longest.frozenAt.IsZero() { // It couldn't sleep, so the others get their turn.
		longest.frozenAt = time.Now()
	}
	return !slices.Contains(m.claims, longest)
}

// evictSpare destroys a spare of the tenant that holds the most, and reports whether any tenant had one.
func (m *Memory) evictSpare() bool {
	m.mu.Lock()
	var victim *Claim
	used := m.tally().all.used
	for _, c := range m.claims {
		if c.Occupant.IsSpare() && (victim == nil || used[c.Tenant] > used[victim.Tenant]) {
			victim = c
		}
	}
	m.mu.Unlock()
	if victim != nil {
		victim.Occupant.Evict()
	}
	return victim != nil
}

// stopNewestBuild does nothing if c has room by now, or while the last build that was stopped still holds memory.
func (m *Memory) stopNewestBuild(c *Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, needMB := m.tally().all, c.MB
	if c.measured {
		needMB = m.restMB(c)
	}
	if all.total+needMB <= all.budget || slices.ContainsFunc(m.claims, func(c *Claim) bool { return c.stopped }) {
		return
	}
	for _, newest := range slices.Backward(m.claims) {
		if newest.Build != "" {
			m.stopBuild(newest.Build, errMadeWay)
			return
		}
	}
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
			c.stopped = true
			c.Occupant.End(&sandbox.Ended{Reason: fault.From(why).Message})
		}
	}
}

// relieve takes one step towards room for the paused sandboxes, or else for each tenant's next one. It
// reports whether there may be another to take at once.
func (m *Memory) relieve() bool {
	m.mu.Lock()
	t := m.tally()
	var poorest *Claim
	for _, c := range m.claims {
		if !c.frozenAt.IsZero() && (poorest == nil || t.lasting.used[c.Tenant] < t.lasting.used[poorest.Tenant]) {
			poorest = c
		}
	}
	isOwed := poorest != nil && m.isOwedGrowth(t, poorest)
	m.mu.Unlock()
	if poorest == nil {
		tenant, short := t.short(0)
		return short && (m.evictSpare() || m.cfg.SleepIdlest(tenant, restedFor))
	}
	return m.makeRoom(poorest, isOwed) || m.suspend(func(c *Claim) bool { return time.Since(c.frozenAt) >= m.cfg.GrowthWait })
}
