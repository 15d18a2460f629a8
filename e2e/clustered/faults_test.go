package clustered

import (
	"syscall"
	"testing"
	"time"

	"bulkhead/e2e/drill"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
)

func TestFaultsUnderLoad(t *testing.T) {
	stores, w := harness.StartStores(t), witness.Start(t)
	c := stores.StartCluster(t, w.Flags()...)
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

	d.Run("a front stops", drill.Nothing, func() {
		harness.Must(t, owner().Terminate())
		d.AwaitService()
		mend()
	})
	d.Run("a front is killed", drill.Calls, func() {
		_ = owner().Kill()
		d.AwaitService()
		d.WakeSleepers()
		mend()
	})
	d.Run("a front freezes and returns", drill.Calls, func() {
		frozen := owner()
		signal(frozen, syscall.SIGSTOP)
		t.Cleanup(func() { _ = syscall.Kill(frozen.PID(), syscall.SIGCONT) })
		d.AwaitService()
		signal(frozen, syscall.SIGCONT)
		mend()
	})
	d.Run("each worker is drained", drill.Nothing, func() {
		for i := range c.Workers {
			harness.Must(t, c.Workers[i].Terminate())
			d.AwaitService()
			mend()
		}
	})
	d.Run("a worker is killed", drill.AwakeSandboxes, func() {
		_ = busiest(c).Kill()
		d.AwaitService()
		d.WakeSleepers()
		mend()
	})
	d.Run("a worker freezes and returns", drill.AwakeSandboxes, func() {
		frozen := busiest(c)
		signal(frozen, syscall.SIGSTOP)
		t.Cleanup(func() { _ = syscall.Kill(frozen.PID(), syscall.SIGCONT) })
		d.AwaitService()
		d.WakeSleepers()
		signal(frozen, syscall.SIGCONT)
		mend()
	})
	d.Run("PostgreSQL restarts", drill.Calls, func() {
		harness.Must(t, stores.Postgres.Stop())
		time.Sleep(8 * time.Second) // Longer than a lease.
		harness.Must(t, stores.Postgres.Start(harness.Context(t)))
		mend()
	})
	d.Run("S3 restarts", drill.Nothing, func() {
		stores.S3.Stop()
		d.AwaitService()
		stores.S3.Start()
	})
}
