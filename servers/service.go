// Package servers keeps each tenant's servers and turns them into pools of restored copies.
// The packages below it each do one step, and this one puts the steps in order under the
// tenant's lock.
//
// It promises that a version never changes once made, that a rebuild installs
// what was locked or fails, that a failed edit leaves the last good version
// serving, and that a build survives a restart. One process serves a tenant at a time.
package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/jobs"
	"bulkhead/internal/netguard"
	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/secrets"
	"bulkhead/servers/binding"
	"bulkhead/servers/blocklist"
	"bulkhead/servers/build"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/install"
	"bulkhead/servers/inventory"
	"bulkhead/servers/provenance"
	"bulkhead/servers/published"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
	"bulkhead/servers/traffic"
)

// Config is what a Service needs. Only DB, Jobs and Runtime are required.
type Config struct {
	DB *postgres.DB
	// Jobs runs the builds. Start it after the Service, and close it before.
	Jobs    *jobs.Runner
	Runtime *nodes.Node
	// Shard has the tenants whose servers it keeps. MoveElsewhere has another tenant's shard make a Move.
	Shard         shard.Shard
	MoveElsewhere func(ctx context.Context, tenantID string, move Move) ([]Member, error)
	Log           *slog.Logger

	// Vault has the secrets that servers name. It must be the runtime's too.
	Vault *secrets.Vault
	// Dialer reaches the registries, as the runtime's does.
	Dialer *netguard.Dialer
	// Trust is certificates in PEM that builds and servers trust for outside hosts.
	Trust string

	// Provenance checks who built a package or an image.
	Provenance provenance.Config

	// Files is needed once a host folder is approved.
	HostFiles hostfolders.Files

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
	Permit func(context.Context, spec.Source) error
	// PermitFleet may refuse a change to the number of a tenant's servers, or to their pools.
	PermitFleet func(tenantID string, from, to Fleet) error
	// PlanRoom is the room of a tenant with no servers, to which defaults are lowered.
	PlanRoom func(tenantID string) spec.Room
	// PermitBuild may refuse what a definition adds to that source.
	PermitBuild func(context.Context, spec.Source, spec.Build) error
	// OpenSnapshot starts a copy of a snapshot of the sandbox API. A source of that type needs it.
	OpenSnapshot func(ctx context.Context, tenantID, id string, whom nodes.For) (install.Snapshot, error)
	// Notify hears of a quarantine, a failed build and a definition that newly waits
	// for review. It is called under the tenant's lock, so it must not edit a server.
	Notify func(tenantID string, n Notice)
	// OnBuilt hears of each build's result, and of how long ago it was asked for.
	OnBuilt func(status string, took time.Duration)
	// OnDenied hears of each connection that a server or its build was refused. It is
	// called on that connection's goroutine, and must not wait.
	OnDenied func(tenantID, server, sandboxID, destination, reason string)
}

// Service is the parts, wired together. Each is safe for concurrent use, and a caller takes those that it needs.
type Service struct {
	Routes        *routes.Table
	Reader        *Reader
	Editor        *Editor
	Reviews       *Reviews
	Builds        *Builds
	Live          *Live
	DataFolders   *DataFolders
	HostFolders   hostfolders.Folders
	Traffic       *traffic.Totals
	Rollouts      *Rollouts
	Inventory     *Inventory
	Publishing    *Publishing
	Subscriptions *Subscriptions
	Requests      published.Requests

	db        *gorm.DB
	installer *install.Installer
	// stopSaving is set by Start.
	stopSaving func()
}

// New returns a Service that serves nothing until Start.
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
	s := &Service{db: config.DB.Gorm, installer: install.New(config.Runtime, registries, config.BuildLimits, cmp.Or(config.Dialer, &netguard.Dialer{})), stopSaving: func() {}}

	workers := config.Jobs.Workers
	err = errors.Join(config.Jobs.AddQueue(store.BuildQueue, config.Builds), config.Jobs.AddQueue(store.PublishedQueue, config.Builds), config.Jobs.AddQueue(checkQueue, 1))
	if err != nil {
		return nil, fmt.Errorf("set up the build queue: %w", err)
	}
	s.wire(config)
	river.AddWorker(workers, river.WorkFunc(s.Builds.work))
	river.AddWorker(workers, river.WorkFunc(s.Rollouts.workTrial))
	river.AddWorker(workers, river.WorkFunc(s.Editor.workFollow))
	river.AddWorker(workers, river.WorkFunc(s.Inventory.workCheck))
	config.Runtime.Events.OnEgress(s.Live.egressEvent)
	config.Runtime.Events.OnRebaked(s.Live.rebaked)
	if config.Vault != nil {
		config.Vault.OnChange(s.Live.secretChanged)
		config.Vault.OnConnection(s.Live.connected)
	}
	return s, nil
}

