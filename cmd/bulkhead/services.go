package main

import (
	"context"

	"bulkhead/catalog"
	"bulkhead/gateway"
	"bulkhead/internal/fault"
	"bulkhead/internal/jobs"
	"bulkhead/internal/postgres"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/web"
	"bulkhead/web/site"
)

func (p *front) startServices(ctx context.Context, db *postgres.DB) (_ *gateway.Gateway, err error) {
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
	records, err := sandboxes.New(ctx, sandboxes.Config{DB: db.Gorm, DataDir: p.dataDir, Log: p.log})
	if err != nil {
		return nil, err
	}
	p.stop.Push(records.Close)
	runner, err := jobs.New(db, p.buildTimeout, p.log)
	if err != nil {
		return nil, err
	}
	entries := catalog.New(db.Gorm)
	hosted, err := servers.New(servers.Config{
		DB: db, Jobs: runner, Runtime: p.runtime, Log: p.log, BuildTimeout: p.buildTimeout, AnswerTimeout: p.answerTimeout,
		Vault: p.vault, Dialer: p.egress.dialer, Trust: p.egress.trust, Notify: p.alertAbout, OnDenied: p.recordDenial,
		Listed: catalog.Packages, Permit: entries.Permit, PermitBuild: entries.PermitBuild,
		HostFiles: p.errands, Registries: &p.registries,
		OpenSnapshot: p.openSnapshot,
		OnBuilt:      p.countBuilds(),
		PermitFleet:  p.permitFleet,
		PlanRoom:     p.planRoom,
	})
	if err != nil {
		return nil, err
	}
	if err := p.primeGuardrails(ctx, db, hosted); err != nil {
		return nil, err
	}
	if err := p.startOnDemand(ctx, db, hosted); err != nil {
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
	pages, err := web.New(site.Config{
		Tenants: store, Accounts: p.accounts, Vault: p.vault, Servers: hosted, Catalog: entries, Sandboxes: records, Log: p.log,
		Audit: p.trail, Alerts: p.alerts, Issuer: p.issuer, Policy: p.policy, Approvals: p.approvals,
		OnDemand: p.onDemand, Previews: p.previews, Guardrails: p.guardrails, Billing: p.billing, Payments: p.payments,
		Dialer: p.egress.dialer, OpenSignUp: p.signIn.signUp == "open", SSO: p.signIn.provider(p.egress.dialer.Roots),
		Domain: p.domain, HTTPS: p.https, Driver: p.runtime.Info().Driver.Name, DriverReason: p.runtime.Info().DriverReason,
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
	if pages, err = withMetrics(pages, p.metrics, p.dataDir); err != nil {
		return nil, err
	}
	p.addChores(runner, store, records, hosted)
	if err := runner.Start(ctx); err != nil {
		return nil, err
	}
	p.stop.Push(runner.Close)
	return gateway.New(gateway.Config{
		Runtime: p.runtime,
		Domain:  p.domain, HTTPS: p.https, Web: pages, Tenants: store, Routes: hosted.Routes, Sandboxes: records, Log: p.log,
		Issuer: p.issuer, Vault: p.vault, Policy: p.policy, Marks: p.marks, Approvals: p.approvals, Audit: p.trail, Billing: p.billing,
		Tracer: p.tracer, StopTimeout: p.sleepTimeout,
	}), nil
}
