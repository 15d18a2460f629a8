package tenants

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"bulkhead/internal/allowance"
)

// throttleCells fixes a throttle's memory. Keys share cells by a secret hash
// rather than evicting each other, so a flood of new keys can't wipe the
// record of an old one.
const throttleCells = 1 << 15

// budget allows each key a burst of failures, and then one per interval.
type budget struct {
	allowance.Rate
	// clearAt is when each cell's failures are all forgiven, in Unix nanoseconds.
	clearAt [throttleCells]int64
}

// throttle slows down password guessing. The tightest budget is that of one
// address at one account, so a single stranger can't lock the owner out.
type throttle struct {
	seed maphash.Seed

	mu                     sync.Mutex
	pair, address, account budget
}

func newThrottle() *throttle {
	t := &throttle{seed: maphash.MakeSeed()}
	t.pair.Rate = allowance.Rate{Burst: 5, Interval: time.Minute}
	t.address.Rate = allowance.Rate{Burst: 30, Interval: 10 * time.Second}
	t.account.Rate = allowance.Rate{Burst: 30, Interval: 30 * time.Second}
	return t
}

// attempt counts a failure in advance, so that parallel guesses are all
// counted, and returns a function that takes it back. If a budget is spent it
// counts nothing, and returns how long to wait.
func (t *throttle) attempt(now time.Time, email string, from netip.Addr) (refund func(), wait time.Duration) {
	network := networkOf(from)
	cell := func(b *budget, key string) *int64 { return &b.clearAt[maphash.String(t.seed, key)%throttleCells] }
	cells := map[*budget]*int64{
		&t.pair:    cell(&t.pair, network+" "+email),
		&t.address: cell(&t.address, network),
		&t.account: cell(&t.account, email),
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for b, clearAt := range cells {
		_, short := b.Take(time.Unix(0, *clearAt), now)
		wait = max(wait, short)
	}
	if wait > 0 {
		return nil, wait
	}
	for b, clearAt := range cells {
		next, _ := b.Take(time.Unix(0, *clearAt), now)
		*clearAt = next.UnixNano()
	}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		for b, clearAt := range cells {
			*clearAt -= int64(b.Interval)
		}
	}, 0
}

// networkOf treats an IPv6 /64 as one address, since one subscriber has all of it.
func networkOf(addr netip.Addr) string {
	if addr = addr.Unmap(); addr.Is6() {
		return netip.PrefixFrom(addr.WithZone(""), 64).Masked().String()
	}
	return addr.String()
}
