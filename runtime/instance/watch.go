package instance

import (
	"context"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

const (
	diskTick = 500 * time.Millisecond
	// growthAllowed is what a sandbox may still write once its tenant is over its share, so that
	// the one which fills the disk is stopped and its neighbours are not.
	growthAllowed = 16 << 20
)

// watch suspends the running sandboxes that may not go on. Neither a file's growth nor
// another process's change to what is trusted has an event.
func (h *Host) watch() {
	ticker := time.NewTicker(diskTick)
	defer ticker.Stop()
	for sizes := map[*Sandbox]int64{}; ; {
		select {
		case <-ticker.C:
		case <-h.ctx.Done():
			return
		}
		running := h.Running()
		sizes = h.suspendGrowing(running, sizes)
		h.suspendUntrusted(running)
	}
}

// suspendGrowing returns the least size of each sandbox since its tenant went over its share.
func (h *Host) suspendGrowing(running []*Sandbox, before map[*Sandbox]int64) map[*Sandbox]int64 {
	sizes, refusals := map[*Sandbox]int64{}, map[string]error{}
	for _, s := range running {
		over := func() error { return h.Disk.OverShare(h.Disk.Used(s.tenant, false)) }
		if _, known := refusals[s.tenant]; !known {
			refusals[s.tenant] = over()
		}
		why := refusals[s.tenant]
		if why == nil {
			continue
		}
		size := s.diskBytes(new(diskuse.Counter))
		least, known := before[s]
		if sizes[s] = size; known {
			sizes[s] = min(least, size)
		}
		if size > sizes[s]+growthAllowed {
			s.suspend(why, over)
		}
	}
	return sizes
}

// suspendUntrusted leaves alone those under the driver's own version, which no new sandbox would improve on.
func (h *Host) suspendUntrusted(running []*Sandbox) {
	for _, s := range running {
		if s.made.Version == s.driver.Info().Version {
			continue
		}
		distrust := func() error { return h.States.Trust.Check(s.driver.Info().Name, s.made) }
		if why := distrust(); why != nil {
			s.suspend(why, distrust)
		}
	}
}

// suspend stops a sandbox in the background, and loses nothing of a user's. It sleeps if it can,
// and is otherwise paused for as long as the cause lasts.
func (s *Sandbox) suspend(why error, cause func() error) {
	h, message := s.host, fault.From(why).Message
	switch {
	case s.build != "":
		h.Memory.StopBuild(s.build, why)
	case s.holdsNothing():
		s.end(&sandbox.Ended{Reason: message})
	case s.suspending.CompareAndSwap(false, true):
		h.Log.Warn("A sandbox is suspended", "tenant", s.tenant, "sandbox", s.id, "because", message)
		h.working.Go(func() {
			defer s.suspending.Store(false)
			_, _ = h.Front.Ask(h.ctx, node.Question{Kind: node.Suspend, Tenant: s.tenant, Sandbox: s.id, Why: rpc.FailureOf(why)}) // The pause does without.
			resume, err := s.pause(h.ctx)
			if err != nil { // It has gone to sleep.
				return
			}
			defer resume()
			for s.life.Err() == nil && cause() != nil {
				select {
				case <-time.After(diskTick):
				case <-s.life.Done():
				}
			}
		})
	}
}

var errMoving = &fault.Error{
	Kind: fault.Unavailable, Code: "worker_draining", RetryAfter: time.Second,
	Message: "The worker that ran this is being drained, and could wait no longer. The sandbox goes on elsewhere.",
}

// Leave makes one attempt to take a sandbox off a worker that drains. A build starts again elsewhere. Any other is
// put to sleep between its calls, or once patience has run out, whatever that cuts short.
func (s *Sandbox) Leave(ctx context.Context, patient bool) {
	h := s.host
	switch q := (node.Question{Tenant: s.tenant, Sandbox: s.id}); {
	case s.build != "":
		h.Memory.StopBuild(s.build, errMoving)
	case s.holdsNothing():
		if !patient {
			s.end(&sandbox.Ended{Reason: "The worker that moved the files was drained."})
		}
	case patient:
		q.Sleep = true
		h.Front.Quiet(ctx, q)()
	default:
		q.Kind, q.Why = node.Suspend, rpc.FailureOf(errMoving)
		_, _ = h.Front.Ask(ctx, q) // The next attempt finds out.
	}
}
