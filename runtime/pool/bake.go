package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"bulkhead/runtime/guest"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
	"bulkhead/runtime/sandbox"
)

// Template is a server as the runtime sees it. Equal templates of one tenant
// share a snapshot.
type Template struct {
	// Layers are IDs from SaveLayer, lowest first, above the base image.
	Layers  []string        `json:"layers"`
	Limits  sandbox.Limits  `json:"limits"`
	Process sandbox.Process `json:"process"`
	Runtime sandbox.Runtime `json:"runtime"`
	// BeforeStart takes the snapshot before the server starts, so that each copy
	// starts its own. A server that can't be reseeded gets this anyway.
	BeforeStart bool `json:"before_start"`
	// Owner names the rules, set with SetEgress, that its bake and its copies follow.
	Owner string `json:"owner,omitempty"`
	// Trust is certificates in PEM that the server trusts beside the image's.
	Trust string `json:"trust,omitempty"`
	// Exposed names the secrets that each copy gets between its restore and its
	// start. Any implies BeforeStart.
	Exposed []sandbox.Exposure `json:"exposed,omitempty"`
}

// Baked says when a template's snapshot was taken.
type Baked struct {
	BeforeStart bool `json:"before_start"`
	// Why, if the template didn't ask for that, completes "The snapshot was taken
	// before the server's start, because …".
	Why string `json:"why,omitempty"`
}

// BootSpec is a sandbox with no server, such as one for an install.
type BootSpec struct {
	Layers []string
	Limits sandbox.Limits
	// Egress is added to the allow and block lists of Owner, if that is set.
	Egress sandbox.Egress
	Owner  string
}

// Boot starts a sandbox from nothing.
func (m *Manager) Boot(ctx context.Context, tenant string, boot BootSpec) (*Sandbox, error) {
	return m.boot(ctx, tenant, boot.Layers, boot.Limits, access{owner: boot.Owner, own: boot.Egress})
}

func (t Template) access() access { return access{owner: t.Owner, brokered: true} }

func (m *Manager) boot(ctx context.Context, tenant string, layers []string, limits sandbox.Limits, reach access) (*Sandbox, error) {
	spec, err := m.spec(tenant, layers, limits)
	if err != nil {
		return nil, err
	}
	return m.create(ctx, tenant, spec, reach, false, func(ctx context.Context, s *Sandbox) error {
		if err := sandbox.Step(ctx, "boot.machine", func() error { return s.blank.machine.Boot(ctx, spec) }); err != nil {
			return err
		}
		return sandbox.Step(ctx, "boot.setup", func() error {
			if err := s.guest.Setup(ctx, spec); err != nil {
				return err
			}
			return s.guest.Refresh(ctx, s.blank.link.Link, m.patience())
		})
	})
}

// patience is how long something in a guest may take that should take no time.
func (m *Manager) patience() time.Duration { return m.cfg.StartTimeout / 12 }

// snapshotKey covers everything that a snapshot depends on.
func (m *Manager) snapshotKey(tenant string, t Template) string {
	encoded, _ := json.Marshal(t) // Plain data.
	return host.Digest(tenant, m.Driver().Fingerprint, image.ID(m.cfg.Images.System), m.BaseID(), string(encoded))[:32]
}

// Bake makes sure that t has a snapshot. If the server exits, or never reads its
// standard input, the error is a *sandbox.Ended. A snapshot taken before the start
// says nothing about the server: Launch it to find out.
func (m *Manager) Bake(ctx context.Context, tenant string, t Template) (Baked, error) {
	snap, err := m.snapshot(ctx, tenant, t)
	if err != nil {
		return Baked{}, err
	}
	return snap.Baked, nil
}

func (m *Manager) snapshot(ctx context.Context, tenant string, t Template) (*snapshot, error) {
	return m.snapshots.get(ctx, m.snapshotKey(tenant, t), func(ctx context.Context, dir string) (Baked, error) {
		baked := Baked{BeforeStart: t.BeforeStart}
		switch {
		case t.BeforeStart:
		case len(t.Exposed) > 0:
			baked = Baked{BeforeStart: true, Why: "it has an exposed secret, which no snapshot may hold"}
		case t.Runtime != sandbox.Node && t.Runtime != sandbox.Python:
			baked = Baked{BeforeStart: true, Why: "only Node's and Python's random numbers can be reseeded"}
		}
		if !baked.BeforeStart {
			unseedable, err := m.bake(ctx, tenant, t, dir, true)
			if err != nil || unseedable == "" {
				return baked, err
			}
			baked = Baked{BeforeStart: true, Why: unseedable}
		}
		_, err := m.bake(ctx, tenant, t, dir, false)
		return baked, err
	})
}

