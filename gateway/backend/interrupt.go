package backend

import (
	"context"
	"sync"
	"time"

	"bulkhead/sandboxes/lifecycle"
)

// A sandbox that is in use is interrupted when the runtime needs its memory or needs it to
// stop writing, and when the operator blocks its version.

// quietPoll is how often a wait for quiet looks again. An event would cost every call something.
const quietPoll = 10 * time.Millisecond

// interrupt begins work as the sandbox's next change, so that new requests wait for it. It
// returns nil if the sandbox is not awake by then.
func (s *Sandbox) interrupt(ctx context.Context, work func(l *link, inFlight []*job)) *lifecycle.Change {
	var inFlight []*job
	return s.life.Begin(ctx, func(now status) bool {
		inFlight = s.relay.jobs.all()
		return now.Awake()
	}, func(l *link) error {
		work(l, inFlight)
		return nil
	})
}

// findAwake is find for the runtime, which asks only about sandboxes that run.
func (t *Tenant) findAwake(id string) *Sandbox {
	if s := t.find(id); s != nil && s.awake() != nil {
		return s
	}
	return nil
}

// Lull holds back a sandbox's new requests, and waits within ctx for those in flight. If asked,
// it then puts the sandbox to sleep. It returns nil if there is no such sandbox.
func (t *Tenant) Lull(ctx context.Context, sandboxID string, sleep bool) (resume func()) {
	s := t.findAwake(sandboxID)
	if s == nil {
		return nil
	}
	quiet, resumed := make(chan struct{}), make(chan struct{})
	c := s.interrupt(ctx, func(l *link, inFlight []*job) {
		if s.awaitQuiet(ctx, inFlight, sleep) && sleep && s.sleepNow(l) {
			return
		}
		close(quiet)
		select {
		case <-resumed:
		case <-s.ctx.Done():
		case <-t.open.Done():
		}
	})
	if c == nil {
		return nil
	}
	select {
	case <-quiet:
	case <-c.Done():
	}
	return sync.OnceFunc(func() { close(resumed) })
}

// awaitQuiet reports whether the jobs ended in time, and if asked whether nothing
// else uses the sandbox but the requests that wait for the change.
func (s *Sandbox) awaitQuiet(ctx context.Context, inFlight []*job, unused bool) bool {
	for {
		quiet := false
		s.life.Look(func(now status) {
			open, busy := s.relay.jobs.busy(inFlight)
			quiet = !busy && (!unused || now.Users <= open)
		})
		if quiet {
			return true
		}
		select {
		case <-time.After(quietPoll):
		case <-ctx.Done():
			return false
		case <-s.ctx.Done():
			return false
		}
	}
}

func (s *Sandbox) sleepNow(l *link) bool {
	return s.withSleepSlot(func() bool { return s.fallAsleep(l) })
}

// Suspend fails a sandbox's requests in flight, and puts it to sleep.
func (t *Tenant) Suspend(sandboxID string, why error) {
	if s := t.findAwake(sandboxID); s != nil {
		_ = s.interrupt(t.open, func(l *link, inFlight []*job) {
			failJobs(inFlight, why)
			s.sleepNow(l)
		}).Wait()
	}
}

// applyBlocks stops a sandbox whose version the operator has blocked, and starts the idle
// time of one that is let go. It needs s.mu held.
func (s *Sandbox) applyBlocks() {
	why := s.route.Blocks.Of(s.version)
	if why != nil && !s.blocked {
		go s.block(why)
	} else if why == nil && s.blocked {
		s.unblockedAt = time.Now()
	}
	s.blocked = why != nil
}

// block is Suspend that first takes the network away, and ends a sandbox that can't sleep. It
// goes ahead even if the block is lifted meanwhile, since only a wake gives the network back.
func (s *Sandbox) block(why error) {
	stop := func(l *link, inFlight []*job) {
		if failJobs(inFlight, why); l != nil {
			l.conn.CutOff()
		}
	}
	stop(s.awake(), s.relay.jobs.all()) // A change under way may take long.
	s.interrupt(s.tenant.life, func(l *link, inFlight []*job) {
		if stop(l, inFlight); !s.sleepNow(l) {
			s.fail(why)
		}
	})
}
