package pool_test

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
	"bulkhead/runtime/pool"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// counter is a server that answers each line with its name and how many it has read.
func counter(name string) pool.Template {
	return script(`n=0; while read -r _; do n=$((n+1)); echo ` + name + ` $n; done`)
}

func script(text string) pool.Template {
	return pool.Template{Limits: runtimetest.Limits, Runtime: sandbox.Binary, Process: sandbox.Process{Argv: []string{"sh", "-c", text}}}
}

func ask(t *testing.T, s *pool.Sandbox, want string) {
	t.Helper()
	_, _ = fmt.Fprintln(s.Stdio())
	if got, err := bufio.NewReader(s.Stdio()).ReadString('\n'); got != want+"\n" {
		t.Errorf("the server answered %q, %v; want %q", got, err, want)
	}
}

func claim(t *testing.T, m *pool.Manager, tenant string) *pool.Sandbox {
	t.Helper()
	s, err := m.Claim(t.Context(), tenant, "server")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// await polls, as the dashboard does: a pool has no event for its statistics.
func await(t *testing.T, m *pool.Manager, tenant string, reached func(pool.Stats) bool) pool.Stats {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		stats := m.Pools(tenant)[0]
		if reached(stats) {
			return stats
		}
		if time.Now().After(deadline) {
			t.Fatalf("the pool stayed at %+v", stats)
		}
	}
}

func spares(n int) func(pool.Stats) bool {
	return func(s pool.Stats) bool { return s.Spare == n && s.Starting == 0 }
}

func TestPoolRefillsResizesAndReplaces(t *testing.T) {
	m := runtimetest.New(t)
	m.Offer("acme", "server", counter("old"), pool.Size{Warm: 2})
	await(t, m, "acme", spares(2))
	first := claim(t, m, "acme")
	ask(t, first, "old 1")
	if stats := await(t, m, "acme", spares(2)); !first.Warm() || stats.Hits != 1 || stats.InUse != 1 {
		t.Errorf("after a warm claim: %+v", stats)
	}

	m.Offer("acme", "server", counter("new"), pool.Size{Warm: 1})
	await(t, m, "acme", spares(1))
	ask(t, claim(t, m, "acme"), "new 1")
	ask(t, first, "old 2")

	m.Offer("acme", "server", counter("new"), pool.Size{})
	first.Destroy()
	await(t, m, "acme", spares(0))
	cold := claim(t, m, "acme")
	ask(t, cold, "new 1")
	if stats := m.Pools("acme")[0]; cold.Warm() || stats.Misses != 1 || stats.InUse != 2 {
		t.Errorf("after a cold claim: %+v", stats)
	}

	if _, err := m.Claim(t.Context(), "other", "server"); !fault.Is(err, fault.Unavailable) || len(m.Pools("other")) > 0 {
		t.Errorf("another tenant's claim gave %v", err)
	}
	m.Withdraw("acme", "server")
	if _, err := m.Claim(t.Context(), "acme", "server"); !fault.Is(err, fault.Unavailable) {
		t.Errorf("a claim of a withdrawn pool gave %v", err)
	}
	ask(t, cold, "new 2")
}

