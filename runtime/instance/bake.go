package instance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"bulkhead/runtime/baked"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/image"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// snapshotKey covers everything that a snapshot depends on.
func (h *Host) snapshotKey(tenant string, driver sandbox.Driver, t sandbox.Template) string {
	encoded, _ := json.Marshal(t) // Plain data.
	return baked.Key(tenant, driver.Info().Fingerprint, image.ID(h.Images.System), image.ID(h.Images.Base), string(encoded))
}

// Bake makes sure that t has a snapshot. If the server exits, or never reads its
// standard input, the error is a *sandbox.Ended. A snapshot taken before the start
// says nothing about the server: Launch it to find out.
func (h *Host) Bake(ctx context.Context, whom For, t sandbox.Template) (*baked.Snapshot, error) {
	driver, err := h.driverNamed(t.Driver)
	if err != nil {
		return nil, err
	}
	if isAlone(driver) { // Its layer has all that an instance starts from.
		return &baked.Snapshot{Baked: sandbox.Baked{BeforeStart: true}}, nil
	}
	key := h.snapshotKey(whom.Tenant, driver, t)
	return h.Snapshots.Get(ctx, key, func(ctx context.Context, dir string) (sandbox.Baked, error) {
		return h.bakeOnce(ctx, sharedKey(whom.Tenant, t, key), dir, func() (sandbox.Baked, error) {
			taken, err := h.bakeLatest(ctx, whom, t, dir, mayBeDirect(driver, t))
			if err == nil && whom.Build == "" {
				h.Front.Tell(node.Event{Rebaked: &node.Rebaked{Tenant: whom.Tenant, Template: t, Baked: taken}})
			}
			return taken, err
		})
	})
}

// bakeLatest takes the snapshot as late as is safe.
func (h *Host) bakeLatest(ctx context.Context, whom For, t sandbox.Template, dir string, direct bool) (sandbox.Baked, error) {
	taken := sandbox.Baked{BeforeStart: t.BeforeStart || t.Bare || t.Runtime == sandbox.Wasm}
	switch {
	case taken.BeforeStart:
	case t.DataMB > 0:
		taken = sandbox.Baked{BeforeStart: true, Why: "it has a data folder, which it may read as it starts"}
	case len(t.Exposed) > 0:
		taken = sandbox.Baked{BeforeStart: true, Why: "it has an exposed secret, which no snapshot may hold"}
	case t.OwnRoot:
		taken = sandbox.Baked{BeforeStart: true, Why: "the random draws of an image's own programs can't be noticed"}
	case t.Runtime != sandbox.Node && t.Runtime != sandbox.Python:
		taken = sandbox.Baked{BeforeStart: true, Why: "only Node's and Python's random draws can be noticed"}
	}
	for !taken.BeforeStart {
		var err error
		taken, err = h.bake(ctx, whom, t, dir, true, direct)
		if direct && errors.As(err, new(notServing)) {
			taken, direct = sandbox.Baked{}, false // It may need pipes.
		} else if err != nil || !taken.BeforeStart {
			return taken, err
		}
		if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
			return taken, err
		}
	}
	unstarted, err := h.bake(ctx, whom, t, dir, false, direct)
	taken.Direct = unstarted.Direct
	return taken, err
}

// bake writes a snapshot to dir. It is of no use if the server was started, and the
// result says BeforeStart. direct tries the server on the machine's own socket.
func (h *Host) bake(ctx context.Context, whom For, t sandbox.Template, dir string, started, direct bool) (sandbox.Baked, error) {
	o, err := h.orderOf(whom, t)
	if err != nil {
		return sandbox.Baked{}, err
	}
	s, err := h.boot(ctx, o)
	if err != nil {
		return sandbox.Baked{}, err
	}
	defer s.Destroy()
	if err := s.trust(ctx, t); err != nil {
		return sandbox.Baked{}, err
	}
	ctx = h.observed(ctx, s.driver)
	if started {
		return s.bakeStarted(ctx, t, dir, direct)
	}
	err = s.bakeTo(ctx, dir, false)
	return sandbox.Baked{BeforeStart: true, Direct: err == nil && direct && s.startsOnSocket(ctx, t)}, err
}

