package nodes

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/runtime/node"
)

func TestASandboxStaysNearItsFilesUntilThatWorkerFills(t *testing.T) {
	for _, c := range []struct {
		rooms           []room
		preferred, want int
	}{
		{[]room{{1000, 4000}, {3000, 4000}, {2000, 4000}}, -1, 1},
		{[]room{{2000, 4000}, {4000, 4000}}, 0, 0},
		{[]room{{1900, 4000}, {4000, 4000}}, 0, 1},
		{[]room{{1200, 4000}, {1300, 4000}}, 0, 1},
		{[]room{{100, 4000}, {100, 4000}}, 1, 1},
	} {
		if got := pick(c.rooms, c.preferred, 512); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestAWorkerThatLeavesMovesOnlyItsOwnPools(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var workers []*worker
		for _, volume := range rapid.SliceOfNDistinct(rapid.StringMatching(`[a-f0-9]{24}`), 2, 6, rapid.ID).Draw(t, "volumes") {
			workers = append(workers, &worker{link: &link{}})
			workers[len(workers)-1].info.Store(&node.Info{Volume: volume})
		}
		rest, moved := rapid.Permutation(slices.Clone(workers[1:])).Draw(t, "as another front lists them"), 0
		for i := range 200 {
			pool := node.Ref{Tenant: "tenant", ID: fmt.Sprint(i)}
			if before := homeOf(pool, workers); before == workers[0] {
				moved++
			} else if homeOf(pool, rest) != before {
				t.Fatalf("pool %d moved for nothing", i)
			}
		}
		if moved == 0 || moved == 200 {
			t.Fatalf("one worker had %d of 200 pools", moved)
		}
	})
}