// bake writes a snapshot to dir, unless it returns why the started server is unseedable.
func (m *Manager) bake(ctx context.Context, tenant string, t Template, dir string, started bool) (unseedable string, err error) {
	s, err := m.boot(ctx, tenant, t.Layers, t.Limits, t.access())
	if err != nil {
		return "", err
	}
	defer s.Destroy()
	if err := s.trust(ctx, t.Trust); err != nil {
		return "", err
	}
	ctx = sandbox.WithObserver(ctx, m.cfg.Observe)
	if started {
		err := sandbox.Step(ctx, "boot.server", func() (err error) {
			unseedable, err = s.settle(ctx, t.process())
			return err
		})
		// Copies would share its dead connections, or a refusal that a new rule has lifted.
		if err == nil && unseedable == "" && s.pass.Used() {
			unseedable = "it uses the network while it starts"
		}
		if err != nil || unseedable != "" {
			return unseedable, err
		}
	}
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	ctx, cancel := context.WithTimeout(ctx, m.cfg.StartTimeout)
	defer cancel()
	return "", s.call(ctx, func(ctx context.Context) error {
		if started {
			if err := s.server.Detach(ctx); err != nil {
				return err
			}
		}
		if err := s.guest.Quiesce(ctx); err != nil {
			return err
		}
		return sandbox.Step(ctx, "snapshot", func() error { return s.blank.machine.Snapshot(ctx, dir) })
	})
}

// settle starts the server and waits until it is ready for a client.
func (s *Sandbox) settle(ctx context.Context, process sandbox.Process) (unseedable string, err error) {
	timeout := s.manager.cfg.StartTimeout
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var settled guest.Settled
	err = s.call(limited, func(ctx context.Context) (err error) {
		if err := s.attachStarted(ctx, s.guest.StartBaking(ctx, process)); err != nil {
			return err
		}
		settled, err = s.guest.Settle(ctx, s.manager.patience())
		return err
	})
	switch {
	case err != nil && ctx.Err() == nil && limited.Err() != nil:
		s.end(&sandbox.Ended{Reason: fmt.Sprintf("The server did not read its standard input within %s. It must speak MCP over stdio.", timeout)})
	case err != nil || settled.Exit == nil:
		return settled.Unseedable, err
	}
	select {
	case <-s.done: // With the end of its stderr.
		return "", s.ended
	case <-limited.Done():
		s.Destroy()
		return "", s.ended
	}
}

// attachStarted takes the outcome of starting the server.
func (s *Sandbox) attachStarted(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[guest.Refusal](err); ok {
		return &sandbox.Ended{Reason: fmt.Sprintf("The server could not be started: %s.", s.Mask(string(refusal)))}
	}
	if err != nil {
		return err
	}
	return s.server.Attach(ctx)
}

// Launch restores one copy of t outside any pool, baking it first if need be.
func (m *Manager) Launch(ctx context.Context, tenant string, t Template) (*Sandbox, error) {
	return m.launch(ctx, tenant, t, false)
}

// unusable is a failure that a new snapshot might cure.
type unusable struct{ error }

func (m *Manager) launch(ctx context.Context, tenant string, t Template, spare bool) (*Sandbox, error) {
	spec, err := m.spec(tenant, t.Layers, t.Limits)
	if err != nil {
		return nil, err
	}
	for rebaked := false; ; rebaked = true {
		snap, err := m.snapshot(ctx, tenant, t)
		if err != nil {
			return nil, err
		}
		s, err := m.create(ctx, tenant, spec, t.access(), spare, func(ctx context.Context, s *Sandbox) error {
			err := s.restore(ctx, snap, t)
			if err == nil && spare && !snap.BeforeStart {
				err = sandbox.Step(ctx, "spare.warm", func() error { return s.guest.Warm(ctx, m.patience()) })
			}
			return err
		})
		if _, bad := errors.AsType[unusable](err); !bad || rebaked {
			return s, err
		}
		m.cfg.Log.Warn("a snapshot could not be restored, and is baked again", "error", err)
		m.snapshots.discard(snap)
	}
}

func (s *Sandbox) restore(ctx context.Context, snap *snapshot, t Template) error {
	err := sandbox.Step(ctx, "restore.machine", func() error { return s.blank.machine.Restore(ctx, s.spec, snap.dir) })
	if err == nil {
		err = sandbox.Step(ctx, "restore.refresh", func() error { return s.guest.Refresh(ctx, s.blank.link.Link, s.manager.patience()) })
	}
	if err != nil {
		return unusable{err}
	}
	return sandbox.Step(ctx, "restore.attach", func() error {
		if snap.BeforeStart {
			process, err := s.expose(ctx, t)
			if err != nil {
				return err
			}
			return s.attachStarted(ctx, s.guest.Start(ctx, process))
		}
		return s.server.Attach(ctx)
	})
}
