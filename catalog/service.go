// Package catalog keeps each tenant's server definitions and turns them into
// pools of restored copies: it resolves and locks a package, installs it in a
// sandbox, inspects it, bakes its snapshot and offers it.
//
// It promises that a version never changes once made, that a rebuild installs
// what was locked or fails, that a failed edit leaves the last good version
// serving, and that a build survives a restart. Route and Claim, which are on
// the path of a session, answer from memory.
//
// One process serves a database at a time.
package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"gorm.io/gorm"

	"bulkhead/catalog/install"
	"bulkhead/catalog/inventory"
	"bulkhead/internal/netguard"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/tenants"
)

// Config is what a Service needs. Only DB and Runtime are required.
type Config struct {
	DB      *postgres.DB
	Runtime *nodes.Node
	Log     *slog.Logger

	// Vault has the secrets that servers name. It must be the runtime's too.
	Vault *tenants.Vault
	// Dialer reaches the registries, as the runtime's does.
	Dialer *netguard.Dialer
	// Trust is certificates in PEM that builds and servers trust for outside hosts.
	Trust string

	// HostFiles is needed once a host folder is approved.
	HostFiles HostFiles

	// Registries defaults to the host's npm and pip settings.
	Registries *install.Registries
	// Builds is how many builds run at once. One tenant gets all but one of them.
	// The default is 4.
	Builds int
	// BuildLimits bound an install's sandbox. The default is 2 GiB of memory, but at most
	// a third of the host's and half of the sandboxes', 2 CPUs, 1,024 processes and 4 GiB of disk.
	BuildLimits sandbox.Limits
	// BuildTimeout bounds a whole build. The default is 20 minutes.
	BuildTimeout time.Duration
	// AnswerTimeout bounds the inspection of a started server. The default is
	// 30 seconds.
	AnswerTimeout time.Duration
	// MaxServers is the most servers that a tenant may have. The default is 500.
	MaxServers int

	// Listed returns the packages of a source type that the catalog of ready-made
	// servers has. A name that is nearly one of them gets a warning.
	Listed func(sourceType string) []string
	// Permit may refuse a source that a server is to get.
	Permit func(context.Context, Source) error
	// PermitFleet may refuse a change to the number of a tenant's servers, or to their pools.
	PermitFleet func(tenantID string, from, to Fleet) error
	// PlanRoom is the room of a tenant with no servers, to which defaults are lowered.
	PlanRoom func(tenantID string) Room
	// PermitBuild may refuse what a definition adds to that source.
	PermitBuild func(context.Context, Source, Build) error
	// OpenSnapshot starts a copy of a snapshot of the sandbox API. A source of that type needs it.
	OpenSnapshot func(ctx context.Context, tenantID, id string, whom nodes.For) (*nodes.Sandbox, error)
	// Notify hears of a quarantine, a failed build and a definition that newly waits
	// for review. It is called under the tenant's lock, so it must not edit a server.
	Notify func(tenantID string, n Notice)
	// OnBuilt hears of each build's result, and of how long ago it was asked for.
	OnBuilt func(status string, took time.Duration)
	// OnDenied hears of each connection that a server or its build was refused. It is
	// called on that connection's goroutine, and must not wait.
	OnDenied func(tenantID, server, sandboxID, destination, reason string)
}

// Service is the catalog. It is safe for concurrent use.
type Service struct {
	config    Config
	db        *gorm.DB
	runtime   *nodes.Node
	installer *install.Installer
	jobs      *river.Client[*sql.Tx]
	// tenantLocks holds a *sync.Mutex for each tenant. It keeps a change to the
	// database and the matching change to servers in one order.
	tenantLocks sync.Map
	// suspended holds the IDs of the tenants whose servers may not start.
	suspended sync.Map
	blocks    atomic.Pointer[inventory.Blocks]
	traffic   trafficBook
	// names holds each server's name by its serverKey.
	names sync.Map
	// stopSaving is set by Start.
	stopSaving func()

	mu       sync.RWMutex
	servers  map[string]map[string]*served // by tenant and name
	running  map[int64]*runningBuild
	watchers map[string]chan struct{} // by tenant
}

