package capacity

import (
	"errors"
	"strconv"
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
				if tenant := strconv.Itoa(i); l.fits(tenant, size, claimFactor) {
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
		if !l.fits("newcomer", size, claimFactor) {
			t.Fatalf("no room is left in %d after %v", l.budget, l.used)
		}
	})
}

// occupant is a sandbox that frees its memory when it is told to end.
type occupant struct {
	spare   bool
	release func()
	fate    string
}

func (h *occupant) IsSpare() bool { return h.spare }

func (h *occupant) Evict() {
	h.spare, h.fate = false, "evicted"
	h.release()
}

func (h *occupant) End(*sandbox.Ended) {
	h.fate = "ended"
	go h.release()
}

func TestACallTakesSparesThenIdleSandboxesThenTheNewestBuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var idle *occupant
		var stopped []string
		m := NewMemory(MemoryConfig{
			BudgetMB: 100, Wait: 5 * time.Second, BuildStopped: func(build string, _ error) { stopped = append(stopped, build) },
			SleepIdlest: func(tenant string) bool {
				if tenant != "idle" || idle.fate != "" {
					return false
				}
				idle.fate = "asleep"
				idle.release()
				return true
			},
		})
		reserve := func(c Claim) (h *occupant, err error) {
			h = &occupant{spare: c.Spare}
			c.Occupant, c.MB = h, 25
			h.release, err = m.Reserve(t.Context(), &c)
			return h, err
		}
		spare, _ := reserve(Claim{Tenant: "warm", Spare: true})
		idle, _ = reserve(Claim{Tenant: "idle"})
		older, _ := reserve(Claim{Tenant: "a", Build: "older"})
		newer, _ := reserve(Claim{Tenant: "b", Build: "newer"})
		if _, err := reserve(Claim{Tenant: "late", Spare: true}); !errors.Is(err, ErrNoRoomForSpare) {
			t.Errorf("a spare on a full host gave %v", err)
		}
		for i, want := range [][4]string{{"evicted"}, {"evicted", "asleep"}, {"evicted", "asleep", "", "ended"}, {"evicted", "asleep", "ended", "ended"}} {
			_, err := reserve(Claim{Tenant: "caller" + strconv.Itoa(i)})
			if got := [4]string{spare.fate, idle.fate, older.fate, newer.fate}; err != nil || got != want {
				t.Fatalf("call %d left %q, want %q: %v", i, got, want, err)
			}
		}
		began := time.Now()
		if _, err := reserve(Claim{Tenant: "last"}); fault.From(err).Code != "host_full" || time.Since(began) != 5*time.Second || len(stopped) != 2 {
			t.Errorf("with nothing left to take, a call gave %v after %v, and %v were stopped", err, time.Since(began), stopped)
		}
	})
}
