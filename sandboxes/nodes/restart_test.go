package nodes_test

import (
	"sync/atomic"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// meter counts the charges that are running.
type meter struct{ running atomic.Int32 }

type charge struct {
	*meter
	started bool
}

func (c *charge) Start() {
	c.started = true
	c.running.Add(1)
}

func (c *charge) Moved(int) {}

func (c *charge) Close() {
	if c.started {
		c.running.Add(-1)
	}
}

func (m *meter) open(string, nodes.For, sandbox.Limits, bool) (nodes.Charge, error) {
	return &charge{meter: m}, nil
}

func TestTheNextFrontAdoptsWhatItKnowsAndTheRestIsStopped(t *testing.T) {
	var bills meter
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { cfg.Front.Meter = bills.open })
	m.Pools.Offer("acme", "server", counter("kept"), node.Size{Warm: 1})
	m.Pools.Offer("acme", "deleted", counter("deleted"), node.Size{})
	// Each claim waits for the spare, since two at once are a burst, which makes the pool grow.
	refilled := func(node.PoolStats) bool { return spares(1)(m.Pools.Stats("acme")[1]) }
	await(t, m, "acme", refilled)
	known := claim(t, m, "acme")
	await(t, m, "acme", refilled)
	unknown := claim(t, m, "acme")
	ask(t, known, "kept 1")
	await(t, m, "acme", refilled)

	m.NewFront(t).Events.Listen(runtimetest.Unattended)
	if _, err := m.Adopt(t.Context(), "other", known.ID(), nodes.For{}); !fault.Is(err, fault.NotFound) {
		t.Errorf("another tenant's adoption gave %v", err)
	}
	adopted, err := m.Adopt(t.Context(), "acme", known.ID(), nodes.Payer("server", ""))
	if err != nil {
		t.Fatal(err)
	}
	m.Pools.Offer("acme", "server", counter("kept"), node.Size{Warm: 1})
	if err := m.Settle(t.Context()); err != nil {
		t.Fatal(err)
	}
	ask(t, adopted, "kept 2")
	if stats := m.Pools.Stats("acme"); len(stats) != 1 || stats[0].Spare != 1 || stats[0].InUse != 1 || stats[0].Hits != 2 || bills.running.Load() != 1 {
		t.Errorf("the pools are %+v, and %d sandboxes are billed", stats, bills.running.Load())
	}
	if left := runtimetest.ProcessesOf(unknown.Machine()); len(left) > 0 {
		t.Errorf("a sandbox that nobody adopted has the processes %v", left)
	}

	// It sleeps under its ID, by which a front that died before it stored the state's finds that.
	stateID, err := adopted.Sleep(t.Context())
	states, unlisted := m.States.List(t.Context())
	if err != nil || unlisted != nil || len(states) != 1 || states[0].ID != stateID || states[0].Sandbox != known.ID() || bills.running.Load() != 0 {
		t.Fatalf("the states are %+v, and %d sandboxes are billed: %v, %v", states, bills.running.Load(), err, unlisted)
	}
	woken, err := m.Wake(t.Context(), "acme", node.Wake{State: stateID}, sandbox.Egress{}, nodes.For{})
	if err != nil || woken.ID() != known.ID() {
		t.Fatalf("it woke as %v: %v", woken, err)
	}
	adopted.Destroy()
	ask(t, woken, "kept 3")
}

func TestAWorkerThatRestartsEndsItsSandboxesAndIsToldEverything(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	m.Pools.Offer("acme", "server", counter("a"), node.Size{})
	lost := claim(t, m, "acme")
	m.StopWorker()
	if left := runtimetest.ProcessesOf(lost.Machine()); len(left) > 0 {
		t.Errorf("a sandbox outlived its worker, with the processes %v", left)
	}
	m.Pools.Offer("acme", "server", counter("changed meanwhile"), node.Size{})
	<-lost.Done()
	m.StartWorker(t)
	ask(t, claim(t, m, "acme"), "changed meanwhile 1")
}

func TestAFrontThatWasReplacedCommandsNothing(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	m.Close()
	begin := func() *rpc.Client {
		client, welcomed := rpc.NewClient(m.Config.Front.Socket), make(chan string, 1)
		t.Cleanup(client.Close)
		go func() {
			_ = node.Events.Each(t.Context(), client, node.Hello{Version: node.Version}, func(events []node.Event) error {
				if len(events) > 0 && events[0].Welcome != nil {
					welcomed <- events[0].Welcome.Session
				}
				return nil
			})
		}()
		client.Session = <-welcomed
		return client
	}
	stale, current := begin(), begin()
	if _, err := node.List.Do(t.Context(), stale, node.Query{}); fault.From(err).Code != "front_unavailable" {
		t.Errorf("the earlier front's call gave %v", err)
	}
	if _, err := node.List.Do(t.Context(), current, node.Query{}); err != nil {
		t.Errorf("the later front's call gave %v", err)
	}
	if err := node.Events.Each(t.Context(), current, node.Hello{Version: node.Version + 1}, nil); fault.From(err).Code != "worker_version" {
		t.Errorf("a front of another version was told %v", err)
	}
}
