package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel/trace"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
	"bulkhead/migrations"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/install"
	"bulkhead/servers/provenance/sigstore"
	"bulkhead/toolsets/search/meaning"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// closeTimeout is how long requests get to finish once the sessions are closed.
	closeTimeout = 2 * time.Second
)

func newFrontCommand() *cobra.Command {
	var p front
	var supervised bool
	cmd := &cobra.Command{
		Use: "front", Short: "Run one front of a cluster, which serves the dashboard, the API and MCP without root", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			serve := p.serveInCluster
			if cmd.Hidden = supervised; supervised {
				supervisor.EndWithParent()
				p.errands = supervisor.NewClient(workingDir)
				serve, p.tls.proveDomain, p.openFile, p.hostFiles = p.serve, p.errands.ProveDomain, p.errands.OpenFile, p.errands
			}
			if err := p.check(); err != nil {
				return err
			}
			p.metrics, p.out, p.log = newRegistry(), cmd.OutOrStdout(), p.logs.logger(cmd.ErrOrStderr())
			p.measure()
			return errors.Join(serve(cmd.Context()), p.stop.Run())
		},
	}
	flags := cmd.Flags()
	p.addFlags(flags)
	p.addClusterFlags(flags)
	p.peering.addFlags(flags)
	flags.BoolVar(&supervised, supervisedFlag, false, "serve has started it")
	flags.BoolVar(&p.restarted, "restarted", false, "an earlier front has printed the greeting")
	flags.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = slices.Contains(notOfAClustersFront, flag.Name) || strings.HasPrefix(flag.Name, "acme-")
	})
	return cmd
}

// supervisedFlag tells a role that it is one host's.
const supervisedFlag = "supervised"

var notOfAClustersFront = []string{
	supervisedFlag, "restarted", "sleep-timeout", "driver", "runsc", "firecracker-dir", "probe-timeout", "front-user", "egress-user", "start-timeout", "pool-dormant-after",
	"disk-budget-mb", "tenant-disk-mb", "disk-reserve-mb", "sandbox-memory-mb", "egress-connections", "egress-mb-per-second",
}

// front is what the front's process has once, however many shards it serves. Each part pushes its own end onto stop.
type front struct {
	settings
	peering   peerFlags
	restarted bool
	// replaced says that the stop is for another front's sake, so sandboxes stay awake.
	replaced bool
	errands  supervisor.Client
	// On one host these ask serve, which has root.
	openFile  func(path string) (*os.File, error)
	hostFiles hostfolders.Files
	out       io.Writer
	log       *slog.Logger
	stop      undo.Stack

	server      *http.Server
	metrics     *prometheus.Registry
	measures    measures
	tracer      trace.Tracer
	registries  install.Registries
	searchModel *meaning.Model
	sigstore    *sigstore.Verifier
	// dashboard is its URL, for links that leave Bulkhead.
	dashboard string
	// serving has the *services of each shard that has started.
	serving sync.Map
}

func (p *front) say(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format+"\n", args...) }

// openListener comes first, since ports below 1024 need root, and so may the operator's files. secure comes after giving that up.
func (p *front) openListener(ctx context.Context) (secure func() (net.Listener, error), _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	p.stop.Do(func() { _ = listener.Close() })
	p.dashboard = p.dashboardURL(listener.Addr().(*net.TCPAddr))
	redirect, err := p.listenForRedirects(ctx)
	if err != nil {
		return nil, err
	}
	if p.registries, err = install.HostRegistries(); err != nil {
		return nil, err
	}
	if p.sigstore, err = sigstore.New(p.sigstoreRoot); err != nil {
		return nil, fmt.Errorf("--sigstore-root: %w", err)
	}
	if p.searchModel, err = openSearchModel(p.searchModelDir, p.log); err != nil {
		return nil, err
	}
	return func() (net.Listener, error) { return p.secure(ctx, listener, redirect) }, p.startTracing(ctx)
}

// serve is the front of one host, whose one shard has every tenant.
func (p *front) serve(ctx context.Context) error {
	secure, err := p.openListener(ctx)
	if err != nil {
		return err
	}
	openDatabase, err := postgres.Prepare(p.databaseURL, p.errands.DialDatabase)
	if err != nil {
		return err
	}
	if err := p.giveUpRoot(); err != nil {
		return err
	}
	listener, err := secure()
	if err != nil {
		return err
	}
	db, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	p.stop.Push(db.Close)
	if err := p.prepareDatabase(ctx, db); err != nil {
		return err
	}
	all := &services{front: p, db: db, dataDir: p.dataDir, log: p.log, endRequests: p.closeHTTP}
	p.stop.Push(all.stop.Run)
	if err := all.start(ctx); err != nil {
		return err
	}
	return p.serveHTTP(ctx, all, listener)
}

func (p *front) prepareDatabase(ctx context.Context, db *postgres.DB) error {
	if err := p.claimDatabase(ctx, db); err != nil {
		return err
	}
	if err := migrations.Apply(ctx, db.SQL); err != nil {
		return err
	}
	if err := refuseClusters(ctx, db); err != nil {
		return err
	}
	folders, err := hostfolders.Folders{DB: db.Gorm}.Paths(ctx)
	if err != nil {
		return err
	}
	return p.errands.SeedFolders(ctx, folders)
}

func newServer(handler http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn)}
}

func (p *front) serveHTTP(ctx context.Context, all *services, listener net.Listener) error {
	work := newDrainer(all)
	p.server = newServer(p.withEdge(all), p.log)
	if err := p.errands.Ready(ctx, listener.Addr().String()); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { failed <- p.server.Serve(listener) }()
	if !p.restarted {
		p.say("Sandboxes run on %s. %s", all.runtime.Info().Driver.Name, all.runtime.Info().DriverReason)
		p.sayListening(listener)
		if err := all.saySetupLink(ctx); err != nil {
			return err
		}
	}
	select {
	case err := <-failed:
		return err
	case <-work.replace:
		p.replaced = true
		p.say("Replacing the front.")
	case <-ctx.Done():
		p.say("Stopping.")
	}
	if left := work.drain(p.drainTimeout, p.replaced); left > 0 {
		p.log.Warn("Calls that were still in flight are failed", "calls", left)
	}
	return nil
}

func (p *front) closeHTTP() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if p.server != nil && p.server.Shutdown(ctx) != nil {
		_ = p.server.Close()
	}
}

func (p *front) sayListening(listener net.Listener) {
	scheme := "http"
	if p.tls.own() {
		scheme = "https"
	}
	p.say("Listening on %s://%s", scheme, listener.Addr())
}

// dashboardURL is an address that works from the operator's browser. Only
// loopback addresses and the domain are the main host, and *.localhost doesn't
// resolve everywhere.
func (s *settings) dashboardURL(address *net.TCPAddr) string {
	switch {
	case s.https:
		return "https://" + s.domain
	case s.tls.own():
		return "https://" + withPort(s.domain, address.Port)
	case address.IP.IsLoopback():
		return "http://" + address.String()
	case isLocal(s.domain) && address.IP.IsUnspecified():
		return fmt.Sprintf("http://127.0.0.1:%d", address.Port)
	}
	return fmt.Sprintf("http://%s:%d", s.domain, address.Port)
}
