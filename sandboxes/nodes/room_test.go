package nodes_test

import (
	"context"
	"errors"
	"os"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
	"bulkhead/sandboxes/nodes"
)

func TestCallsTakeTheMemoryOfBuilds(t *testing.T) {
	const unit = 256
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { cfg.MemoryMB = 6*unit + 1 })
	build := func(tenant string, units int) (context.Context, error) {
		ctx, whom, leave := m.Events.BeginBuild(t.Context())
		t.Cleanup(leave)
		limits := runtimetest.Limits
		limits.MemoryMB = units * unit
		_, err := m.Boot(ctx, tenant, node.Boot{Limits: limits}, sandbox.Egress{}, whom)
		return ctx, err
	}
	older, errOlder := build("acme", 3)
	newer, errNewer := build("other", 2)
	if err := errors.Join(errOlder, errNewer); err != nil {
		t.Fatal(err)
	}
	m.Pools.Offer("acme", "server", counter("call"), node.Size{})
	ask(t, claim(t, m, "acme"), "call 1")
	if older.Err() != nil || newer.Err() != nil {
		t.Fatal("a build was stopped for a call that had room")
	}
	ask(t, claim(t, m, "acme"), "call 1")
	if older.Err() != nil || fault.From(context.Cause(newer)).RetryAfter == 0 {
		t.Errorf("only the newer build should be told to try again: got %v and %v", context.Cause(older), context.Cause(newer))
	}
}

type freeCharge struct{}

func (freeCharge) Start()    {}
func (freeCharge) Moved(int) {}
func (freeCharge) Close()    {}

func TestARefusedSandboxCostsTheHostNothing(t *testing.T) {
	var snapshots string
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) {
		snapshots = cfg.Instance.DataDir + "/snapshots"
		cfg.Front.Meter = func(_ string, user nodes.For, _ sandbox.Limits, _ bool) (nodes.Charge, error) {
			if user.Key == "refused" {
				return nil, fault.New(fault.Forbidden, "quota_exceeded", "The plan is too small.")
			}
			return freeCharge{}, nil
		}
	})
	refused := nodes.Payer("", "refused")
	_, err := m.Launch(t.Context(), "acme", counter("a"), refused)
	if baked, _ := os.ReadDir(snapshots); !fault.Is(err, fault.Forbidden) || len(baked) > 0 {
		t.Errorf("a refused launch gave %v, and baked %v", err, baked)
	}
	m.Pools.Offer("acme", "server", counter("a"), node.Size{Warm: 1})
	await(t, m, "acme", spares(1))
	if _, err := m.Claim(t.Context(), "acme", "server", "", refused); !fault.Is(err, fault.Forbidden) {
		t.Errorf("a refused claim gave %v", err)
	}
	await(t, m, "acme", func(node.PoolStats) bool { return m.Capacity().HeldMB == 0 })
	granted, err := m.Claim(t.Context(), "acme", "server", "", nodes.Payer("", ""))
	if err != nil {
		t.Fatal(err)
	}
	ask(t, granted, "a 1")
	await(t, m, "acme", spares(1))
}

// later is a driver of a later version, which has closed an escape.
type later struct{ sandbox.Driver }

func (l later) Info() sandbox.DriverInfo {
	info := l.Driver.Info()
	info.Fingerprint, info.Version = "later", "29990101"
	return info
}

func TestAnAwakeSandboxStopsWhenItsRuntimeIsNoLongerTrusted(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	cfg := &m.Config
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	old, err := m.Launch(t.Context(), "acme", counter("old"), nodes.For{})
	must(err)
	id, err := old.Sleep(t.Context())
	must(err)
	m.StopWorker()
	cfg.Drivers[0] = later{cfg.Drivers[0]}
	m.StartWorker(t)
	m.NewFront(t)
	old, err = m.Wake(t.Context(), "acme", node.Wake{State: id}, sandbox.Egress{}, nodes.For{})
	must(err)
	ask(t, old, "old 1")
	current, err := m.Launch(t.Context(), "acme", counter("new"), nodes.For{})
	must(err)

	slept := make(chan string, 1)
	m.Events.Listen(nodes.Attendant{Suspend: func(_, sandboxID string, _ error) {
		id, err := old.Sleep(t.Context())
		if sandboxID != old.ID() || err != nil {
			t.Errorf("%s was suspended, and the old one is %s: %v", sandboxID, old.ID(), err)
		}
		slept <- id
	}})
	driver := cfg.Drivers[0].Info()
	must(state.Trust{StateDir: cfg.Instance.DataDir, Drivers: map[string]sandbox.Versions{driver.Name: driver.Versions}}.SetLowest(driver.Name, driver.Version))
	if _, err := m.Wake(t.Context(), "acme", node.Wake{State: <-slept}, sandbox.Egress{}, nodes.For{}); fault.From(err).Code != "runtime_not_trusted" {
		t.Errorf("a state that slept again under its old runtime gave %v", err)
	}
	id, err = current.Sleep(t.Context())
	must(err)
	current, err = m.Wake(t.Context(), "acme", node.Wake{State: id}, sandbox.Egress{}, nodes.For{})
	must(err)
	ask(t, current, "new 1")
}
