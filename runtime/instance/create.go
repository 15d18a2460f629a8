package instance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/undo"
	"bulkhead/runtime/capacity"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/packed"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

// For says whose a new sandbox is.
type For struct {
	Tenant string
	// Build names the build that it is for, if any.
	Build string
	// Driver names the one for a sandbox that has neither a template nor a state, or is empty for the default.
	Driver string
}

// order is what a sandbox is made of. Only its spec's Data changes, before it has started.
type order struct {
	tenant, build string
	// id is empty for a sandbox that takes its machine's.
	id string
	// from is the state that it wakes from.
	from   string
	spec   sandbox.Spec
	access remote.Access
	// snapshotKey is set for a copy of a baked snapshot.
	snapshotKey string
	// bases are the files that its sleeping state may build on, if they are still there.
	bases       packed.Files
	spare, bare bool
	// serves is set for a sandbox that runs a server once it has started.
	serves bool
	// fetching is for a sandbox that only reads a copy of a data folder, which no share forbids.
	fetching bool
	// lease is set for a sandbox with a data folder.
	lease  *datafolder.Lease
	driver sandbox.Driver
	// pinned replaces the driver, for a sandbox that slept under another version of it.
	pinned sandbox.Driver
	// made is set for a copy of a state or of a running sandbox.
	made state.Provenance
}

// newOrder stacks a tenant's layers on the base image.
func (h *Host) newOrder(whom For, layers []string, limits sandbox.Limits) (order, error) {
	driver, err := h.driverNamed(whom.Driver)
	o := order{tenant: whom.Tenant, build: whom.Build, driver: driver, spec: sandbox.Spec{System: h.Images.System, Layers: []string{h.Images.Base}, Limits: limits}}
	if err != nil {
		return o, err
	}
	if len(layers) >= sandbox.MaxLayers {
		return o, fault.New(fault.Invalid, "too_many_layers", "A sandbox can have at most %d layers.", sandbox.MaxLayers-1)
	}
	for _, id := range layers {
		path, ok, err := h.Images.Fetch(h.ctx, whom.Tenant, id)
		if err != nil {
			return o, err
		}
		if !ok {
			return o, fault.New(fault.Unavailable, "image_missing", "The server's image is no longer on this host. Rebuild the server.")
		}
		o.spec.Layers = append(o.spec.Layers, path)
	}
	return o, nil
}

func (h *Host) orderOf(whom For, t sandbox.Template) (order, error) {
	whom.Driver = t.Driver
	o, err := h.newOrder(whom, t.Layers, t.Limits)
	if err != nil {
		return o, err
	}
	if o.spec.DataDrive = t.DataMB > 0; t.OwnRoot || isAlone(o.driver) {
		o.spec.Layers = o.spec.Layers[1:]
	}
	o.access, o.bare, o.serves = remote.Access{Owner: t.Owner, Brokered: true}, t.Bare, !t.Bare
	return o, nil
}

// create makes a sandbox, and calls start to bring it up within the start timeout.
func (h *Host) create(ctx context.Context, o order, start func(context.Context, *Sandbox) error) (_ *Sandbox, err error) {
	if !o.fetching {
		if err := h.Storage().Check(o.tenant, false); err != nil {
			return nil, err
		}
	}
	o.made = cmp.Or(o.made, state.Provenance{Version: o.driver.Info().Version})
	s := &Sandbox{order: o, host: h}
	s.done, s.gone = make(chan struct{}), make(chan struct{})
	s.life, s.end = context.WithCancelCause(context.Background())
	starting, failed := make(chan struct{}), true
	h.mu.Lock()
	open := h.background(func() {
		<-starting
		s.run(failed)
	})
	if open {
		h.live[s] = true
	}
	h.mu.Unlock()
	if !open {
		return nil, errClosed
	}
	defer func() {
		failed = err != nil
		if close(starting); failed {
			<-s.gone
		}
	}()

	ctx, cancel := s.bind(h.observed(ctx, o.driver))
	defer cancel()
	var turn undo.Stack
	defer func() { _ = turn.Run() }() // No step fails.
	if err := s.reserve(ctx, &turn); err != nil {
		return nil, err
	}
	ctx, cancel = context.WithTimeoutCause(ctx, h.StartTimeout, fmt.Errorf("the sandbox did not start within %s", h.StartTimeout))
	defer cancel()
	if err := s.takeMachine(ctx); err != nil {
		return nil, err
	}
	if err := start(ctx, s); err != nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	s.started.Store(true)
	return s, nil
}

// reserve takes the sandbox's data folder, its tenant's network, its turn to start and its memory.
func (s *Sandbox) reserve(ctx context.Context, turn *undo.Stack) (err error) {
	h := s.host
	if s.lease != nil {
		if s.spec.Data, err = h.Folders.Take(ctx, s.tenant, s.access.Owner, s.lease, s, &s.release); err != nil {
			return err
		}
	}
	s.claim = capacity.Claim{Tenant: s.tenant, MB: s.spec.Limits.MemoryMB, Spare: s.spare, Build: s.build, Occupant: s, Asked: time.Now()}
	if !isAlone(s.driver) {
		if s.network, err = h.networks.use(s.tenant); err != nil {
			return err
		}
		s.release.Do(s.network.release)
	}
	if s.network != nil && s.queues() {
		select {
		case s.network.starts <- struct{}{}:
			turn.Do(func() { <-s.network.starts })
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	release, err := h.Memory.Reserve(ctx, &s.claim)
	if err == nil {
		s.release.Do(release)
	}
	return err
}

// queues reports whether it is a session's start or wake. Of many at once, each is done sooner if they take turns.
func (o order) queues() bool {
	return !o.spare && o.build == "" && (o.snapshotKey != "" || o.from != "")
}

func (s *Sandbox) takeMachine(ctx context.Context) (err error) {
	h := s.host
	switch {
	case s.network == nil:
		s.machine, err = h.newMachine(ctx, s.driver, nil)
	case s.pinned != nil:
		s.machine, err = h.newMachine(ctx, s.pinned, s.network.namespace)
	default:
		s.machine, err = s.network.takeMachine(ctx, s.driver)
	}
	if err != nil {
		return err
	}
	s.release.Push(s.machine.release.Run)
	s.id = cmp.Or(s.id, s.machine.id)
	h.mu.Lock()
	_, awake := h.byID[s.Ref()]
	if !awake {
		h.byID[s.Ref()] = s
	}
	h.mu.Unlock()
	if awake {
		return fault.New(fault.Conflict, "sandbox_awake", "The sandbox %.64q is awake already.", s.id)
	}
	if s.network != nil {
		s.pass = s.network.gate.Admit(s.id, s.machine.link.Address.Addr(), s.access)
	}
	s.guest = guest.NewClient(s.Dial)
	s.server = guest.NewServer(guest.NewClient(s.machine.Dial), s.machine.Stdio) // It is detached while s.dialing is held.
	return nil
}
