package jobs_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/riverqueue/river"

	"bulkhead/internal/jobs/jobstest"
	"bulkhead/internal/postgres/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func receive(t *testing.T, from <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-from:
	case <-time.After(time.Minute):
		t.Fatal("never happened: " + what)
	}
}

func TestAChoreRunsAgainAfterAnErrorAndIsNotHeldUpByOneThatHangs(t *testing.T) {
	runner := jobstest.New(t, pgtest.New(t))
	ran, hung := make(chan struct{}, 100), make(chan struct{}, 100)
	runner.Every(time.Second, "hangs", func(ctx context.Context) error {
		hung <- struct{}{}
		<-ctx.Done()
		return nil
	})
	runner.Every(time.Second, "fails", func(context.Context) error {
		ran <- struct{}{}
		return errors.New("no luck")
	})
	jobstest.Start(t, runner)
	for range 3 {
		receive(t, ran, "a run of the chore that fails")
	}
	if receive(t, hung, "the chore that hangs"); len(hung) > 0 {
		t.Error("a chore ran beside itself")
	}
}

type build struct{}

func (build) Kind() string { return "build" }

func TestTheJobsOfADeadRunAreTakenUp(t *testing.T) {
	db := pgtest.New(t)
	runner, built := jobstest.New(t, db), make(chan struct{})
	river.AddWorker(runner.Workers, river.WorkFunc(func(context.Context, *river.Job[build]) error {
		close(built)
		return nil
	}))
	// The second is a chore as the first release queued it.
	_, err := db.Pool.Exec(t.Context(), `INSERT INTO river_job (kind, queue, state, attempt, attempted_at, max_attempts, args) VALUES
		('build', 'builds', 'running', 1, now(), 25, '{}'), ('catalog.collect', 'upkeep', 'available', 0, NULL, 1, '{}')`)
	if err = errors.Join(err, runner.Client.Queues().Add("builds", river.QueueConfig{MaxWorkers: 1})); err != nil {
		t.Fatal(err)
	}
	jobstest.Start(t, runner)
	receive(t, built, "the interrupted build")
	var left int
	if err := db.Pool.QueryRow(t.Context(), `SELECT count(*) FROM river_job WHERE kind = 'catalog.collect'`).Scan(&left); err != nil || left != 0 {
		t.Errorf("%d chores of the last run are left: %v", left, err)
	}
}
