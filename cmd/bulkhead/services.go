package main

import (
	"context"
	"log/slog"
	"net/http"
	"path/filepath"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/calls"
	"bulkhead/catalog"
	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/internal/jobs"
	"bulkhead/internal/journal"
	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
	"bulkhead/internal/undo"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/provenance"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/web"
	"bulkhead/web/site"
)

// services is all that serves one shard of the tenants: on one host, all of them. Each part pushes its own end onto stop.
type services struct {
	*front
	http.Handler
	db      *postgres.DB
	dataDir string
	log     *slog.Logger
	// endRequests waits a little for those in flight.
	endRequests func()
	stop        undo.Stack
	work        inFlight
	// These are zero on one host.
	shard  shard.Shard
	disk   journal.Disk
	member *member

	runtime    *nodes.Node
	door       *gateway.Gateway
	site       site.Config
	accounts   *tenants.Accounts
	vault      *secrets.Vault
	trail      *audit.Trail
	calls      *calls.Recorder
	alerts     *alert.Service
	billing    *billing.Service
	payments   *payments.Service // nil without Stripe
	issuer     *tenants.Issuer
	policy     *policy.Service
	toolsets   *toolsets.Service
	marks      *marks.Store
	approvals  *approval.Service
	onDemand   *ondemand.Service
	templates  *templates.Service
	previews   *preview.Signer
	guardrails *guardrail.Keeper
}

// start takes over from whichever front had the tenants before.
func (p *services) start(ctx context.Context) (err error) {
	if p.vault, err = secrets.Open(ctx, p.db.Gorm, p.shard, p.dataDir, p.egress.dialer, p.log); err != nil {
		return err
	}
	p.stop.Do(p.vault.Close)
	if err := p.connectWorkers(ctx); err != nil {
		return err
	}
	if p.door, err = p.startServices(ctx, p.db); err != nil {
		return err
	}
	p.stop.Push(func() error {
		// Ending the sessions ends their streams, which would otherwise never drain.
		defer p.endRequests()
		if p.serving.Delete(p); p.replaced {
			return p.door.Leave()
		}
		return p.door.Close()
	})
	p.Handler = p.withPreviews(p.work.wrap(p.door), p.door)
	p.runtime.Events.Listen(nodes.Attendant{SleepIdlest: p.door.SleepIdlest, Lull: p.lull, Suspend: func(tenantID, sandboxID string, why error) {
		p.door.Suspend(tenantID, sandboxID, why)
		p.onDemand.Suspend(tenantID, sandboxID, why)
	}})
	p.serving.Store(p, true)
	return p.runtime.Settle(ctx)
}

func (p *services) lull(ctx context.Context, tenantID, sandboxID string, sleep bool) (resume func()) {
	if sleep && p.onDemand.Lull(ctx, tenantID, sandboxID) {
		return func() {}
	}
	return p.door.Lull(ctx, tenantID, sandboxID, sleep)
}

func (p *services) connectWorkers(ctx context.Context) (err error) {
	p.runtime, err = nodes.Connect(ctx, nodes.Config{
		Socket: rpc.Socket(filepath.Join(p.dataDir, node.SocketName)), Cluster: p.member.workers(),
		Log: p.log, Secrets: p.vault, Dialer: p.egress.dialer, Meter: p.meter, WarmLimit: p.warmLimit, Observe: p.measures.step,
	})
	if err != nil {
		return err
	}
	p.stop.Do(p.runtime.Close)
	p.runtime.Events.OnEgress(p.measures.egress)
	return nil
}

func (p *services) saySetupLink(ctx context.Context) error {
	token, err := p.accounts.SetupToken(context.WithoutCancel(ctx))
	if token != "" {
		p.say("\nCreate the first account with this one-time link:\n\n  %s/setup?token=%s\n", p.dashboard, token)
	}
	return err
}

