package nodes_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// counter is a server that answers each line with its name and how many it has read.
func counter(name string) sandbox.Template {
	return script(`n=0; while read -r _; do n=$((n+1)); echo ` + name + ` $n; done`)
}

func script(text string) sandbox.Template {
	return sandbox.Template{Limits: runtimetest.Limits, Runtime: sandbox.Binary, Process: sandbox.Process{Argv: []string{"sh", "-c", text}}}
}

func ask(t *testing.T, s *nodes.Sandbox, want string) {
	t.Helper()
	_, _ = fmt.Fprintln(s.Stdio())
	if got, err := bufio.NewReader(s.Stdio()).ReadString('\n'); got != want+"\n" {
		t.Errorf("the server answered %q, %v; want %q", got, err, want)
	}
}

func claim(t *testing.T, m *runtimetest.Runtime, tenant string) *nodes.Sandbox {
	t.Helper()
	s, err := m.Claim(t.Context(), tenant, "server", "", nodes.For{})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// await polls, as the dashboard does: a pool has no event for its statistics.
func await(t *testing.T, m *runtimetest.Runtime, tenant string, reached func(node.PoolStats) bool) node.PoolStats {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		stats := m.Pools.Stats(tenant)[0]
		if reached(stats) {
			return stats
		}
		if time.Now().After(deadline) {
			t.Fatalf("the pool stayed at %+v", stats)
		}
	}
}

func spares(n int) func(node.PoolStats) bool {
	return func(s node.PoolStats) bool { return s.Spare == n+s.Extra && s.Starting == 0 }
}

func TestPoolRefillsResizesAndReplaces(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	m.Pools.Offer("acme", "server", counter("old"), node.Size{Warm: 2})
	await(t, m, "acme", spares(2))
	first := claim(t, m, "acme")
	ask(t, first, "old 1")
	if stats := await(t, m, "acme", spares(2)); !first.Warm() || stats.Hits != 1 || stats.InUse != 1 {
		t.Errorf("after a warm claim: %+v", stats)
	}

	m.Pools.Offer("acme", "server", counter("new"), node.Size{Warm: 1})
	await(t, m, "acme", spares(1))
	ask(t, claim(t, m, "acme"), "new 1")
	ask(t, first, "old 2")

	m.Pools.Offer("acme", "server", counter("new"), node.Size{})
	first.Destroy()
	await(t, m, "acme", spares(0))
	cold := claim(t, m, "acme")
	ask(t, cold, "new 1")
	if stats := m.Pools.Stats("acme")[0]; cold.Warm() || stats.Misses != 1 || stats.InUse != 2 {
		t.Errorf("after a cold claim: %+v", stats)
	}

	if _, err := m.Claim(t.Context(), "other", "server", "", nodes.For{}); !fault.Is(err, fault.Unavailable) || len(m.Pools.Stats("other")) > 0 {
		t.Errorf("another tenant's claim gave %v", err)
	}
	m.Pools.Withdraw("acme", "server")
	if _, err := m.Claim(t.Context(), "acme", "server", "", nodes.For{}); !fault.Is(err, fault.Unavailable) {
		t.Errorf("a claim of a withdrawn pool gave %v", err)
	}
	ask(t, cold, "new 2")
}

func TestABurstGetsUnusedSandboxes(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	m.Pools.Offer("acme", "server", counter("burst"), node.Size{Warm: 2})
	var burst sync.WaitGroup
	for range 8 {
		burst.Go(func() {
			s, err := m.Claim(t.Context(), "acme", "server", "", nodes.For{})
			if err != nil {
				t.Error(err)
				return
			}
			ask(t, s, "burst 1")
			s.Destroy()
		})
	}
	burst.Wait()
	if stats := await(t, m, "acme", spares(2)); stats.Hits+stats.Misses != 8 || stats.InUse != 0 {
		t.Errorf("got %+v", stats)
	}
}

