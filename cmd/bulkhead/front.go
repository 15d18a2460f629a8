package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/trace"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
	"bulkhead/migrations"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/install"
	"bulkhead/tenants"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// closeTimeout is how long requests get to finish once the sessions are closed.
	closeTimeout = 2 * time.Second
)

func newFrontCommand() *cobra.Command {
	var p front
	cmd := &cobra.Command{
		Use: "front", Short: "The role that serves the dashboard, the API and MCP, which serve starts", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			supervisor.EndWithParent()
			p.errands = supervisor.NewClient(workingDir)
			p.tls.proveDomain = p.errands.ProveDomain
			if err := p.check(); err != nil {
				return err
			}
			p.metrics, p.out, p.log = newRegistry(), cmd.OutOrStdout(), p.logs.logger(cmd.ErrOrStderr())
			return errors.Join(p.serve(cmd.Context()), p.stop.Run())
		},
	}
	p.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&p.restarted, "restarted", false, "an earlier front has printed the greeting")
	return cmd
}

// front wires the front's parts together. Each pushes its own end onto stop.
type front struct {
	settings
	restarted bool
	// replaced says that the stop is for another front's sake, so sandboxes stay awake.
	replaced bool
	errands  supervisor.Client
	out      io.Writer
	log      *slog.Logger
	stop     undo.Stack

	server     *http.Server
	metrics    *prometheus.Registry
	tracer     trace.Tracer
	runtime    *nodes.Node
	registries install.Registries
	accounts   *tenants.Accounts
	vault      *tenants.Vault
	trail      *audit.Trail
	alerts     *alert.Service
	billing    *billing.Service
	payments   *payments.Service // nil without Stripe
	issuer     *tenants.Issuer
	policy     *policy.Service
	marks      *marks.Store
	approvals  *approval.Service
	onDemand   *ondemand.Service
	previews   *preview.Signer
	guardrails *guardrail.Keeper
	// dashboard is its URL, for links that leave Bulkhead.
	dashboard string
}

func (p *front) say(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format+"\n", args...) }

func (p *front) serve(ctx context.Context) error {
	// Ports below 1024 need root, and so may the operator's files.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	p.stop.Do(func() { _ = listener.Close() })
	address := listener.Addr().(*net.TCPAddr)
	p.dashboard = p.dashboardURL(address)
	redirect, err := p.listenForRedirects(ctx)
	if err != nil {
		return err
	}
	openDatabase, err := postgres.Prepare(p.databaseURL, p.errands.DialDatabase)
	if err != nil {
		return err
	}
	if p.registries, err = install.HostRegistries(); err != nil {
		return err
	}
	if err := p.startTracing(ctx); err != nil {
		return err
	}
	if err := p.giveUpRoot(); err != nil {
		return err
	}

	secured, err := p.secure(ctx, listener, redirect)
	if err != nil {
		return err
	}
	db, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	p.stop.Push(db.Close)
	door, err := p.start(ctx, db)
	if err != nil {
		return err
	}
	return p.serveHTTP(ctx, door, secured)
}

// start brings up all that stands on the database.
func (p *front) start(ctx context.Context, db *postgres.DB) (door *gateway.Gateway, err error) {
	if err := p.claimDatabase(ctx, db); err != nil {
		return nil, err
	}
	if err := migrations.Apply(ctx, db.SQL); err != nil {
		return nil, err
	}
	folders, err := hostfolders.Folders{DB: db.Gorm}.Paths(ctx)
	if err == nil {
		err = p.errands.SeedFolders(ctx, folders)
	}
	if err != nil {
		return nil, err
	}
	if p.vault, err = tenants.OpenVault(ctx, db.Gorm, p.dataDir, p.egress.dialer, p.log); err != nil {
		return nil, err
	}
	p.stop.Do(p.vault.Close)
	if err := p.connectWorker(ctx); err != nil {
		return nil, err
	}
	if door, err = p.startServices(ctx, db); err != nil {
		return nil, err
	}
	p.stop.Push(func() error {
		// Ending the sessions ends their streams, which would otherwise never drain.
		defer p.closeHTTP()
		if p.replaced {
			return door.Leave()
		}
		return door.Close()
	})
	p.runtime.Events.Listen(nodes.Attendant{SleepIdlest: door.SleepIdlest, Lull: door.Lull, Suspend: func(tenantID, sandboxID string, why error) {
		door.Suspend(tenantID, sandboxID, why)
		p.onDemand.Suspend(tenantID, sandboxID, why)
	}})
	p.watchLoad(db, door)
	return door, p.runtime.Settle(ctx)
}

func (p *front) connectWorker(ctx context.Context) (err error) {
	steps := newStepMetric(p.metrics)
	p.runtime, err = nodes.Connect(ctx, nodes.Config{
		Socket: rpc.Socket(filepath.Join(p.dataDir, node.SocketName)), Log: p.log, Secrets: p.vault, Dialer: p.egress.dialer, Meter: p.meter,
		Observe: func(driver, step string, took time.Duration) {
			steps.WithLabelValues(driver, step).Observe(took.Seconds())
		},
	})
	if err != nil {
		return err
	}
	p.stop.Do(p.runtime.Close)
	p.countEgress()
	return nil
}

func (p *front) serveHTTP(ctx context.Context, door *gateway.Gateway, listener net.Listener) error {
	work := newDrainer(door)
	p.server = &http.Server{Handler: p.withEdge(p.withPreviews(work.wrap(door), door)), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelWarn)}
	if err := p.errands.Ready(ctx, listener.Addr().String()); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { failed <- p.server.Serve(listener) }()
	if !p.restarted {
		if err := p.greet(ctx, listener.Addr().(*net.TCPAddr)); err != nil {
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

func (p *front) greet(ctx context.Context, address *net.TCPAddr) error {
	p.say("Sandboxes run on %s. %s", p.runtime.Info().Driver.Name, p.runtime.Info().DriverReason)
	scheme := "http"
	if p.tls.own() {
		scheme = "https"
	}
	p.say("Listening on %s://%s", scheme, address)
	token, err := p.accounts.SetupToken(context.WithoutCancel(ctx))
	if token != "" {
		p.say("\nCreate the first account with this one-time link:\n\n  %s/setup?token=%s\n", p.dashboard, token)
	}
	return err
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
