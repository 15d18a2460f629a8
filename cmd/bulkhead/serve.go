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
	"bulkhead/catalog"
	"bulkhead/catalog/library"
	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
	"bulkhead/runtime/pool"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/tenants"
	"bulkhead/web"
)

const (
	headerTimeout = 30 * time.Second
	idleTimeout   = 2 * time.Minute
	// closeTimeout is how long requests get to finish once the sessions are closed.
	closeTimeout = 2 * time.Second
)

func newServeCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the dashboard, the API and the MCP gateway",
		Long:  "Run the dashboard, the API and the MCP gateway.\n\nEach flag has a variable: --data-dir is BULKHEAD_DATA_DIR.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.check(); err != nil {
				return err
			}
			p := &platform{settings: s, metrics: newRegistry(), out: cmd.OutOrStdout(), log: s.telemetry.logger(cmd.ErrOrStderr())}
			return errors.Join(p.serve(cmd.Context()), p.stop.Run())
		},
	}
	s.addFlags(cmd.Flags())
	return cmd
}

// platform wires the parts together. Each pushes its own end onto stop.
type platform struct {
	settings
	out  io.Writer
	log  *slog.Logger
	stop undo.Stack

	metrics      *prometheus.Registry
	tracer       trace.Tracer
	runtime      *pool.Manager
	driverReason string
	accounts     *tenants.Accounts
	vault        *tenants.Vault
	trail        *audit.Trail
	alerts       *alert.Service
	billing      *billing.Service
	payments     *payments.Service // nil without Stripe
	issuer       *tenants.Issuer
	policy       *policy.Service
	marks        *marks.Store
	approvals    *approval.Service
	machines     *ondemand.Service
	previews     *preview.Signer
	guardrails   *guardrail.Keeper
	// dashboard is its URL, for links that leave Bulkhead.
	dashboard string
}

func (p *platform) say(format string, args ...any) { _, _ = fmt.Fprintf(p.out, format+"\n", args...) }

func (p *platform) serve(ctx context.Context) error {
	if problems := failures(hostChecks(p.storage)); len(problems) > 0 {
		return fmt.Errorf("this host can't run Bulkhead yet:\n%s", problems)
	}
	instance, err := p.claimDataDir()
	if err != nil {
		return err
	}
	// A taken port is reported before the minute that a first start takes.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.listen)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	p.stop.Do(func() { _ = listener.Close() })
	p.dashboard = p.dashboardURL(listener.Addr().(*net.TCPAddr))
	secured, err := p.secure(ctx, listener)
	if err != nil {
		return err
	}
	if err := p.startTracing(ctx); err != nil {
		return err
	}
	db, err := openDatabase(ctx, p.storage, p.log)
	if err != nil {
		return err
	}
	p.stop.Push(db.Close)
	if err := p.claimDatabase(ctx, db); err != nil {
		return err
	}
	if p.vault, err = tenants.OpenVault(ctx, db.Gorm, p.dataDir, p.egress.dialer, p.log); err != nil {
		return err
	}
	p.stop.Do(p.vault.Close)
	if err := p.startRuntime(ctx, instance); err != nil {
		return err
	}
	door, err := p.startServices(ctx, db)
	if err != nil {
		return err
	}
	p.runtime.Attend(pool.Attendant{SleepIdlest: door.SleepIdlest, Lull: door.Lull, Suspend: func(tenantID, sandboxID string, why error) {
		door.Suspend(tenantID, sandboxID, why)
		p.machines.Suspend(tenantID, sandboxID, why)
	}})
	p.watchLoad(db, door)
	p.keepDiskBudget(ctx)

	work := newDrainer(door)
	server := &http.Server{Handler: p.withEdge(p.withPreviews(work.wrap(door), door)), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelWarn)}
	p.stop.Push(func() error {
		// Ending the sessions ends their streams, which would otherwise never drain.
		err := door.Close()
		drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		if server.Shutdown(drain) != nil {
			_ = server.Close()
		}
		return err
	})
	if err := p.serveHolds(ctx); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(secured) }()
	if err := p.greet(ctx, listener.Addr().(*net.TCPAddr)); err != nil {
		return err
	}
	tellSystemd("READY=1")
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		tellSystemd("STOPPING=1")
		p.say("Stopping.")
		if left := work.drain(p.drainTimeout); left > 0 {
			p.log.Warn("Calls that were still in flight are failed", "calls", left)
		}
		return nil
	}
}

