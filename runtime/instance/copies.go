package instance

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

// A server's sandbox may hold an exposed secret and a data folder, and is for one
// scope alone.
var errNotBare = errors.New("only a bare sandbox can be copied")

// Save stores a bare sandbox as a state, and it runs on. Commands and transfers in
// progress end, and so do its connections.
func (s *Sandbox) Save(ctx context.Context, id string) (saved node.State, err error) {
	if !s.bare {
		return saved, errNotBare
	}
	h := s.host
	if err := h.Storage().Check(s.tenant, true); err != nil {
		return saved, err
	}
	if saved, err = s.store(ctx, id, false); err != nil {
		return saved, err
	}
	if err := h.Storage().Check(s.tenant, true); err != nil { // Only now is its size known.
		return saved, errors.Join(err, h.States.Remove(s.tenant, id))
	}
	return saved, nil
}

// Restore starts a copy of a bare sandbox's state, which stays as it is.
func (h *Host) Restore(ctx context.Context, whom For, id string, own sandbox.Egress) (s *Sandbox, err error) {
	err = h.withState(ctx, whom, id, own, func(from *state.Opened, o order) (err error) {
		if !o.bare {
			return errNotBare
		}
		s, err = h.createCopy(ctx, o, func(ctx context.Context, s *Sandbox) error { return s.resume(ctx, from, false) })
		return err
	})
	return s, err
}

// Fork starts n copies of a bare sandbox, or none, with the effects on it of Save.
// Its memory never leaves the host's.
func (s *Sandbox) Fork(ctx context.Context, n int, own sandbox.Egress) ([]*Sandbox, error) {
	if !s.bare {
		return nil, errNotBare
	}
	h, copies := s.host, make([]*Sandbox, n)
	o := order{tenant: s.tenant, spec: s.spec, access: remote.Access{Owner: s.access.Owner, Own: own}, bare: true, made: s.made, driver: s.driver, pinned: s.pinned, bases: s.bases}
	err := s.capture(ctx, false, func(ctx context.Context, memory string) error {
		copying, ctx := errgroup.WithContext(ctx)
		copying.SetLimit(cap(h.captures))
		for i := range copies {
			copying.Go(func() (err error) {
				copies[i], err = h.createCopy(ctx, o, func(ctx context.Context, c *Sandbox) error { return c.restoreMachine(ctx, memory, false) })
				return err
			})
		}
		return copying.Wait()
	})
	if err != nil {
		for _, c := range slices.DeleteFunc(copies, func(c *Sandbox) bool { return c == nil }) {
			c.Destroy()
		}
		return nil, err
	}
	return copies, nil
}

// createCopy gives a sandbox its own links to what it is made of, since it may outlive
// its source's.
func (h *Host) createCopy(ctx context.Context, o order, start func(context.Context, *Sandbox) error) (*Sandbox, error) {
	links, err := h.States.Pin(o.tenant, node.NewStateID(), o.programs(), o.spec)
	if err != nil {
		return nil, err
	}
	if o.spec = links.Spec; o.pinned != nil {
		o.pinned = o.driver.Pinned(links.Programs)
	}
	s, err := h.create(ctx, o, func(ctx context.Context, s *Sandbox) error {
		s.release.Push(func() error { return os.RemoveAll(links.Dir) })
		return start(ctx, s)
	})
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(links.Dir))
	}
	h.Memory.Measure(&s.claim) // The next copy of a fork needs the room.
	return s, nil
}
