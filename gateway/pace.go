package gateway

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	// A tenant's servers may together write this many lines a second that answer no request,
	// after a burst. A line counts once more for each bytesPerLine.
	linesPerSecond = 4000
	linesAtOnce    = 8000
	bytesPerLine   = 1024
	// shortestPause keeps a server at its limit from waking the gateway for every line.
	shortestPause = 25 * time.Millisecond
)

func newPace() *rate.Limiter { return rate.NewLimiter(linesPerSecond, linesAtOnce) }

// pace holds a flooding server back by not reading, so that it loses nothing, and neither
// it nor the gateway takes the processors from other tenants.
func (l *link) pace(bytes int) {
	now := time.Now()
	for lines := 1 + bytes/bytesPerLine; lines > 0; lines -= linesAtOnce {
		if wait := l.process.space.pace.ReserveN(now, min(lines, linesAtOnce)).Delay(); wait >= shortestPause {
			select {
			case <-time.After(wait):
			case <-l.closed:
			}
		}
	}
}
