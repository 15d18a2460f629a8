package allowance

import (
	"testing"
	"time"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"
)

func TestItAllowsWhatARateLimiterDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Powers of two keep the limiter's floating-point arithmetic exact.
		r := Rate{Burst: rapid.IntRange(1, 5).Draw(t, "burst"), Interval: time.Second << rapid.IntRange(0, 3).Draw(t, "interval")}
		oracle := rate.NewLimiter(rate.Every(r.Interval), r.Burst)
		now, fullAt := time.Unix(1e9, 0), time.Time{}
		for _, pause := range rapid.SliceOf(rapid.IntRange(0, 9)).Draw(t, "pauses") {
			now = now.Add(time.Duration(pause) * time.Second)
			next, wait := r.Take(fullAt, now)
			if want := time.Duration(max(1-oracle.TokensAt(now), 0) * float64(r.Interval)); wait != want {
				t.Fatalf("the wait is %v, and should be %v", wait, want)
			}
			if oracle.AllowN(now, 1) {
				fullAt = next
			}
		}
	})
}
