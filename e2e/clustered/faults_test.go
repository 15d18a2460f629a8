package clustered

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"bulkhead/e2e/drill"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
)

var (
	rounds = flag.Int("rounds", 0, "how many faults to inject at random (default: each kind once)")
	seed   = flag.Uint64("seed", 1, "seeds the order of the faults")
)

func TestFaultsUnderLoad(t *testing.T) {
	stores, w := harness.StartStores(t), witness.Start(t)
	c := stores.NewCluster(t, w.Flags()...)
	for _, worker := range c.Workers {
		worker.ServeArgs = append(worker.ServeArgs, "--sandbox-memory-mb", "1280")
	}
	harness.Must(t, c.Start(harness.Context(t)))
	d := drill.New(t, w, c.URL, func(args ...string) (string, error) { return c.Commands.Run(harness.Context(t), args...) })
	owner := func() *instance.Instance {
		front, _, err := c.FrontOf(harness.Context(t), d.Teams[0].Slug)
		harness.Must(t, err)
		return front
	}
	mend := func() { harness.Must(t, c.Start(harness.Context(t))) }
	signal := func(process *instance.Instance, signal syscall.Signal) {
		harness.Must(t, syscall.Kill(process.PID(), signal))
	}

	kinds := []struct {
		name   string
		harm   drill.Harm
		inject func()
	}{
		{"a front stops", drill.Nothing, func() {
			harness.Must(t, owner().Terminate())
			d.AwaitService()
			mend()
		}},
		{"a front is killed", drill.Calls, func() {
			_ = owner().Kill()
			d.AwaitService()
			d.WakeSleepers()
			mend()
		}},
		{"a front freezes and returns", drill.Calls, func() {
			frozen := owner()
			signal(frozen, syscall.SIGSTOP)
			t.Cleanup(func() { _ = syscall.Kill(frozen.PID(), syscall.SIGCONT) })
			d.AwaitService()
			signal(frozen, syscall.SIGCONT)
			mend()
		}},
		{"each worker is drained", drill.Nothing, func() {
			for i := range c.Workers {
				harness.Must(t, c.Workers[i].Terminate())
				d.AwaitService()
				mend()
			}
		}},
		{"a worker is killed", drill.AwakeSandboxes, func() {
			_ = busiest(c).Kill()
			d.AwaitService()
			d.WakeSleepers()
			mend()
		}},
		{"a worker freezes and returns", drill.AwakeSandboxes, func() {
			frozen := busiest(c)
			signal(frozen, syscall.SIGSTOP)
			t.Cleanup(func() { _ = syscall.Kill(frozen.PID(), syscall.SIGCONT) })
			d.AwaitService()
			d.WakeSleepers()
			signal(frozen, syscall.SIGCONT)
			mend()
		}},
		{"PostgreSQL restarts", drill.Calls, func() {
			harness.Must(t, stores.Postgres.Stop())
			time.Sleep(8 * time.Second) // Longer than a lease.
			harness.Must(t, stores.Postgres.Start(harness.Context(t)))
			mend()
		}},
		{"S3 restarts", drill.Nothing, func() {
			stores.S3.Stop()
			d.AwaitService()
			stores.S3.Start()
		}},
		{"memory pressure", drill.Calls, func() { harness.Must(t, witness.Squeeze(t.Context(), "work", 12, d.Teams[0].Tenant)) }},
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	d.Last = cmp.Or(*rounds, len(kinds))
	for i := range d.Last {
		if *rounds > 0 {
			i = random.IntN(len(kinds))
		}
		d.Run(kinds[i].name, kinds[i].harm, kinds[i].inject)
	}
}