func TestAnUnusedPoolShrinksToItsMinimumAndGrowsBack(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { cfg.DormantAfter = 2 * time.Second })
	m.Pools.Offer("acme", "server", counter("a"), node.Size{Warm: 2, Min: 1})
	m.Pools.Offer("other", "server", counter("b"), node.Size{Warm: 2})
	for tenant, want := range inorder.Map(map[string]int{"acme": 1, "other": 0}) {
		await(t, m, tenant, func(s node.PoolStats) bool { return s.Dormant && spares(want)(s) })
	}
	ask(t, claim(t, m, "other"), "b 1")
	await(t, m, "other", func(s node.PoolStats) bool { return !s.Dormant && s.Spare+s.Starting > 0 })
}

func TestSparesThatDieAreNotRestartedForEver(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor)
	m.Pools.Offer("acme", "server", script("exit 3"), node.Size{Warm: 1})
	await(t, m, "acme", func(s node.PoolStats) bool { return strings.Contains(s.Err, "exited with status 3") })
	// The pauses between tries are at most 1.5 s, so 3 s without a start is the end.
	quietSince := time.Now()
	await(t, m, "acme", func(s node.PoolStats) bool {
		if s.Starting > 0 {
			quietSince = time.Now()
		}
		return time.Since(quietSince) > 3*time.Second
	})
	m.Pools.Offer("acme", "server", counter("fixed"), node.Size{Warm: 1})
	if stats := await(t, m, "acme", spares(1)); stats.Err != "" {
		t.Errorf("the error %q stayed", stats.Err)
	}
}

// holding is a counter that keeps some memory.
func holding(name string, mb int) sandbox.Template {
	return script(fmt.Sprintf(`exec perl -e '$| = 1; push @kept, "x" x 2**20 for 1..%d; print "%s ", ++$n, "\n" while <STDIN>'`, mb, name))
}

func TestMemoryIsSharedFairly(t *testing.T) {
	const budget = 1280
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { cfg.MemoryMB, cfg.RoomWait = budget, 500*time.Millisecond })
	// Their limits add up to twice the budget.
	m.Pools.Offer("warm", "server", counter("warm"), node.Size{Warm: 10})
	await(t, m, "warm", spares(10))

	// Claims take the place of anyone's spares, while a whole limit more would fit in 80% of the budget.
	m.Pools.Offer("greedy", "server", holding("greedy", 100), node.Size{})
	var roster []*nodes.Sandbox
	for {
		s, err := m.Claim(t.Context(), "greedy", "server", "", nodes.For{})
		if fault.From(err).Code == "host_full" {
			break
		} else if roster = append(roster, s); err != nil || len(roster) > budget/100 {
			t.Fatalf("claim %d gave %v", len(roster), err)
		}
		ask(t, s, "greedy 1")
		await(t, m, "greedy", func(node.PoolStats) bool { return m.Capacity().HeldByTenant["greedy"] > 100*len(roster) })
	}
	if held := m.Capacity().HeldByTenant["greedy"]; held+runtimetest.Limits.MemoryMB <= budget*4/5 || held > budget*4/5 {
		t.Errorf("it was refused at %d MB", held)
	}
	await(t, m, "warm", func(s node.PoolStats) bool { return spares(0)(s) && strings.Contains(s.Err, "no memory") })
	m.Pools.Offer("modest", "server", counter("modest"), node.Size{})
	ask(t, claim(t, m, "modest"), "modest 1")

	for _, s := range roster {
		s.Destroy()
	}
	await(t, m, "warm", spares(10))

	huge := counter("huge")
	huge.Limits.MemoryMB *= 6
	if _, err := m.Launch(t.Context(), "modest", huge, nodes.For{}); err == nil || !strings.Contains(err.Error(), "Lower limits.memory_mb") {
		t.Errorf("a sandbox larger than the host gave %v", err)
	}
}

