// Package jobstest gives tests a job runner.
package jobstest

import (
	"log/slog"
	"sync"
	"testing"
	"time"

	"bulkhead/internal/jobs"
	"bulkhead/internal/postgres"
)

// New returns a runner that has not been started.
func New(t testing.TB, db *postgres.DB) *jobs.Runner {
	runner, err := jobs.New(db, "", time.Hour, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

// Start runs the jobs until stop is called, or the test ends.
func Start(t testing.TB, runner *jobs.Runner) (stop func()) {
	if err := runner.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	stop = sync.OnceFunc(func() {
		if err := runner.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}
