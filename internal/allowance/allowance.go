// Package allowance is a token bucket whose whole state is one time: when it is full again.
// The caller keeps that time, so it can be stored or given back, which a rate.Limiter's state can't.
package allowance

import "time"

// Rate allows Burst uses at once, and gives one back each Interval.
type Rate struct {
	Burst    int
	Interval time.Duration
}

// Take returns when a bucket that is full at fullAt will be full after one more use.
// If wait is positive, that use is not allowed until wait has passed.
func (r Rate) Take(fullAt, now time.Time) (next time.Time, wait time.Duration) {
	owed := max(fullAt.Sub(now), 0)
	return now.Add(owed + r.Interval), max(owed-time.Duration(r.Burst-1)*r.Interval, 0)
}