// wire makes each part from those above it.
func (s *Service) wire(config Config) {
	table, writer := routes.NewTable()
	s.Routes, s.Traffic, s.HostFolders = table, traffic.New(s.db, table, config.Log), hostfolders.Folders{DB: s.db, Files: config.HostFiles}
	running := &build.Running{}
	stored := &store.Store{DB: config.DB.Gorm, Jobs: config.Jobs.Client, Pool: config.DB.Pool}
	secrets := &binding.Secrets{Trust: config.Trust, Vault: config.Vault}
	blocked := &blocklist.List{}
	lock := &locks{writer: writer}
	builder := &build.Builder{
		Blocklist: blocked, DB: config.DB.Gorm, Folders: s.HostFolders, Installer: s.installer, Runtime: config.Runtime, Secrets: secrets,
		Provenance: config.Provenance,
		Store:      stored, Traffic: s.Traffic, AnswerTimeout: config.AnswerTimeout, Log: config.Log, OpenSnapshot: config.OpenSnapshot,
	}
	s.Live = &Live{
		blocklist: blocked, builder: builder, db: config.DB.Gorm, locks: lock, running: running, runtime: config.Runtime, secrets: secrets,
		store: stored, table: s.Routes, traffic: s.Traffic, writer: writer, answerTimeout: config.AnswerTimeout, log: config.Log,
		shard: config.Shard, notify: config.Notify, onDenied: config.OnDenied, servers: map[string]map[string]*served{},
	}
	s.Reader = &Reader{db: config.DB.Gorm, live: s.Live, runtime: config.Runtime, secrets: secrets, store: stored, listed: config.Listed}
	s.Subscriptions, s.Requests = &Subscriptions{blocklist: blocked, store: stored}, published.Requests{DB: s.db}
	s.Editor = &Editor{
		blocklist: blocked, folders: s.HostFolders, live: s.Live, locks: lock, reader: s.Reader, running: running, runtime: config.Runtime,
		store: stored, table: s.Routes, maxServers: config.MaxServers, permitBuild: config.PermitBuild, permitSize: config.PermitFleet,
		permitSource: config.Permit, planRoom: config.PlanRoom, subscriptions: s.Subscriptions,
	}
	s.Reviews = &Reviews{db: config.DB.Gorm, live: s.Live, locks: lock, store: stored, writer: writer}
	s.Publishing = &Publishing{db: s.db, editor: s.Editor, reader: s.Reader, reviews: s.Reviews, store: stored, subscriptions: s.Subscriptions}
	s.Builds = &Builds{
		builder: builder, live: s.Live, locks: lock, running: running, runtime: config.Runtime, secrets: secrets, store: stored,
		table: s.Routes, writer: writer, buildTimeout: config.BuildTimeout, log: config.Log, onBuilt: config.OnBuilt, workers: config.Builds,
	}
	s.DataFolders = &DataFolders{locks: lock, runtime: config.Runtime, store: stored, table: s.Routes}
	s.Rollouts = &Rollouts{
		blocklist: blocked, builder: builder, db: config.DB.Gorm, installer: s.installer, jobs: config.Jobs.Client, live: s.Live, locks: lock,
		runtime: config.Runtime, store: stored, buildTimeout: config.BuildTimeout, elsewhere: config.MoveElsewhere,
	}
	s.Inventory = &Inventory{Computers: inventory.Computers{DB: config.DB.Gorm}, db: config.DB.Gorm, installer: s.installer, jobs: config.Jobs.Client}
}

// Installer is for the sandbox API, whose templates and sandboxes use the registries that servers do.
func (s *Service) Installer() *install.Installer { return s.installer }

// Start offers the servers that were serving.
func (s *Service) Start(ctx context.Context) error {
	if err := s.Traffic.Load(ctx); err != nil {
		return fmt.Errorf("load the servers' traffic: %w", err)
	}
	if err := s.Live.restore(ctx); err != nil {
		return fmt.Errorf("load the servers: %w", err)
	}
	s.stopSaving = s.Traffic.KeepSaved()
	return nil
}

// Close stores the servers' traffic.
func (s *Service) Close() { s.stopSaving() }
