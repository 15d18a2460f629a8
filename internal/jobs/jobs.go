// Package jobs is the front's one River client. It runs the queued jobs, such as builds, and the
// chores that an installation needs done again and again.
package jobs

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"

	"bulkhead/internal/postgres"
)

const (
	choreQueue = "upkeep"
	// choresAtOnce is more than there are, so that none waits for another that hangs.
	choresAtOnce = 32
	stopPatience = 15 * time.Second
)

// Runner runs nothing until Start. Add its queues, workers and chores before that.
type Runner struct {
	Client  *river.Client[*sql.Tx]
	Workers *river.Workers

	db     *sql.DB
	log    *slog.Logger
	chores map[string]*chore
}

type chore struct {
	work    func(context.Context) error
	running sync.Mutex
}

type choreArgs struct {
	Name string `json:"name"`
}

func (choreArgs) Kind() string { return "chore" }

func (choreArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: choreQueue, MaxAttempts: 1}
}

// New returns a Runner that cancels a job which takes a minute more than longest.
func New(db *postgres.DB, longest time.Duration, log *slog.Logger) (_ *Runner, err error) {
	r := &Runner{Workers: river.NewWorkers(), db: db.SQL, log: log, chores: map[string]*chore{}}
	river.AddWorker(r.Workers, river.WorkFunc(r.workChore))
	r.Client, err = river.NewClient(riverdatabasesql.NewWithPgxListener(db.SQL, db.Pool), &river.Config{
		Queues:     map[string]river.QueueConfig{choreQueue: {MaxWorkers: choresAtOnce}},
		Workers:    r.Workers,
		Logger:     slog.New(warningsOnly{log.Handler()}),
		JobTimeout: longest + time.Minute,
		// Start requeues a dead run's jobs. River's own rescue is the backstop.
		RescueStuckJobsAfter: longest + 5*time.Minute,
	})
	if err != nil {
		return nil, fmt.Errorf("set up the job queue: %w", err)
	}
	return r, nil
}

// Every has a chore run soon after the start, and then at an interval. A run is skipped while
// the last one goes on. The name is shown in the log when it fails.
func (r *Runner) Every(interval time.Duration, name string, work func(context.Context) error) {
	r.chores[name] = &chore{work: work}
	r.Client.PeriodicJobs().Add(river.NewPeriodicJob(river.PeriodicInterval(interval),
		func() (river.JobArgs, *river.InsertOpts) { return choreArgs{name}, nil }, &river.PeriodicJobOpts{RunOnStart: true}))
}

func (r *Runner) workChore(ctx context.Context, job *river.Job[choreArgs]) error {
	c := r.chores[job.Args.Name]
	if c == nil || !c.running.TryLock() {
		return nil
	}
	defer c.running.Unlock()
	if err := c.work(ctx); err != nil && ctx.Err() == nil {
		r.log.Error("A chore failed, and will run again", "chore", job.Args.Name, "error", err)
	}
	return nil
}

// Start also takes up the jobs of the last run, which must have ended.
func (r *Runner) Start(ctx context.Context) error {
	_, err := r.db.ExecContext(ctx, `
		WITH chores AS (DELETE FROM river_job WHERE queue = $1 AND finalized_at IS NULL)
		UPDATE river_job SET state = 'available', scheduled_at = now() WHERE queue <> $1 AND state IN ('running', 'retryable', 'scheduled')`, choreQueue)
	if err == nil {
		err = r.Client.Start(context.WithoutCancel(ctx))
	}
	if err != nil {
		return fmt.Errorf("start the job queue: %w", err)
	}
	return nil
}

// Close interrupts the running jobs, which the next Start takes up.
func (r *Runner) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	return r.Client.StopAndCancel(ctx)
}

// warningsOnly keeps River's routine messages out of the operator's log.
type warningsOnly struct{ slog.Handler }

func (warningsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
