// Package jobs is the front's one River client. It runs the queued jobs, such as builds, and the
// chores that an installation needs done again and again.
//
// In a cluster each shard has a Runner and queues of its own. A job runs in the shard of its tenant_id, or
// with none in the first.
package jobs

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/rivertype"

	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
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

	shard  shard.Shard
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

// New returns a Runner that cancels a job which takes a minute more than longest.
func New(db *postgres.DB, own shard.Shard, longest time.Duration, log *slog.Logger) (_ *Runner, err error) {
	r := &Runner{Workers: river.NewWorkers(), shard: own, db: db.SQL, log: log, chores: map[string]*chore{}}
	river.AddWorker(r.Workers, river.WorkFunc(r.workChore))
	driver := riverdatabasesql.NewWithPgxListener(db.SQL, db.Pool)
	var routing []rivertype.Middleware
	if own != "" { // It polls, since listening would take a connection for each shard.
		driver, routing = riverdatabasesql.New(db.SQL), []rivertype.Middleware{river.JobInsertMiddlewareFunc(route)}
	}
	r.Client, err = river.NewClient(driver, &river.Config{
		Middleware: routing,
		Queues:     map[string]river.QueueConfig{own.Own(choreQueue): {MaxWorkers: choresAtOnce}},
		Workers:    r.Workers,
		Logger:     slog.New(quietLog{log.Handler(), new(sync.Map)}),
		JobTimeout: longest + time.Minute,
		// Start requeues a dead run's jobs. River's own rescue is the backstop.
		RescueStuckJobsAfter: longest + 5*time.Minute,
	})
	if err != nil {
		return nil, fmt.Errorf("set up the job queue: %w", err)
	}
	return r, nil
}

func route(ctx context.Context, jobs []*rivertype.JobInsertParams, insert func(context.Context) ([]*rivertype.JobInsertResult, error)) ([]*rivertype.JobInsertResult, error) {
	for _, job := range jobs {
		var args struct {
			TenantID string `json:"tenant_id"`
		}
		if err := json.Unmarshal(job.EncodedArgs, &args); err != nil {
			return nil, err
		}
		if !strings.HasPrefix(job.Queue, choreQueue) {
			job.Queue = shard.Of(args.TenantID).Own(job.Queue)
		}
	}
	return insert(ctx)
}

// AddQueue has up to so many of a queue's jobs run at once. Its name has no underscore.
func (r *Runner) AddQueue(name string, workers int) error {
	return r.Client.Queues().Add(r.shard.Own(name), river.QueueConfig{MaxWorkers: workers})
}

// Every has a chore run soon after the start, and then at an interval. A run is skipped while
// the last one goes on. The name is shown in the log when it fails. In a cluster it runs in the first shard.
func (r *Runner) Every(interval time.Duration, name string, work func(context.Context) error) {
	r.schedule(interval, name, work, shard.All[:1])
}

// EveryInEachShard is Every for work on a shard's own tenants.
func (r *Runner) EveryInEachShard(interval time.Duration, name string, work func(context.Context) error) {
	r.schedule(interval, name, work, shard.All)
}

// schedule queues the chore for other shards too, since River lets only one of its clients queue any.
func (r *Runner) schedule(interval time.Duration, name string, work func(context.Context) error, shards []shard.Shard) {
	if r.chores[name] = (&chore{work: work}); r.shard == "" {
		shards = []shard.Shard{""}
	}
	for _, in := range shards {
		r.Client.PeriodicJobs().Add(river.NewPeriodicJob(river.PeriodicInterval(interval), func() (river.JobArgs, *river.InsertOpts) {
			return choreArgs{name}, &river.InsertOpts{Queue: in.Own(choreQueue), MaxAttempts: 1}
		}, &river.PeriodicJobOpts{RunOnStart: true}))
	}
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
	// A job may be in another shard's queue, or one host's, after a restore.
	_, err := r.db.ExecContext(ctx, `
		WITH chores AS (DELETE FROM river_job WHERE queue = $1::text || $2::text AND finalized_at IS NULL)
		UPDATE river_job SET state = 'available', scheduled_at = now(), queue = split_part(queue, '_', 1) || $2
		WHERE split_part(queue, '_', 1) <> $1 AND state IN ('available', 'running', 'retryable', 'scheduled')
		AND `+r.shard.Where("coalesce(nullif(args ->> 'tenant_id', ''), '0')"), choreQueue, r.shard.Own(""))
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
