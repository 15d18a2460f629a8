package capacity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/sandbox"
)

func TestSharesStayInBudgetAndLeaveRoomForANewcomer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 512
		greedy := rapid.IntRange(1, 5).Draw(t, "tenants")
		l := shares{budget: size * rapid.IntRange(40, 400).Draw(t, "sandboxes"), used: map[string]int{}}
		for took := true; took; {
			took = false
			for i := range greedy {
				if tenant := strconv.Itoa(i); l.fits(tenant, 0, size, claimFactor) {
					l.add(tenant, size)
					took = true
				}
			}
		}
		if l.total > l.budget || l.total < l.budget*3/4 {
			t.Fatalf("they took %d of %d", l.total, l.budget)
		}
		for tenant, used := range inorder.Map(l.used) {
			if difference := used - l.used["0"]; max(difference, -difference) > size {
				t.Fatalf("tenant %s holds an unequal share: %v", tenant, l.used)
			}
		}
		if !l.fits("newcomer", 0, size, claimFactor) {
			t.Fatalf("no room is left in %d after %v", l.budget, l.used)
		}
	})
}

// guest is a sandbox on a pretended host. It takes memory until it has what it wants, unless it is frozen.
type guest struct {
	host          *pretended
	claim         Claim
	release       func()
	used, wants   int
	spare, frozen bool
	// busy says that it has a call even when it wants no more.
	busy    bool
	freezes int
	fate    string
}

// pretended is a host whose guests grow by stepMB in each step between them.
type pretended struct {
	*Memory
	mu      sync.Mutex
	guests  []*guest
	freeMB  int
	peakMB  int
	stopped []string
}

const stepMB, step = 20, 10 * time.Millisecond

func pretend(t *testing.T, budgetMB int) *pretended {
	h := &pretended{freeMB: 1 << 20}
	h.Memory = NewMemory(MemoryConfig{
		BudgetMB: budgetMB, Wait: 5 * time.Second, GrowthWait: 30 * time.Second, GrowthMBPerSecond: stepMB * int(time.Second/step),
		BuildStopped: func(build string, _ error) { h.stopped = append(h.stopped, build) },
		Host: func() (int, int) {
			h.mu.Lock()
			defer h.mu.Unlock()
			return h.usedMB(), h.freeMB - h.usedMB()
		},
		SleepIdlest: func(tenant string, _ time.Duration) bool {
			idle := h.find(func(g *guest) bool { return g.claim.Tenant == tenant && !g.spare && !g.busy && g.used >= g.wants })
			if len(idle) > 0 {
				idle[0].leave("asleep")
			}
			return len(idle) > 0
		},
	})
	go h.Watch(t.Context())
	go func() {
		for turn := 0; t.Context().Err() == nil; turn++ {
			time.Sleep(step)
			growing := h.find(func(g *guest) bool { return !g.frozen && g.used < g.wants })
			h.mu.Lock()
			if len(growing) > 0 {
				g := growing[turn%len(growing)]
				g.used = min(g.used+stepMB, g.wants)
			}
			h.peakMB = max(h.peakMB, h.usedMB())
			h.mu.Unlock()
		}
	}()
	t.Cleanup(func() { time.Sleep(time.Second) })
	return h
}

func (h *pretended) usedMB() (sum int) {
	for _, g := range h.guests {
		if g.fate == "" {
			sum += g.used
		}
	}
	return sum
}

// find looks among the guests that are still there.
func (h *pretended) find(match func(*guest) bool) []*guest {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.guests), func(g *guest) bool { return g.fate != "" || !match(g) })
}

func (h *pretended) start(c Claim, usedMB int, busy bool) (g *guest, err error) {
	g = &guest{host: h, claim: c, used: usedMB, spare: c.Spare, busy: busy}
	g.claim.Occupant, g.claim.Asked = g, time.Now()
	if g.release, err = h.Reserve(context.Background(), &g.claim); err == nil {
		h.change(func() { h.guests = append(h.guests, g) })
		h.Measure(&g.claim)
	}
	return g, err
}

func (h *pretended) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
}

func (g *guest) leave(fate string) {
	time.Sleep(100 * time.Millisecond)
	g.host.change(func() { g.fate = fate })
	g.release()
}

func (g *guest) IsSpare() (spare bool) {
	g.host.change(func() { spare = g.spare && g.fate == "" })
	return spare
}

func (g *guest) UsedMB() (used int) {
	g.host.change(func() { used = g.used })
	return used
}

func (g *guest) Freeze(frozen bool) {
	g.host.change(func() { g.frozen, g.freezes = frozen, g.freezes+1 })
}
func (g *guest) Evict()             { g.leave("evicted") }
func (g *guest) Suspend(error)      { g.leave("suspended") }
func (g *guest) End(*sandbox.Ended) { go g.leave("ended") }

func (h *pretended) fates(guests ...*guest) (fates []string) {
	h.change(func() {
		for _, g := range guests {
			fates = append(fates, cmp.Or(g.fate, "there"))
		}
	})
	return fates
}

