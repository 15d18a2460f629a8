package nodes_test

import (
	"context"
	"sync/atomic"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// renamed is gVisor under Firecracker's name, so that a host with no KVM has two drivers. It counts its machines.
type renamed struct {
	sandbox.Driver
	made atomic.Int64
}

func (r *renamed) Info() sandbox.DriverInfo {
	info := r.Driver.Info()
	info.Name, info.Fingerprint = "firecracker", "renamed"
	return info
}

func (r *renamed) New(ctx context.Context, id string, link sandbox.Link) (sandbox.Machine, error) {
	r.made.Add(1)
	return r.Driver.New(ctx, id, link)
}

func TestEachSandboxGetsADriverThatIsStrongEnough(t *testing.T) {
	strong := &renamed{}
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) {
		strong.Driver = cfg.Drivers[0]
		cfg.Drivers = append(cfg.Drivers, strong)
	})
	ctx, whom, template := t.Context(), nodes.For{Owner: "id"}, counter("server")
	template.Owner = "id"
	on := func(driver string) func(*nodes.Sandbox, error) *nodes.Sandbox {
		return func(s *nodes.Sandbox, err error) *nodes.Sandbox {
			t.Helper()
			if err != nil || s.Driver() != driver {
				t.Fatalf("a sandbox is not on %s: %v", driver, err)
			}
			return s
		}
	}
	sleep := func(s *nodes.Sandbox) node.Wake {
		t.Helper()
		id, err := s.Sleep(ctx)
		if err != nil {
			t.Fatal(err)
		}
		return node.Wake{State: id}
	}
	m.Pools.Offer("acme", "server", template, node.Size{Warm: 1})
	awake, asleep := on("gvisor")(m.Claim(ctx, "acme", "server", "", whom)), sleep(on("gvisor")(m.Claim(ctx, "acme", "server", "", whom)))
	other := on("gvisor")(m.Launch(ctx, "acme", counter("other"), nodes.For{}))
	if strong.made.Load() != 0 {
		t.Error("the other driver was used before anything demanded it")
	}

	m.Boundaries.Demand("acme", "id", sandbox.MicroVM)
	if awake.Ended() == nil {
		t.Error("a sandbox ran on behind too weak a boundary")
	}
	ask(t, other, "other 1")
	if _, err := m.Wake(ctx, "acme", asleep, sandbox.Egress{}, whom); fault.From(err).Code != "boundary_too_weak" {
		t.Errorf("waking on too weak a driver gave %v", err)
	}
	claimed := on("firecracker")(m.Claim(ctx, "acme", "server", "", whom))
	ask(t, claimed, "server 1")
	ask(t, on("firecracker")(m.Wake(ctx, "acme", sleep(claimed), sandbox.Egress{}, whom)), "server 2")
	on("firecracker")(m.Boot(ctx, "acme", node.Boot{Limits: runtimetest.Limits, Owner: "id"}, sandbox.Egress{}, nodes.For{}))
	made := strong.made.Load()
	if made < 4 {
		t.Errorf("the strong driver made %d machines, for a bake, a claim, a wake and an install", made)
	}

	m.Boundaries.Demand("acme", "id", "")
	ask(t, on("gvisor")(m.Wake(ctx, "acme", asleep, sandbox.Egress{}, whom)), "server 1")
	m.Boundaries.SetFloor(sandbox.MicroVM)
	if other.Ended() == nil || m.Info().Driver.Name != "firecracker" {
		t.Errorf("under the operator's floor, a sandbox on gVisor ended with %v, and the driver is %s", other.Ended(), m.Info().Driver.Name)
	}
	ask(t, on("firecracker")(m.Launch(ctx, "acme", counter("other"), nodes.For{})), "other 1")
}
