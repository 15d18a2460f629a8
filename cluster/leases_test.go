package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bulkhead/internal/shard"
)

// Fronts that decide in any order, from any start, end with even shares and then leave them alone.
func TestSharesEvenOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := view{free: map[shard.Shard]time.Duration{}}
		for i := range rapid.IntRange(1, 10).Draw(t, "fronts") {
			v.members = append(v.members, Member{Run: fmt.Sprint(i), Leaving: i > 0 && rapid.Bool().Draw(t, "leaving")})
		}
		for _, name := range shard.All {
			if i := rapid.IntRange(-1, len(v.members)-1).Draw(t, "holder"); i < 0 || v.members[i].Leaving {
				v.free[name] = 0
			} else {
				v.members[i].Shards = append(v.members[i].Shards, name)
			}
		}
		for round, moved := 0, true; moved; round++ {
			if moved = false; round > 2*len(shard.All) {
				t.Fatalf("they never settle: %+v", v)
			}
			for _, m := range rapid.Permutation(v.members).Draw(t, "order") {
				own := &v.members[slices.IndexFunc(v.members, func(other Member) bool { return other.Run == m.Run })]
				take, give := v.decide(own.Run)
				for _, name := range take {
					delete(v.free, name)
				}
				if own.Shards = append(own.Shards, take...); give {
					v.free[own.Shards[0]], own.Shards = 0, own.Shards[1:]
				}
				moved = moved || give || len(take) > 0
			}
		}
		var shares []int
		for _, m := range v.members {
			if !m.Leaving {
				shares = append(shares, len(m.Shards))
			} else if len(m.Shards) > 0 {
				t.Fatalf("a front that is leaving took %v", m.Shards)
			}
		}
		if len(v.free) > 0 || slices.Max(shares)-slices.Min(shares) > 1 {
			t.Fatalf("the shares are %v, and %d are free", shares, len(v.free))
		}
	})
}

func TestAShardDoesNotWaitLongForAFrontThatTakesNone(t *testing.T) {
	v := view{members: []Member{{Run: "busy", Shards: shard.All[1:]}, {Run: "stuck"}}, free: map[shard.Shard]time.Duration{shard.All[0]: time.Second}}
	if take, _ := v.decide("busy"); len(take) != 0 {
		t.Errorf("it took %v at once", take)
	}
	v.free[shard.All[0]] = 3 * time.Second
	if take, _ := v.decide("busy"); len(take) != 1 {
		t.Errorf("it took %v", take)
	}
}
