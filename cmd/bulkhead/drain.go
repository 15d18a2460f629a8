package main

import (
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/gateway"
	"bulkhead/internal/fault"
)

const (
	// interruptPatience is what calls in flight get after Ctrl-C.
	interruptPatience = 2 * time.Second
	// drainPoll is how often they are counted. An event would cost every call something.
	drainPoll = 50 * time.Millisecond
)

// drainer lets the work in flight finish before a stop.
type drainer struct {
	door                *gateway.Gateway
	terminated, replace chan os.Signal
	draining            atomic.Bool
	// changes counts the REST requests in flight that are not reads.
	changes atomic.Int64
}

func newDrainer(door *gateway.Gateway) *drainer {
	d := &drainer{door: door, terminated: make(chan os.Signal, 1), replace: make(chan os.Signal, 1)}
	signal.Notify(d.replace, supervisor.Replace)
	signal.Notify(d.terminated, syscall.SIGTERM)
	return d
}

func (d *drainer) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isChange := r.Method != http.MethodGet && strings.HasPrefix(r.URL.Path, "/api/v1/")
		if isChange {
			d.changes.Add(1)
			defer d.changes.Add(-1)
		}
		if d.draining.Load() && (isChange || r.URL.Path == "/readyz") {
			err := fault.New(fault.Unavailable, "shutting_down", "Bulkhead is restarting. Nothing was changed: try again shortly.")
			err.RetryAfter = 5 * time.Second
			fault.Write(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// drain returns when nothing is in flight, the time is up or another signal comes.
// It reports how much was left.
func (d *drainer) drain(patience time.Duration, replaced bool) (left int) {
	signal.Stop(d.terminated) // This waits for a signal that is being delivered.
	if len(d.terminated) == 0 && !replaced {
		patience = min(patience, interruptPatience)
	}
	again := make(chan os.Signal, 1)
	signal.Notify(again, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(again)
	d.draining.Store(true)
	d.door.Drain()
	// Twice, since a call has yet to reach its server when it is let in, and to send
	// its reply when it is done.
	for quiet, deadline := 0, time.After(patience); quiet < 2; quiet++ {
		select {
		case <-time.After(drainPoll):
		case <-deadline:
			return left
		case <-again:
			return left
		}
		left = int(d.changes.Load())
		for _, load := range d.door.Loads() {
			left += load.Calls
		}
		if left > 0 {
			quiet = -1
		}
	}
	return 0
}