func (s *Sandbox) bakeStarted(ctx context.Context, t sandbox.Template, dir string, direct bool) (sandbox.Baked, error) {
	var settled guest.Settled
	err := sandbox.Step(ctx, "boot.server", func() (err error) {
		settled, err = s.settle(ctx, t, func(ctx context.Context) error {
			return s.startServer(ctx, t.Server(), guest.StartOptions{Baking: true, Mounts: t.Mounts, Port: t.Port, Direct: direct})
		})
		return err
	})
	// Copies would share its dead connections, or a refusal that a new rule has lifted.
	if settled.Unseedable == "" && s.pass.Used() {
		settled.Unseedable = "it uses the network while it starts"
	}
	if err == nil && settled.Unseedable == "" {
		err = s.bakeTo(ctx, dir, true)
	}
	held := settled.Held
	if err == nil && settled.Unseedable == "" && held != "" {
		// The rest of the start is tried too, since each copy will meet what it meets.
		settled, err = s.settle(ctx, t, s.goOn)
	}
	if settled.Unseedable != "" {
		return sandbox.Baked{BeforeStart: true, Why: settled.Unseedable}, err
	}
	if err == nil && direct && held == "" {
		err = s.call(ctx, s.goOn)
	}
	if err == nil && direct && !s.answers(ctx) {
		err = notServing{errNoAnswer}
	}
	return sandbox.Baked{Why: held}, err
}

// goOn lets a server run on after its bake's snapshot.
func (s *Sandbox) goOn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.host.StartTimeout)
	defer cancel()
	return errors.Join(s.server.Attach(ctx), s.guest.Refresh(ctx, s.machine.link.Link))
}

func (s *Sandbox) bakeTo(ctx context.Context, dir string, attached bool) error {
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	ctx, cancel := context.WithTimeout(ctx, s.host.StartTimeout)
	defer cancel()
	return s.call(ctx, func(ctx context.Context) error { return s.snapshotTo(ctx, dir, attached) })
}

// notServing is the failure of a server that exited, or didn't listen or answer.
type notServing struct{ error }

func (n notServing) Unwrap() error { return n.error }

// settle calls run, and waits until the server is ready for a client or is held.
func (s *Sandbox) settle(ctx context.Context, t sandbox.Template, run func(context.Context) error) (settled guest.Settled, err error) {
	timeout := t.StartLimit(s.host.StartTimeout)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = s.call(limited, func(ctx context.Context) (err error) {
		s.settling.Lock()
		defer s.settling.Unlock()
		if err := run(ctx); err != nil {
			return err
		}
		settled, err = s.server.Settle(ctx, s.host.Patience())
		return err
	})
	switch late := err != nil && ctx.Err() == nil && limited.Err() != nil; {
	case late && t.Port != 0:
		s.end(&sandbox.Ended{Reason: fmt.Sprintf("The server did not listen on port %d within %s. If it is slow to start, raise timeouts.start_seconds.", t.Port, timeout)})
	case late:
		s.end(&sandbox.Ended{Reason: fmt.Sprintf("The server did not read its standard input within %s. If it is slow to start, raise timeouts.start_seconds. If it listens on a port, set its transport.", timeout)})
	case err != nil || settled.Exit == nil:
		return settled, err
	}
	select {
	case <-s.done: // With the end of its stderr.
		return settled, notServing{s.ended}
	case <-limited.Done():
		s.Destroy()
		return settled, notServing{s.ended}
	}
}

func (s *Sandbox) startServer(ctx context.Context, process sandbox.Process, options guest.StartOptions) error {
	err := s.guest.Start(ctx, process, options)
	if refusal, ok := errors.AsType[guest.Refusal](err); ok {
		return &sandbox.Ended{Reason: fmt.Sprintf("The server could not be started: %s.", s.secrets.mask(string(refusal)))}
	}
	if err != nil {
		return err
	}
	return s.server.Attach(ctx)
}