// New returns a Service that runs no builds and serves nothing until Start.
func New(config Config) (*Service, error) {
	memory, err := host.MemoryMB()
	if err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	config.Builds = cmp.Or(config.Builds, 4)
	config.BuildLimits = cmp.Or(config.BuildLimits, sandbox.Limits{MemoryMB: min(2048, memory/3, config.Runtime.Info().MemoryMB/2), CPUs: 2, Processes: 1024, DiskMB: 4096})
	config.BuildTimeout = cmp.Or(config.BuildTimeout, 20*time.Minute)
	config.AnswerTimeout = cmp.Or(config.AnswerTimeout, 30*time.Second)
	config.MaxServers = cmp.Or(config.MaxServers, 500)
	if config.Registries == nil {
		registries, err := install.HostRegistries()
		if err != nil {
			return nil, err
		}
		config.Registries = &registries
	}
	registries := *config.Registries
	registries.CABundle = slices.Concat(registries.CABundle, []byte(config.Trust))
	s := &Service{
		config: config, db: config.DB.Gorm, runtime: config.Runtime,
		installer:  install.New(config.Runtime, registries, config.BuildLimits, cmp.Or(config.Dialer, &netguard.Dialer{})),
		traffic:    trafficBook{servers: map[serverKey]*serverTraffic{}},
		stopSaving: func() {},
		servers:    map[string]map[string]*served{},
		running:    map[int64]*runningBuild{},
		watchers:   map[string]chan struct{}{},
	}
	config.Runtime.Events.OnEgress(s.egressEvent)
	config.Runtime.Events.OnRebaked(s.rebaked)
	if config.Vault != nil {
		config.Vault.OnChange(s.secretChanged)
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(s.workBuild))
	river.AddWorker(workers, river.WorkFunc(s.workCollect))
	river.AddWorker(workers, river.WorkFunc(s.workTrial))
	river.AddWorker(workers, river.WorkFunc(s.workCheck))
	s.jobs, err = river.NewClient(riverdatabasesql.NewWithPgxListener(config.DB.SQL, config.DB.Pool), &river.Config{
		Queues:     map[string]river.QueueConfig{buildQueue: {MaxWorkers: config.Builds}, upkeepQueue: {MaxWorkers: 1}, checkQueue: {MaxWorkers: 1}},
		Workers:    workers,
		Logger:     slog.New(warningsOnly{config.Log.Handler()}),
		JobTimeout: config.BuildTimeout + time.Minute,
		// Start requeues a dead run's builds. River's own rescue is the backstop.
		RescueStuckJobsAfter: config.BuildTimeout + 5*time.Minute,
		PeriodicJobs: []*river.PeriodicJob{river.NewPeriodicJob(river.PeriodicInterval(collectInterval),
			func() (river.JobArgs, *river.InsertOpts) { return collectArgs{}, nil }, nil),
			river.NewPeriodicJob(river.PeriodicInterval(checkInterval), func() (river.JobArgs, *river.InsertOpts) { return checkArgs{}, nil }, nil)},
	})
	if err != nil {
		return nil, fmt.Errorf("set up the build queue: %w", err)
	}
	return s, nil
}

// Start offers the servers that were serving, and resumes builds.
func (s *Service) Start(ctx context.Context) error {
	// Whatever is marked as running belongs to a process that has died.
	err := s.db.WithContext(ctx).Exec(
		`UPDATE river_job SET state = 'available', scheduled_at = now() WHERE kind IN ? AND state IN ('running', 'retryable', 'scheduled')`,
		[]string{buildArgs{}.Kind(), trialArgs{}.Kind(), checkArgs{}.Kind()}).Error
	if err != nil {
		return fmt.Errorf("requeue interrupted builds: %w", err)
	}
	if err := s.loadTraffic(ctx); err != nil {
		return fmt.Errorf("load the servers' traffic: %w", err)
	}
	if err := s.restore(ctx); err != nil {
		return fmt.Errorf("load the servers: %w", err)
	}
	if err := s.jobs.Start(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("start the build queue: %w", err)
	}
	var saver sync.WaitGroup
	saving, stop := context.WithCancel(context.WithoutCancel(ctx))
	saver.Go(func() { s.keepTrafficSaved(saving) })
	s.stopSaving = func() {
		stop()
		saver.Wait()
	}
	return nil
}

// Close interrupts the running builds, which the next Start resumes. Call it
// before closing the runtime.
func (s *Service) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	defer s.stopSaving()
	return s.jobs.StopAndCancel(ctx)
}

// Changed returns a channel that is closed when one of the tenant's servers is
// next added, edited or deleted, or one of its builds starts or ends. Take the
// channel first and read the state second, so that no change is missed.
func (s *Service) Changed(tenantID string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchers[tenantID] == nil {
		s.watchers[tenantID] = make(chan struct{})
	}
	return s.watchers[tenantID]
}

func (s *Service) notify(tenantID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if watcher := s.watchers[tenantID]; watcher != nil {
		close(watcher)
		delete(s.watchers, tenantID)
	}
}

// change runs one change to a tenant's servers, and tells those who watch them.
func (s *Service) change(ctx context.Context, tenantID string, apply func(context.Context) error) error {
	defer s.notify(tenantID)
	return s.locked(ctx, tenantID, apply)
}

// locked runs apply under the tenant's lock. A caller that leaves can't interrupt
// it between the commit and the update of memory.
func (s *Service) locked(ctx context.Context, tenantID string, apply func(context.Context) error) error {
	stored, _ := s.tenantLocks.LoadOrStore(tenantID, new(sync.Mutex))
	lock := stored.(*sync.Mutex)
	lock.Lock()
	defer lock.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return apply(ctx)
}

// warningsOnly keeps River's routine messages out of the operator's log.
type warningsOnly struct{ slog.Handler }

func (warningsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
