package instance

import (
	"cmp"
	"context"
	"errors"
	"os"

	"bulkhead/internal/fault"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/memdir"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

var errAsleep = &sandbox.Ended{Reason: "The sandbox went to sleep."}

// Sleep stores the sandbox as a state, then destroys it. After an error it runs on, unless it
// has ended. Its connections are closed, the guest's own too.
func (s *Sandbox) Sleep(ctx context.Context, id string) (stored node.State, err error) {
	if stored, err = s.store(ctx, id, true); err == nil {
		<-s.gone
	}
	return stored, err
}

// programs is the version of its driver that a sandbox runs under.
func (o order) programs() sandbox.Driver { return cmp.Or(o.pinned, o.driver) }

// store writes a new state, and if asked then ends the sandbox.
func (s *Sandbox) store(ctx context.Context, id string, end bool) (stored node.State, err error) {
	if isAlone(s.driver) {
		return stored, errCannotSleep
	}
	h := s.host
	about := state.About{
		Tenant: s.tenant, Driver: s.driver.Info().Name, Fingerprint: s.programs().Info().Fingerprint, Class: h.Class,
		Owner: s.access.Owner, Exposed: s.secrets.values, Data: s.lease, Bare: s.bare, Provenance: s.made,
	}
	if end {
		about.Sandbox = s.id
	}
	err = s.capture(ctx, end, func(ctx context.Context, memory string) error {
		pinned, err := h.States.Pin(s.tenant, id, s.programs(), s.spec)
		if err != nil {
			return err
		}
		if end { // A user's snapshot is billed by its size, so that has all of it.
			pinned.KeepBases(s.bases)
		}
		return sandbox.Step(ctx, "sleep.pack", func() (err error) {
			stored, err = h.States.Write(ctx, pinned, about, memory, h.Disk.SparingReserve)
			return err
		})
	})
	return stored, err
}

// capture calls use with a folder in memory that holds a snapshot. If that works and
// end is set, the sandbox ends.
func (s *Sandbox) capture(ctx context.Context, end bool, use func(ctx context.Context, memory string) error) error {
	h := s.host
	select { // A snapshot takes as much memory as the sandbox, until it is packed.
	case h.captures <- struct{}{}:
		defer func() { <-h.captures }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer s.keepRunning(ctx, s.UsedMB()+int(s.machine.DiskBytes()>>20))()
	memory, err := memdir.New()
	if err != nil {
		return err
	}
	defer func() { _ = memory.Close() }()
	ctx = h.observed(ctx, s.driver)
	// A snapshot that is cut short may leave the guest paused, so only its own limit ends it.
	steady, cancel := s.bind(context.WithoutCancel(ctx))
	defer cancel()
	steady, cancel = context.WithTimeout(steady, h.StartTimeout)
	defer cancel()

	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	if s.pauses > 0 {
		return errPaused
	}
	if !end {
		// An agent from before there was this operation refuses it, and is copied as it is.
		if err := s.guest.BeforeCopy(steady); err != nil && !errors.As(err, new(guest.Refusal)) {
			return s.Explain(ctx, err)
		}
		// If this fails, the next sign of life does the same.
		defer func() { _ = s.guest.Ping(steady) }()
	}
	s.pass.HangUp()
	if err = s.snapshotTo(steady, memory.Path(), !s.bare); err != nil {
		err = s.Explain(ctx, err)
	} else {
		err = use(ctx, memory.Path())
	}
	if err == nil && end {
		s.end(errAsleep)
	} else if !s.bare && s.server.Attach(steady) != nil {
		s.end(&sandbox.Ended{Reason: "The sandbox stopped responding while it was being put to sleep."})
	}
	return err
}

// snapshotTo needs s.snapshotting held.
func (s *Sandbox) snapshotTo(ctx context.Context, dir string, attached bool) error {
	s.dialing.Lock()
	defer s.dialing.Unlock()
	if attached {
		if err := s.server.Detach(ctx); err != nil {
			return err
		}
	}
	if err := guest.NewClient(s.machine.Dial).Quiesce(ctx); err != nil {
		return err
	}
	return sandbox.Step(ctx, "snapshot", func() error { return s.machine.Snapshot(ctx, dir) })
}

// Wake brings back a sandbox that slept, in this run or an earlier one. Its server's output goes on
// after the last byte that was read before. The state is used up, unless there is an error.
func (h *Host) Wake(ctx context.Context, whom For, wake node.Wake, own sandbox.Egress) (s *Sandbox, err error) {
	err = h.withState(ctx, whom, wake.State, own, func(from *state.Opened, o order) (err error) {
		o.id, o.from = cmp.Or(from.Sandbox, wake.ID), wake.State
		s, err = h.create(ctx, o, func(ctx context.Context, s *Sandbox) error {
			s.hide(from.Exposed)
			if err := s.resume(ctx, from, true); err != nil {
				return err
			}
			// From here on it has moved on from its state, which must not wake twice.
			if err := from.UseUp(); err != nil {
				return err
			}
			s.release.Push(func() error { return os.RemoveAll(from.Dir) })
			return nil
		})
		return err
	})
	return s, err
}

// withState calls use with a state that this host may run, and the order for it.
func (h *Host) withState(ctx context.Context, whom For, id string, own sandbox.Egress, use func(*state.Opened, order) error) error {
	return h.States.With(h.observed(ctx, h.Drivers[0]), whom.Tenant, id, func(from *state.Opened) error {
		o := order{
			tenant: whom.Tenant, build: whom.Build, spec: from.Spec, access: remote.Access{Owner: from.Owner, Own: own, Brokered: true},
			lease: from.Data, bare: from.Bare, serves: !from.Bare, made: from.Provenance, bases: from.Bases(),
		}
		var err error
		if o.driver, err = h.driverNamed(from.Driver); err != nil {
			return fault.New(fault.Unavailable, "wake_failed", "The sandbox went to sleep on %s, and this host now runs %s.", from.Driver, h.Drivers[0].Info().Name)
		}
		driver := o.driver.Info()
		if from.Fingerprint != driver.Fingerprint {
			o.pinned = o.driver.Pinned(from.Programs)
		}
		if err := h.States.Trust.Check(driver.Name, o.made); err != nil {
			return err
		}
		return use(from, o)
	})
}

func (s *Sandbox) resume(ctx context.Context, from *state.Opened, waking bool) error {
	memory, err := memdir.New()
	if err != nil {
		return err
	}
	defer func() { _ = memory.Close() }()
	// The machine starts what it can, such as gVisor's kernel, while the state is unpacked.
	unpacked := make(chan error, 1)
	go func() {
		unpacked <- sandbox.Step(ctx, "wake.unpack", func() error { return from.Unpack(memory.Path()) })
	}()
	err = sandbox.Step(ctx, "wake.prime", func() error { return s.machine.Prime(ctx, s.spec) })
	if err := <-unpacked; err != nil {
		return err
	}
	if err == nil {
		err = s.restoreMachine(ctx, memory.Path(), waking)
	}
	if err != nil {
		return fault.New(fault.Unavailable, "wake_failed", "The sandbox did not wake. The operator's log has the cause.").Because(err)
	}
	if s.bare {
		return nil
	}
	if waking {
		s.server.SkipLog() // The front has those lines, with their own times.
	}
	return s.server.Attach(ctx)
}