func TestAPoolGrowsAfterABurstWithinThePlanAndShrinksAgain(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) {
		cfg.DormantAfter = 10 * time.Second
		cfg.Front.WarmLimit = func(tenant string) *int { return map[string]*int{"small": new(3)}[tenant] }
	})
	for _, c := range []struct {
		tenant            string
		warm, least, most int
	}{{"off", 0, 0, 0}, {"small", 1, 3, 3}, {"large", 1, 5, 6}} {
		m.Pools.Offer(c.tenant, "server", counter("a"), node.Size{Warm: c.warm, Min: c.warm})
		await(t, m, c.tenant, spares(c.warm))
		var claiming sync.WaitGroup
		for range 6 {
			claiming.Go(func() { ask(t, claim(t, m, c.tenant), "a 1") })
		}
		claiming.Wait()
		if got := await(t, m, c.tenant, func(s node.PoolStats) bool { return s.Spare >= c.least && spares(c.warm)(s) }); got.Spare > c.most {
			t.Errorf("the pool of %s grew to %d", c.tenant, got.Spare)
		}
	}
	await(t, m, "large", func(s node.PoolStats) bool { return s.Spare == 1 && s.Extra == 0 })
}

func TestAServerThatNeverReadsFailsItsBake(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { cfg.StartTimeout = 4 * time.Second })
	deaf := script("echo waiting for a socket >&2; exec sleep 3600")
	deaf.Runtime = sandbox.Node
	_, err := m.Bake(t.Context(), "acme", deaf, nodes.For{})
	if ended, ok := errors.AsType[*sandbox.Ended](err); !ok || !strings.Contains(ended.Reason, "did not read") || ended.Stderr != "waiting for a socket\n" {
		t.Errorf("got %v", err)
	}
}

func TestCollectKeepsWhatIsWantedAndTenantsShareNoSnapshot(t *testing.T) {
	var dir string
	m := runtimetest.NewOn(t, runtimetest.GVisor, func(cfg *runtimetest.Config) { dir = cfg.Instance.DataDir + "/snapshots" })
	count := func() int { entries, _ := os.ReadDir(dir); return len(entries) }
	builder, err := m.Boot(t.Context(), "acme", node.Boot{Limits: runtimetest.Limits}, sandbox.Egress{}, nodes.For{})
	if err != nil {
		t.Fatal(err)
	}
	layered := counter("layered")
	id, err := builder.SaveLayer(t.Context())
	layered.Layers = []string{id}
	for _, tenant := range []string{"acme", "other"} {
		_, failed := m.Bake(t.Context(), tenant, counter("plain"), nodes.For{})
		err = errors.Join(err, failed)
	}
	running, failed := m.Launch(t.Context(), "acme", layered, nodes.For{})
	if err := errors.Join(err, failed, m.Cache.Collect(t.Context(), nil, time.Hour)); err != nil || count() != 3 {
		t.Fatalf("%d snapshots are left of three new ones: %v", count(), err)
	}
	if err := m.Cache.Collect(t.Context(), map[string][]sandbox.Template{"acme": {layered}}, 0); err != nil || count() != 1 || !m.Cache.HasLayers("acme", id) {
		t.Fatalf("%d snapshots are left, want the one that was kept, with its layer: %v", count(), err)
	}
	if err := m.Cache.Collect(t.Context(), nil, 0); err != nil || count() != 0 || !m.Cache.HasLayers("acme", id) {
		t.Fatalf("%d snapshots are left, want none, but the running sandbox's layer: %v", count(), err)
	}
	ask(t, running, "layered 1")
	if running.Destroy(); m.Cache.Collect(t.Context(), nil, 0) != nil || m.Cache.HasLayers("acme", id) {
		t.Error("a layer that nothing needs was kept")
	}
	if m.Cache.HasLayers("acme", filepath.Join("..", "..", m.Info().BaseID)) {
		t.Error("a layer's ID was used as a path")
	}
}
