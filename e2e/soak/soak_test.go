package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers/spec"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults to inject at random (default: each kind once)")
	faultKinds = flag.String("kinds", ".", "a regular expression that picks the kinds")
	seed       = flag.Uint64("seed", 1, "seeds the order of the faults and their moments")
)

// rig is a Bulkhead on a disk of its own, with its tenants.
type rig struct {
	harness.Rounds
	random  *rand.Rand
	running *instance.Instance
	self    host.Instance
	disk    string
	teams   []*team
	witness *witness.Witness
	usual   holdings
}

// team is a tenant, and what its clients know to have happened.
type team struct {
	*instance.Tenant
	// sleeper lives through every fault, asleep.
	sleeper *instance.Light
	*witness.Books
}

func (r *rig) command(name string, args ...string) string {
	r.T.Helper()
	printed, err := exec.CommandContext(context.WithoutCancel(r.T.Context()), name, args...).CombinedOutput()
	if err != nil {
		r.Must(fmt.Errorf("%s: %w\n%s", name, err, printed))
	}
	return string(printed)
}

func (r *rig) definition(tm *team, name, isolation string) spec.Definition {
	return r.witness.Definition(tm.Slug, name, isolation)
}

func newRig(t *testing.T) *rig {
	r := &rig{Rounds: harness.Rounds{T: t}, random: rand.New(rand.NewPCG(*seed, 0)), disk: t.TempDir(), witness: witness.Start(t)}
	image := filepath.Join(t.TempDir(), "disk")
	r.command("mkfs.ext4", "-q", "-m", "0", image, "16G")
	r.command("mount", "-o", "loop", image, r.disk)
	t.Cleanup(func() { r.command("umount", "--lazy", r.disk) })
	options := instance.Options{
		Binary: filepath.Join(runtimetest.BinDir(t), "bulkhead"), DataDir: filepath.Join(r.disk, "data"),
		ServeArgs: append(r.witness.Flags(), "--sandbox-memory-mb", fmt.Sprint(budgetMB)),
	}
	runtimetest.SeedDataDir(t, options.DataDir)
	var err error
	r.self, err = host.NewInstance(options.DataDir)
	r.Must(err)
	r.running, err = instance.Start(r.Context(), options)
	r.Must(err)
	// Sessions know the address, so it must outlast a restart.
	r.running.ServeArgs = append(r.running.ServeArgs, "--listen", strings.TrimPrefix(r.running.URL, "http://"))
	t.Cleanup(func() {
		if err := r.running.Stop(); err != nil {
			t.Error(err)
		} else if left := runtimetest.Leftovers(r.self); len(left) > 0 {
			t.Errorf("left after the stop: %q", left)
		}
		if t.Failed() {
			t.Logf("bulkhead printed:\n%s", r.running.Output())
		}
	})
	for _, isolation := range []string{spec.IsolationSession, spec.IsolationKey, spec.IsolationTenant} {
		tm := &team{Tenant: harness.Tenant(t, r.running, "by-"+isolation)}
		tm.Books = r.witness.Books(tm.Tenant)
		harness.Do(t, tm.Tenant, http.MethodPut, "/policy", `{"rules":[{"name":"forbidden","when":"tool == 'work' && args.id.startsWith('forbidden')","effect":"deny"}]}`, nil)
		harness.Add(t, tm.Tenant, r.definition(tm, "work", isolation))
		r.teams = append(r.teams, tm)
	}
	for _, tm := range r.teams[:2] {
		harness.Add(t, tm.Tenant, r.definition(tm, "hungry", spec.IsolationSession))
	}
	tm := r.teams[0]
	// The plan keeps demand from adding spares, which would look like leaks.
	plan := filepath.Join(t.TempDir(), "plan.json")
	r.Must(os.WriteFile(plan, []byte(`{"name":"one-spare","limits":{"warm_pool":1}}`), 0o600))
	for _, args := range [][]string{{"plan", "put", plan}, {"plan", "assign", tm.Slug, "one-spare"}} {
		_, err := r.running.Admin(r.Context(), args...)
		r.Must(err)
	}
	sleepy := r.definition(tm, "sleepy", spec.IsolationSession)
	sleepy.Timeouts.SleepSeconds, sleepy.Pool = 1, spec.Pool{Warm: 1, Min: 1}
	harness.Add(t, tm.Tenant, sleepy)
	tm.sleeper = r.remembering(tm, "0")
	return r
}

