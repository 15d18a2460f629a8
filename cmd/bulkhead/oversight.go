package main

import (
	"context"

	"bulkhead/gateway/alert"
	"bulkhead/gateway/audit"
	"bulkhead/internal/postgres"
	"bulkhead/tenants"
)

// startOversight starts the alerts and the audit trail, which all else reports to.
func (p *platform) startOversight(ctx context.Context, db *postgres.DB, store *tenants.Store) (err error) {
	p.alerts, err = alert.New(ctx, alert.Config{DB: db.Pool, Tenants: store, Vault: p.vault, Dialer: p.egress.dialer, DashboardURL: p.dashboard, Log: p.log})
	if err != nil {
		return err
	}
	p.stop.Do(p.alerts.Close)
	if p.trail, err = audit.Open(ctx, audit.Config{DB: db.Pool, DataDir: p.dataDir, Stored: p.alerts.Watch, Log: p.log}); err != nil {
		return err
	}
	p.stop.Push(p.trail.Close)
	return nil
}