func TestACallTakesSparesThenIdleSandboxesThenTheNewestBuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pretend(t, 100)
		spare, _ := h.start(Claim{Tenant: "warm", MB: 25, Spare: true}, 25, false)
		older, _ := h.start(Claim{Tenant: "a", MB: 25, Build: "older"}, 25, true)
		newer, _ := h.start(Claim{Tenant: "b", MB: 25, Build: "newer"}, 25, true)
		idle, _ := h.start(Claim{Tenant: "idle", MB: 10}, 10, false)
		if _, err := h.start(Claim{Tenant: "late", MB: 25, Spare: true}, 25, false); !errors.Is(err, ErrNoRoomForSpare) {
			t.Errorf("a spare on a full host gave %v", err)
		}
		for i, want := range []string{"evicted there there there", "evicted asleep there there", "evicted asleep there ended", "evicted asleep ended ended"} {
			_, err := h.start(Claim{Tenant: "caller" + strconv.Itoa(i), MB: 25}, 25, true)
			if got := strings.Join(h.fates(spare, idle, older, newer), " "); err != nil || got != want {
				t.Fatalf("call %d left %q, want %q: %v", i, got, want, err)
			}
		}
		began := time.Now()
		if _, err := h.start(Claim{Tenant: "last", MB: 25}, 25, true); fault.From(err).Code != "host_full" || time.Since(began) != 5*time.Second || len(h.stopped) != 2 {
			t.Errorf("with nothing left to take, a call gave %v after %v, and %v were stopped", err, time.Since(began), h.stopped)
		}
	})
}

func TestAnotherTenantsSparesGoBeforeASessionSleeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pretend(t, 4096)
		for range 7 {
			if _, err := h.start(Claim{Tenant: "warm", MB: 512, Spare: true}, 40, false); err != nil {
				t.Fatal(err)
			}
		}
		var sessions []*guest
		for !slices.Contains(h.fates(sessions...), "asleep") {
			session, err := h.start(Claim{Tenant: "busy", MB: 512}, 40, false)
			if sessions = append(sessions, session); err != nil {
				t.Fatal(err)
			}
		}
		// 80% of the budget, less one whole limit, holds 69.
		if left := h.find(func(g *guest) bool { return g.spare }); len(left) > 0 || len(sessions) < 69 {
			t.Errorf("a session slept among %d, beside %d spares", len(sessions), len(left))
		}
		if fits, _ := h.FitsSpare("warm", 512); fits {
			t.Error("a spare would be made only to be evicted")
		}
	})
}

func TestSandboxesSleepWhenOtherProgramsTakeTheHostsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pretend(t, 8192)
		for range 50 {
			if _, err := h.start(Claim{Tenant: "acme", MB: 256}, 40, false); err != nil {
				t.Fatal(err)
			}
		}
		awake := func() int {
			time.Sleep(time.Minute)
			return len(h.find(func(*guest) bool { return true }))
		}
		if n := awake(); n != 50 {
			t.Errorf("%d of 50 stayed awake with room to spare", n)
		}
		h.change(func() { h.freeMB = 1500 })
		if n := awake(); n != (1500*4/5-256)/40 {
			t.Errorf("%d stayed awake in 1,500 MB", n)
		}
	})
}

func TestALargeLimitCostsNobodyWhileItIsUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pretend(t, 8192)
		large, err := h.start(Claim{Tenant: "large", MB: 8000}, 40, true)
		for range 20 {
			_, failed := h.start(Claim{Tenant: "warm", MB: 512, Spare: true}, 40, false)
			err = errors.Join(err, failed)
		}
		h.change(func() { large.wants = 2000 })
		time.Sleep(time.Minute)
		if there := h.find(func(g *guest) bool { return g.freezes == 0 && g.used >= g.wants }); err != nil || len(there) != 21 {
			t.Errorf("%d of 21 were left alone: %v", len(there), err)
		}
	})
}

func TestABuildAndACallRunOnAHostWithLittleLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := pretend(t, 8192)
		h.change(func() { h.freeMB = 1200 })
		time.Sleep(2 * time.Second)
		_, errBuild := h.start(Claim{Tenant: "acme", MB: 2048, Build: "first"}, 300, true)
		_, errCall := h.start(Claim{Tenant: "acme", MB: 512}, 40, true)
		if err := errors.Join(errBuild, errCall); err != nil || len(h.stopped) > 0 {
			t.Errorf("%v were stopped: %v", h.stopped, err)
		}
	})
}

func TestAllGrowingAtOnceStayInBudgetAndSpareAQuietTenant(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		budget, limit := rapid.IntRange(2048, 4096).Draw(r, "budget"), rapid.SampledFrom([]int{128, 256, 512}).Draw(r, "limit")
		tenants, count, stayBusy := rapid.IntRange(1, 3).Draw(r, "tenants"), rapid.IntRange(5, 25).Draw(r, "sandboxes"), rapid.Bool().Draw(r, "stay busy")
		var failure string
		synctest.Test(t, func(t *testing.T) {
			h := pretend(t, budget)
			quiet, err := h.start(Claim{Tenant: "quiet", MB: limit}, 30, true)
			for i := range count {
				_, failed := h.start(Claim{Tenant: strconv.Itoa(i % tenants), MB: limit}, 30, true)
				err = errors.Join(err, failed)
			}
			h.change(func() {
				for _, g := range h.guests[1:] {
					g.wants, g.busy = limit, stayBusy
				}
			})
			for began := time.Now(); len(h.find(func(g *guest) bool { return g.used < g.wants })) > 0 && err == nil; time.Sleep(time.Second) {
				if time.Since(began) > time.Duration(count)*h.cfg.GrowthWait { // By then each could have been suspended.
					err = errors.New("some still wait")
				}
			}
			// They finish in turn, unless none has the room to. A few are then suspended to make that.
			fates := h.fates(h.guests...)
			suspended := strings.Count(strings.Join(fates, " "), "suspended")
			h.change(func() {
				if err != nil || h.peakMB > budget || quiet.freezes > 0 || quiet.fate != "" || !stayBusy && suspended > count/3 {
					failure = fmt.Sprintf("the peak was %d MB, the quiet one was frozen %d times, and the fates are %v: %v", h.peakMB, quiet.freezes, fates, err)
				}
			})
		})
		if failure != "" {
			r.Fatal(failure)
		}
	})
}
