package instance

import (
	"context"
	"errors"

	"bulkhead/internal/fault"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
)

// A module that wazero runs alone has no guest, and so no snapshot, no network and no pass.

var errCannotSleep = fault.New(fault.Conflict, "cannot_sleep", "A module that runs outside a guest can't be put to sleep.")

func isAlone(driver sandbox.Driver) bool { return driver.Info().Link == sandbox.NoLink }

// instantiate starts a new instance of t's module.
func (h *Host) instantiate(ctx context.Context, o order, t sandbox.Template) (*Sandbox, error) {
	if !t.MayRunAlone() {
		return nil, errors.New("the template needs a guest")
	}
	o.spec.Owner = o.tenant + "/" + t.Owner
	return h.create(ctx, o, func(ctx context.Context, s *Sandbox) error {
		if err := sandbox.Step(ctx, "boot.machine", func() error { return s.machine.Boot(ctx, s.spec) }); err != nil {
			return err
		}
		return sandbox.Step(ctx, "boot.server", func() error {
			process, err := s.expose(ctx, t)
			if err != nil {
				return err
			}
			return s.startServer(ctx, process, guest.StartOptions{Mounts: t.Mounts, Direct: true})
		})
	})
}