func TestABurstGetsUnusedSandboxes(t *testing.T) {
	m := runtimetest.New(t)
	m.Offer("acme", "server", counter("burst"), pool.Size{Warm: 2})
	var burst sync.WaitGroup
	for range 8 {
		burst.Go(func() {
			s, err := m.Claim(t.Context(), "acme", "server")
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
	m := runtimetest.New(t, func(cfg *pool.Config) { cfg.DormantAfter = 2 * time.Second })
	m.Offer("acme", "server", counter("a"), pool.Size{Warm: 2, Min: 1})
	m.Offer("other", "server", counter("b"), pool.Size{Warm: 2})
	for tenant, want := range map[string]int{"acme": 1, "other": 0} {
		await(t, m, tenant, func(s pool.Stats) bool { return s.Dormant && spares(want)(s) })
	}
	ask(t, claim(t, m, "other"), "b 1")
	await(t, m, "other", func(s pool.Stats) bool { return !s.Dormant && s.Spare+s.Starting > 0 })
}

func TestSparesThatDieAreNotRestartedForEver(t *testing.T) {
	m := runtimetest.New(t)
	m.Offer("acme", "server", script("exit 3"), pool.Size{Warm: 1})
	await(t, m, "acme", func(s pool.Stats) bool { return strings.Contains(s.Err, "exited with status 3") })
	// The pauses between tries are at most 1.5 s, so 3 s without a start is the end.
	quietSince := time.Now()
	await(t, m, "acme", func(s pool.Stats) bool {
		if s.Starting > 0 {
			quietSince = time.Now()
		}
		return time.Since(quietSince) > 3*time.Second
	})
	m.Offer("acme", "server", counter("fixed"), pool.Size{Warm: 1})
	if stats := await(t, m, "acme", spares(1)); stats.Err != "" {
		t.Errorf("the error %q stayed", stats.Err)
	}
}

func TestMemoryIsSharedFairly(t *testing.T) {
	m := runtimetest.New(t, func(cfg *pool.Config) {
		cfg.MemoryMB, cfg.RoomWait = 5*runtimetest.Limits.MemoryMB, 500*time.Millisecond
	})
	m.Offer("greedy", "server", counter("greedy"), pool.Size{Warm: 10})
	await(t, m, "greedy", func(s pool.Stats) bool { return spares(3)(s) && strings.Contains(s.Err, "no memory") })

	// Claims take the place of spares, up to four of the five.
	m.Offer("greedy", "unpooled", counter("greedy"), pool.Size{})
	var held []*pool.Sandbox
	for range 4 {
		s, err := m.Claim(t.Context(), "greedy", "unpooled")
		if err != nil {
			t.Fatal(err)
		}
		held = append(held, s)
	}
	if _, err := m.Claim(t.Context(), "greedy", "server"); fault.From(err).Code != "host_full" {
		t.Fatalf("a claim past the tenant's share gave %v", err)
	}
	m.Offer("modest", "server", counter("modest"), pool.Size{})
	ask(t, claim(t, m, "modest"), "modest 1")

	for _, s := range held {
		s.Destroy()
	}
	await(t, m, "greedy", spares(2))

	huge := counter("huge")
	huge.Limits.MemoryMB *= 6
	if _, err := m.Launch(t.Context(), "modest", huge); err == nil || !strings.Contains(err.Error(), "Lower limits.memory_mb") {
		t.Errorf("a sandbox larger than the host gave %v", err)
	}
}

func TestAServerThatNeverReadsFailsItsBake(t *testing.T) {
	m := runtimetest.New(t, func(cfg *pool.Config) { cfg.StartTimeout = 4 * time.Second })
	deaf := script("echo waiting for a socket >&2; exec sleep 3600")
	deaf.Runtime = sandbox.Node
	_, err := m.Bake(t.Context(), "acme", deaf)
	if ended, ok := errors.AsType[*sandbox.Ended](err); !ok || !strings.Contains(ended.Reason, "did not read") || ended.Stderr != "waiting for a socket\n" {
		t.Errorf("got %v", err)
	}
}

func TestTrimRemovesTheLeastRecentlyUsedSnapshotFirst(t *testing.T) {
	var dir string
	m := runtimetest.New(t, func(cfg *pool.Config) { dir = cfg.SnapshotDir })
	began, folders := time.Now(), func() []string { found, _ := filepath.Glob(dir + "/*"); return found }
	bake := func(name string) {
		if _, err := m.Bake(t.Context(), "acme", counter(name)); err != nil {
			t.Fatal(err)
		}
	}
	bake("busy")
	busy := folders()[0]
	bake("idle")
	bake("busy")
	if freed, err := m.Trim(1<<40, began); freed != 0 || err != nil {
		t.Errorf("%d bytes of snapshots in recent use were freed: %v", freed, err)
	}
	if freed, err := m.Trim(1, time.Now()); freed == 0 || err != nil || len(folders()) != 1 || folders()[0] != busy {
		t.Errorf("%d bytes were freed, and %v is left: %v", freed, folders(), err)
	}
	again, err := m.Launch(t.Context(), "acme", counter("idle"))
	if err != nil {
		t.Fatal(err)
	}
	ask(t, again, "idle 1")
}

func TestCollectKeepsWhatIsWantedAndTenantsShareNoSnapshot(t *testing.T) {
	var dir string
	m := runtimetest.New(t, func(cfg *pool.Config) { dir = cfg.SnapshotDir })
	count := func() int { entries, _ := os.ReadDir(dir); return len(entries) }
	builder, err := m.Boot(t.Context(), "acme", pool.BootSpec{Limits: runtimetest.Limits})
	if err != nil {
		t.Fatal(err)
	}
	layered := counter("layered")
	id, err := builder.SaveLayer(t.Context())
	layered.Layers = []string{id}
	for _, tenant := range []string{"acme", "other"} {
		_, failed := m.Bake(t.Context(), tenant, counter("plain"))
		err = errors.Join(err, failed)
	}
	running, failed := m.Launch(t.Context(), "acme", layered)
	if err := errors.Join(err, failed, m.Collect(nil)); err != nil || count() != 3 {
		t.Fatalf("%d snapshots are left of three new ones: %v", count(), err)
	}
	if err := m.CollectNow(map[string][]pool.Template{"acme": {layered}}); err != nil || count() != 1 || !m.HasLayer("acme", id) {
		t.Fatalf("%d snapshots are left, want the one that was kept, with its layer: %v", count(), err)
	}
	if err := m.CollectNow(nil); err != nil || count() != 0 || !m.HasLayer("acme", id) {
		t.Fatalf("%d snapshots are left, want none, but the running sandbox's layer: %v", count(), err)
	}
	ask(t, running, "layered 1")
	if running.Destroy(); m.CollectNow(nil) != nil || m.HasLayer("acme", id) {
		t.Error("a layer that nothing needs was kept")
	}
	if m.HasLayer("acme", filepath.Join("..", "..", m.BaseID())) {
		t.Error("a layer's ID was used as a path")
	}
}

func TestCloseEndsSandboxesAndRefusesMore(t *testing.T) {
	m := runtimetest.New(t)
	m.Offer("acme", "server", counter("a"), pool.Size{Warm: 3})
	s := claim(t, m, "acme")
	m.Close()
	if s.Ended() == nil {
		t.Error("a sandbox outlived Close")
	}
	if _, err := m.Claim(t.Context(), "acme", "server"); fault.From(err).Code != "shutting_down" {
		t.Errorf("a claim after Close gave %v", err)
	}
}
