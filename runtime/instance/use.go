package instance

import (
	"os"
	"time"

	"bulkhead/runtime/node"
)

// A sandbox is handed over once, and never returns to a pool.

// Offer makes a sandbox that was launched as a spare one that can be taken.
func (s *Sandbox) Offer() {
	s.use.Store(waitingInPool)
	s.host.Memory.Measure(&s.claim)
}

// IsSpare implements capacity.Occupant.
func (s *Sandbox) IsSpare() bool { return s.use.Load() == waitingInPool && s.life.Err() == nil }

// Take reports whether the caller is the one who gets a spare.
func (s *Sandbox) Take() bool {
	return s.IsSpare() && s.use.CompareAndSwap(waitingInPool, takenFromPool)
}

// WasTaken reports whether Take has succeeded.
func (s *Sandbox) WasTaken() bool { return s.use.Load() >= takenFromPool }

// Evict implements capacity.Occupant.
func (s *Sandbox) Evict() {
	if s.Take() {
		s.Destroy()
	}
}

// HandOver marks it as a front's.
func (s *Sandbox) HandOver() {
	s.since.Store(time.Now().UnixMicro())
	if s.use.Swap(handedOver) != takenFromPool {
		s.host.Memory.Measure(&s.claim)
	}
}

// IsHandedOver reports whether it is a front's.
func (s *Sandbox) IsHandedOver() bool { return s.use.Load() == handedOver }

// holdsNothing reports whether nothing of a user's would end with it: it is a spare, or moves files.
func (s *Sandbox) holdsNothing() bool {
	return s.spare && !s.WasTaken() || s.lease != nil && s.lease.Scratch != ""
}

// Describe is for a sandbox that has started.
func (s *Sandbox) Describe() node.Sandbox {
	described := node.Sandbox{
		Ref: s.Ref(), Machine: s.machine.id, Driver: s.driver.Info().Name, Owner: s.access.Owner, Egress: s.pass.Own(), Limits: s.spec.Limits,
		Warm: s.spare, Bare: s.bare, Serves: s.serves, Exposed: s.secrets.values,
		Folder: s.lease.Folder(s.access.Owner), From: s.from, Since: time.UnixMicro(s.since.Load()),
	}
	if info, err := os.Stat(s.spec.Data); err == nil {
		described.DriveBytes = info.Size()
	}
	return described
}
