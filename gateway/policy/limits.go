package policy

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// What a rate limit counts apart.
const (
	PerKey        = "key"
	PerTool       = "tool"
	PerKeyAndTool = "key_and_tool"
	PerTenant     = "tenant"
)

const (
	maxLimitCalls   = 1_000_000
	maxLimitSeconds = 24 * 60 * 60
	// maxBuckets bounds what one limit counts apart. Beyond it, new ones share a count.
	maxBuckets = 50_000
)

// RateLimit allows Calls at once, and gives them back evenly over Seconds.
type RateLimit struct {
	Name    string `json:"name"`
	Per     string `json:"per"`
	Calls   int    `json:"calls"`
	Seconds int    `json:"seconds"`
	// Tools are the patterns of the tools that it counts. With none, it counts every
	// tool call, resource read and prompt.
	Tools []string `json:"tools,omitempty"`
}

func (l RateLimit) check(field string) error {
	switch {
	case l.Calls < 1 || l.Calls > maxLimitCalls:
		return fault.BadField(field+".calls", "A limit allows between 1 and %d calls. To allow none, use a rule.", maxLimitCalls)
	case l.Seconds < 1 || l.Seconds > maxLimitSeconds:
		return fault.BadField(field+".seconds", "A limit's time is between 1 and %d seconds.", maxLimitSeconds)
	}
	return cmp.Or(oneOf(field+".per", l.Per, PerKey, PerTool, PerKeyAndTool, PerTenant), tenants.Tools.CheckPatterns(field+".tools", l.Tools))
}

// limiter keeps, for each bucket, the time at which it is full again.
type limiter struct {
	RateLimit

	mu      sync.Mutex
	fullAt  map[uint64]time.Time
	sweptAt time.Time
}

var bucketSeed = maphash.MakeSeed()

func compileLimits(limits []RateLimit, previous *Policy) (limiters []*limiter, err error) {
	for i, limit := range limits {
		if err := limit.check(fmt.Sprint("rate_limits.", i)); err != nil {
			return nil, err
		}
		if at := slices.IndexFunc(previous.limits, func(l *limiter) bool { return reflect.DeepEqual(l.RateLimit, limit) }); at >= 0 {
			limiters = append(limiters, previous.limits[at])
		} else {
			limiters = append(limiters, &limiter{RateLimit: limit, fullAt: map[uint64]time.Time{}})
		}
	}
	return limiters, nil
}

// Take counts a call against every limit that covers it. If any is spent it counts
// nothing, and returns the one with the longest wait.
func (p *Policy) Take(in Input, now time.Time) (spent RateLimit, wait time.Duration) {
	type charge struct {
		*limiter
		bucket uint64
	}
	var charges []charge
	for _, l := range p.limits {
		if len(l.Tools) > 0 && (in.Method != methodCall || !tenants.Tools.Matches(l.Tools, in.Route.Name, in.Name)) {
			continue
		}
		if bucket, short := l.take(in, now); short == 0 {
			charges = append(charges, charge{l, bucket})
		} else if short > wait {
			spent, wait = l.RateLimit, short
		}
	}
	if wait > 0 {
		for _, c := range charges {
			c.mu.Lock()
			c.fullAt[c.bucket] = c.fullAt[c.bucket].Add(-c.interval())
			c.mu.Unlock()
		}
	}
	return spent, wait
}

func (l *limiter) interval() time.Duration {
	return time.Duration(l.Seconds) * time.Second / time.Duration(l.Calls)
}

func (l *limiter) take(in Input, now time.Time) (bucket uint64, wait time.Duration) {
	var name [4]string
	if l.Per == PerKey || l.Per == PerKeyAndTool {
		name[0] = in.Key.ID
	}
	if l.Per == PerTool || l.Per == PerKeyAndTool {
		// A server's resources count as one tool, and so do its prompts.
		if name[1], name[2] = in.Route.ServerID, in.Method; in.Method == methodCall {
			name[3] = in.Name
		}
	}
	bucket = maphash.Comparable(bucketSeed, name)

	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.sweptAt) > time.Minute {
		maps.DeleteFunc(l.fullAt, func(_ uint64, at time.Time) bool { return at.Before(now) })
		l.sweptAt = now
	}
	if _, known := l.fullAt[bucket]; !known && len(l.fullAt) >= maxBuckets {
		bucket = 0
	}
	owed := max(l.fullAt[bucket].Sub(now), 0)
	if wait = owed - time.Duration(l.Calls-1)*l.interval(); wait > 0 {
		return bucket, wait
	}
	l.fullAt[bucket] = now.Add(owed + l.interval())
	return bucket, 0
}
