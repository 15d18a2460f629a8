package instance

import (
	"context"
	"errors"

	"bulkhead/runtime/baked"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Boot starts a sandbox with no server from nothing, such as one for an install.
func (h *Host) Boot(ctx context.Context, whom For, boot node.Boot, own sandbox.Egress) (*Sandbox, error) {
	o, err := h.newOrder(whom, boot.Layers, boot.Limits)
	if err != nil {
		return nil, err
	}
	o.access = remote.Access{Owner: boot.Owner, Own: own}
	return h.boot(ctx, o)
}

func (h *Host) boot(ctx context.Context, o order) (*Sandbox, error) {
	return h.create(ctx, o, func(ctx context.Context, s *Sandbox) error {
		if err := sandbox.Step(ctx, "boot.machine", func() error { return s.machine.Boot(ctx, s.spec) }); err != nil {
			return err
		}
		return sandbox.Step(ctx, "boot.setup", func() error {
			if err := s.guest.Setup(ctx, s.spec); err != nil {
				return err
			}
			return s.guest.Refresh(ctx, s.machine.link.Link)
		})
	})
}

// Launch restores one copy of t, baking it first if need be. scope picks its data folder, if t
// has them. Without one it gets an empty folder that is thrown away.
func (h *Host) Launch(ctx context.Context, whom For, t sandbox.Template, scope string) (*Sandbox, error) {
	return h.launch(ctx, whom, t, scope, false)
}

// LaunchSpare is Launch for a copy that takes only memory which nothing else wants.
func (h *Host) LaunchSpare(ctx context.Context, tenant string, t sandbox.Template) (*Sandbox, error) {
	return h.launch(ctx, For{Tenant: tenant}, t, "", true)
}

// unusable is a failure that a new snapshot might cure.
type unusable struct{ error }

func (h *Host) launch(ctx context.Context, whom For, t sandbox.Template, scope string, spare bool) (*Sandbox, error) {
	o, err := h.orderOf(whom, t)
	if err != nil {
		return nil, err
	}
	if o.spare = spare; isAlone(o.driver) {
		return h.instantiate(ctx, o, t)
	}
	for rebaked := false; ; rebaked = true {
		snap, err := h.Bake(ctx, whom, t)
		if err != nil {
			return nil, err
		}
		if o.snapshotKey, o.bases = snap.Key, snap.Files(); t.DataMB > 0 {
			o.lease = &datafolder.Lease{Scope: scope, SizeMB: t.DataMB}
		}
		s, err := h.create(ctx, o, func(ctx context.Context, s *Sandbox) error { return s.restore(ctx, snap, t) })
		if _, bad := errors.AsType[unusable](err); !bad || rebaked {
			return s, err
		}
		h.Log.Warn("a snapshot could not be restored, and is baked again", "error", err)
		h.discard(ctx, whom.Tenant, t, snap)
	}
}

func (s *Sandbox) restore(ctx context.Context, snap *baked.Snapshot, t sandbox.Template) error {
	if err := s.restoreMachine(ctx, snap.Dir, false); err != nil {
		return unusable{err}
	}
	if t.Bare {
		return nil
	}
	return sandbox.Step(ctx, "restore.attach", func() error {
		if !snap.BeforeStart {
			return s.server.Attach(ctx)
		}
		process, err := s.expose(ctx, t)
		if err != nil {
			return err
		}
		return s.startServer(ctx, t.InGuest(process), guest.StartOptions{DataDrive: t.DataMB > 0, Mounts: t.Mounts, Port: t.Port, Direct: snap.Direct})
	})
}

// restoreMachine restores a snapshot and makes the guest its own. One that wakes is
// the only copy, so it keeps its generators.
func (s *Sandbox) restoreMachine(ctx context.Context, dir string, waking bool) error {
	if err := sandbox.Step(ctx, "restore.machine", func() error { return s.machine.Restore(ctx, s.spec, dir) }); err != nil {
		return err
	}
	return sandbox.Step(ctx, "restore.refresh", func() error {
		if waking {
			return s.guest.Adopt(ctx, s.machine.link.Link)
		}
		return s.guest.Refresh(ctx, s.machine.link.Link)
	})
}
