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
	services            *services
	terminated, replace chan os.Signal
}

func newDrainer(all *services) *drainer {
	d := &drainer{services: all, terminated: make(chan os.Signal, 1), replace: make(chan os.Signal, 1)}
	signal.Notify(d.replace, supervisor.Replace)
	signal.Notify(d.terminated, syscall.SIGTERM)
	return d
}

// inFlight is the REST requests that are not reads, which a stop waits for as it does for calls.
type inFlight struct {
	draining atomic.Bool
	changes  atomic.Int64
}

func (d *inFlight) wrap(next http.Handler) http.Handler {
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

// Busy counts the calls and the changes in flight.
func (p *services) Busy() int {
	busy := int(p.work.changes.Load())
	for _, load := range p.door.Loads() {
		busy += load.Calls
	}
	return busy
}

func (p *services) refuseNewWork() {
	p.work.draining.Store(true)
	p.door.Drain()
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
	d.services.refuseNewWork()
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
		if left = d.services.Busy(); left > 0 {
			quiet = -1
		}
	}
	return 0
}
