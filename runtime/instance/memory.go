package instance

import (
	"context"
	"os"

	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
)

// UsedMB implements capacity.Occupant. It is never 0, so that a tenant with any sandbox holds memory.
func (s *Sandbox) UsedMB() int { return max(1, s.machine.UsedMB()) }

// Freeze implements capacity.Occupant.
func (s *Sandbox) Freeze(frozen bool) {
	if s.freezes.Add(1); frozen {
		s.host.Front.Tell(node.Event{Step: &node.Step{Driver: s.driver.Info().Name, Name: "memory.pause"}})
	}
	s.host.logFailure("pause or resume a sandbox that waits for memory", s.machine.Freeze(frozen))
}

// Suspend implements capacity.Occupant.
func (s *Sandbox) Suspend(why error) {
	h := s.host
	h.Log.Warn("A sandbox waited too long for memory, and is put to sleep", "tenant", s.tenant, "sandbox", s.id)
	_, _ = h.Front.Ask(h.ctx, node.Question{Kind: node.Suspend, Tenant: s.tenant, Sandbox: s.id, Why: rpc.FailureOf(why)}) // It stays paused.
}

// keepRunning is for an operation that a frozen guest would fail. extraMB is what that takes beside the guest.
func (s *Sandbox) keepRunning(ctx context.Context, extraMB int) (done func()) {
	return s.host.Memory.Borrow(ctx, &s.claim, extraMB)
}

// Lend is that of its Server, which may have to speak to the guest.
func (s *Sandbox) Lend(ctx context.Context) (*os.File, error) {
	defer s.keepRunning(ctx, 0)()
	return s.server.Lend(ctx)
}