func (p *services) startServices(ctx context.Context, db *postgres.DB) (_ *gateway.Gateway, err error) {
	store := tenants.NewStore(db.Gorm, p.log)
	store.Share(p.shard, p.member.recheckKeys)
	store.OnDeparture(p.vault.Recheck)
	p.vault.KnowPeople(store)
	p.stop.Do(store.Close)
	if p.accounts, err = tenants.NewAccounts(db.Gorm, p.dataDir); err != nil {
		return nil, err
	}
	if p.member != nil {
		p.accounts.ShareSetupToken()
	}
	if err := p.startOversight(ctx, db, store); err != nil {
		return nil, err
	}
	if err := p.startBilling(ctx, db); err != nil {
		return nil, err
	}
	records, err := sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: p.dataDir, Disk: p.disk, Shard: p.shard, Log: p.log})
	if err != nil {
		return nil, err
	}
	p.stop.Push(records.Close)
	if err := p.startCalls(ctx, db, records); err != nil {
		return nil, err
	}
	runner, err := jobs.New(db, p.shard, p.buildTimeout, p.log)
	if err != nil {
		return nil, err
	}
	entries := catalog.New(db.Gorm)
	hosted, err := servers.New(servers.Config{
		DB: db, Jobs: runner, Runtime: p.runtime, Log: p.log, BuildTimeout: p.buildTimeout, AnswerTimeout: p.answerTimeout,
		Vault: p.vault, Dialer: p.egress.dialer, Trust: p.egress.trust, Notify: p.alertAbout, OnDenied: p.recordDenial,
		Listed: catalog.Packages, Permit: entries.Permit, PermitBuild: entries.PermitBuild,
		HostFiles: p.hostFiles, Registries: &p.registries, Shard: p.shard, MoveElsewhere: p.member.moveServers,
		OpenSnapshot: p.openSnapshot,
		OnBuilt:      p.measures.build,
		Provenance:   provenance.Config{Verify: p.sigstore.Verify, Required: guardrail.NewStore(db.Gorm).RequiresProvenance},
		PermitFleet:  p.permitFleet,
		PlanRoom:     p.planRoom,
	})
	if err != nil {
		return nil, err
	}
	if err := p.primeGuardrails(ctx, db, hosted); err != nil {
		return nil, err
	}
	if err := p.startOnDemand(ctx, db, runner, hosted); err != nil {
		return nil, err
	}
	if err := hosted.Start(ctx); err != nil {
		return nil, err
	}
	p.stop.Do(hosted.Close)
	if err := p.startPolicy(ctx, db, store, hosted); err != nil {
		return nil, err
	}
	if err := p.keepGuardrails(ctx); err != nil {
		return nil, err
	}
	p.site = site.Config{
		Shard: p.shard, Cluster: p.member.forPages(p.runtime),
		Tenants: store, Accounts: p.accounts, Vault: p.vault, Servers: hosted, Catalog: entries, Sandboxes: records, Log: p.log,
		Audit: p.trail, Calls: p.calls, Alerts: p.alerts, Issuer: p.issuer, Policy: p.policy, Toolsets: p.toolsets, Approvals: p.approvals,
		OnDemand: p.onDemand, Templates: p.templates, Previews: p.previews, Guardrails: p.guardrails, Billing: p.billing, Payments: p.payments,
		Dialer: p.egress.dialer, NoClientDocuments: p.signIn.clientDocuments == "off", OpenSignUp: p.signIn.signUp == "open", SSO: p.signIn.provider(p.egress.dialer.Roots),
		Domain: p.domain, HTTPS: p.https,
		Driver: func() (name, reason string) {
			info := p.runtime.Info()
			return info.Driver.Name, info.DriverReason
		},
		EndUser: func(ctx context.Context, tenantID string, user tenants.User) error {
			return p.door.EraseUser(ctx, tenantID, user)
		},
		Ready: func(ctx context.Context) error {
			if err := db.Pool.Ping(ctx); err != nil {
				return fault.DatabaseAway().Because(err)
			}
			return nil
		},
	}
	pages, err := web.New(p.site)
	if err == nil && p.member == nil { // A cluster's front answers for itself, and not for a shard.
		pages, err = withMetrics(pages, p.metrics, p.dataDir, "")
	}
	if err != nil {
		return nil, err
	}
	p.addChores(runner, db, store, records, hosted)
	if err := runner.Start(ctx); err != nil {
		return nil, err
	}
	p.stop.Push(runner.Close)
	return gateway.New(gateway.Config{
		Runtime: p.runtime,
		Domain:  p.domain, HTTPS: p.https, Web: pages, Tenants: store, Routes: hosted.Routes, Sandboxes: records, Log: p.log,
		Issuer: p.issuer, Vault: p.vault, Policy: p.policy, Toolsets: p.toolsets, Marks: p.marks, Approvals: p.approvals, Audit: p.trail, Calls: p.calls, Billing: p.billing,
		Tracer: p.tracer, StopTimeout: p.sleepTimeout,
	}), nil
}