func (p *platform) startRuntime(ctx context.Context, instance host.Instance) error {
	bin, err := binDir()
	if err != nil {
		return err
	}
	images, err := image.Open(ctx, filepath.Join(instance.DataDir, "images"), bin, p.out)
	if err != nil {
		return err
	}
	driver, reason, err := p.openDriver(ctx, instance, images)
	if err != nil {
		return err
	}
	p.stop.Push(driver.Close)
	p.driverReason = reason
	p.runtime, err = pool.New(pool.Config{
		Driver: driver, Images: images, StateDir: instance.DataDir, SnapshotDir: filepath.Join(instance.DataDir, "snapshots"), Log: p.log,
		Observe: observeSteps(p.metrics, driver.Info().Name),
		Dialer:  p.egress.dialer, Secrets: p.vault, EgressLimits: p.egress.limits(), Meter: p.meter,
		MemoryMB: p.memoryMB, TenantDiskMB: p.tenantDiskMB, DiskReserveMB: p.diskReserveMB, StartTimeout: p.startTimeout, DormantAfter: p.dormantAfter,
	})
	if err != nil {
		return err
	}
	p.stop.Do(p.runtime.Close)
	p.countEgress()
	p.warnOfUntrusted()
	return nil
}

func (p *platform) startServices(ctx context.Context, db *postgres.DB) (_ *gateway.Gateway, err error) {
	store := tenants.NewStore(db.Gorm, p.log)
	p.stop.Do(store.Close)
	if p.accounts, err = tenants.NewAccounts(db.Gorm, p.dataDir); err != nil {
		return nil, err
	}
	if err := p.startOversight(ctx, db, store); err != nil {
		return nil, err
	}
	if err := p.startBilling(ctx, db); err != nil {
		return nil, err
	}
	records, err := sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, Log: p.log})
	if err != nil {
		return nil, err
	}
	p.stop.Push(records.Close)
	entries := library.New(db.Gorm)
	servers, err := catalog.New(catalog.Config{
		DB: db, Runtime: p.runtime, Log: p.log, BuildTimeout: p.buildTimeout, AnswerTimeout: p.answerTimeout,
		Vault: p.vault, Dialer: p.egress.dialer, Trust: p.egress.trust, Notify: p.alertAbout, OnDenied: p.recordDenial,
		Listed: library.Packages, Permit: entries.Permit, PermitBuild: entries.PermitBuild,
		OpenSnapshot: p.openSnapshot,
		OnBuilt:      p.countBuilds(),
		PermitFleet:  p.permitFleet,
		PlanRoom:     p.planRoom,
	})
	if err != nil {
		return nil, err
	}
	if err := p.primeGuardrails(ctx, db, servers); err != nil {
		return nil, err
	}
	if err := p.startMachines(ctx, db, servers); err != nil {
		return nil, err
	}
	if err := servers.Start(ctx); err != nil {
		return nil, err
	}
	p.stop.Push(servers.Close)
	if err := p.startPolicy(ctx, db, store, servers); err != nil {
		return nil, err
	}
	if err := p.keepGuardrails(ctx); err != nil {
		return nil, err
	}
	site, err := web.New(web.Config{
		Tenants: store, Accounts: p.accounts, Vault: p.vault, Catalog: servers, Library: entries, Sandboxes: records, Log: p.log,
		Audit: p.trail, Alerts: p.alerts, Issuer: p.issuer, Policy: p.policy, Approvals: p.approvals,
		Machines: p.machines, Previews: p.previews, Guardrails: p.guardrails, Billing: p.billing, Payments: p.payments,
		Dialer: p.egress.dialer, OpenSignUp: p.signIn.signUp == "open", SSO: p.signIn.provider(p.egress.dialer.Roots),
		Domain: p.domain, HTTPS: p.https, Driver: p.runtime.Driver().Name, DriverReason: p.driverReason,
		Ready: func(ctx context.Context) error {
			if err := db.Pool.Ping(ctx); err != nil {
				return fault.New(fault.Unavailable, "database_unavailable", "The database does not answer.").Because(err)
			}
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	if site, err = withMetrics(site, p.metrics, p.dataDir); err != nil {
		return nil, err
	}
	return gateway.New(gateway.Config{
		Runtime: p.runtime,
		Domain:  p.domain, HTTPS: p.https, Web: site, Tenants: store, Catalog: servers, Sandboxes: records, Log: p.log,
		Issuer: p.issuer, Vault: p.vault, Policy: p.policy, Marks: p.marks, Approvals: p.approvals, Audit: p.trail, Billing: p.billing,
		Tracer: p.tracer, StopTimeout: p.sleepTimeout,
	}), nil
}

func (p *platform) greet(ctx context.Context, address *net.TCPAddr) error {
	p.say("Sandboxes run on %s. %s", p.runtime.Driver().Name, p.driverReason)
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
