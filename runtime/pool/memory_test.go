package pool

import (
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestLedgerStaysInBudgetAndLeavesRoomForANewcomer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 512
		greedy := rapid.IntRange(1, 5).Draw(t, "tenants")
		l := ledger{budget: size * rapid.IntRange(40, 400).Draw(t, "sandboxes"), held: map[string]int{}}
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
		for tenant, held := range l.held {
			if difference := held - l.held["0"]; max(difference, -difference) > size {
				t.Fatalf("tenant %s holds an unequal share: %v", tenant, l.held)
			}
		}
		if !l.fits("newcomer", size, claimFactor) {
			t.Fatalf("no room is left in %d after %v", l.budget, l.held)
		}
	})
}