// remembering opens a session that soon falls asleep.
func (r *rig) remembering(tm *team, text string) *instance.Light {
	session, err := instance.Open(r.Context(), tm.MCPURL("sleepy"), tm.Key)
	r.Must(err)
	_, err = session.Call(r.Context(), "remember", `{"text":"`+text+`"}`)
	r.Must(err)
	return session
}

func (r *rig) restart() {
	_ = r.running.Kill() // It reports the signal.
	var err error
	r.running, err = instance.Start(r.Context(), r.running.Options)
	r.Must(err)
}

func (r *rig) anyTeam() *team { return r.teams[r.random.IntN(len(r.teams))] }

// moment waits for a random time below limit.
func (r *rig) moment(limit time.Duration) { time.Sleep(time.Duration(r.random.Int64N(int64(limit)))) }

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs sandboxes")
	}
	r := newRig(t)
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !regexp.MustCompile(*faultKinds).MatchString(f.name) })
	plan := kinds
	if *faultCount > 0 {
		for plan = nil; len(plan) < *faultCount; {
			plan = append(plan, kinds[r.random.IntN(len(kinds))])
		}
	}
	r.Last = len(plan)
	// A round with no fault shows what a Bulkhead that has worked holds when it is idle.
	injected := map[string]int{}
	for i, f := range append([]fault{{"none", nobody, func(*rig) {}}}, plan...) {
		r.Round = i
		began := time.Now()
		load := r.startLoad()
		load.awaitAnswers()
		f.inject(r)
		load.awaitAnswers()
		load.stop()
		r.checkSleeper()
		r.checkBooks(f.kills)
		r.checkLeaks()
		if t.Failed() {
			t.Fatalf("round %d, %s, with -seed %d", i, f.name, *seed)
		}
		injected[f.name]++
		t.Logf("%d: %s, %.1fs", i, f.name, time.Since(began).Seconds())
	}
	answered := 0
	for _, tm := range r.teams {
		answered += tm.Checked()
	}
	t.Logf("%d faults and %d answered calls: %v", len(plan), answered, injected)
}

func (r *rig) checkSleeper() {
	session := r.teams[0].sleeper
	got, err := session.Call(r.Context(), "recall", "{}")
	if want := fmt.Sprint(r.Round); got != want {
		r.Must(errors.Join(fmt.Errorf("the sleeping session recalls %q, want %q", got, want), err))
	}
	_, err = session.Call(r.Context(), "remember", fmt.Sprintf(`{"text":"%d"}`, r.Round+1))
	r.Must(err)
}

// checkBooks allows only for the calls that the fault itself cut short: one for each client at most.
func (r *rig) checkBooks(cut victim) {
	slack := map[victim]witness.Slack{bulkhead: {Unbilled: clientsPerTeam}, aSandbox: {Unheard: clientsPerTeam}}[cut]
	for _, tm := range r.teams {
		// A call whose client has vanished may still be ending.
		r.Eventually(func() error { return tm.CheckTrail(r.Context()) })
		r.Eventually(func() error { return tm.CheckBill(r.Context(), slack) })
	}
	if !r.IsAuditDue() {
		return
	}
	if printed := r.command(r.running.Binary, "audit", "verify", "--data-dir", r.running.DataDir); strings.Count(printed, ": ok") != len(r.teams) {
		r.T.Errorf("audit verify: %s", printed)
	}
}
