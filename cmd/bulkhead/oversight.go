package main

import (
	"context"

	"bulkhead/alert"
	"bulkhead/audit"
	"bulkhead/internal/postgres"
	"bulkhead/servers"
	"bulkhead/tenants"
)

// startOversight starts the alerts and the audit trail, which all else reports to.
func (p *front) startOversight(ctx context.Context, db *postgres.DB, store *tenants.Store) (err error) {
	p.alerts, err = alert.New(ctx, alert.Config{DB: db.Pool, Tenants: store, Vault: p.vault, Dialer: p.egress.dialer, DashboardURL: p.dashboard, Log: p.log})
	if err != nil {
		return err
	}
	p.stop.Do(p.alerts.Close)
	if p.trail, err = audit.Open(ctx, audit.Config{DB: db.Pool, DataDir: p.dataDir, Stored: p.countCalls(p.alerts.Watch), Log: p.log}); err != nil {
		return err
	}
	p.stop.Push(p.trail.Close)
	return nil
}

var alertKinds = map[string]string{
	servers.NoticeFailed: alert.KindFailed, servers.NoticeQuarantined: alert.KindQuarantined, servers.NoticeChanged: alert.KindChanged,
	servers.NoticeBlocked: alert.KindBlocked, servers.NoticeUnblocked: alert.KindUnblocked,
}

func (p *front) alertAbout(tenantID string, n servers.Notice) {
	p.alerts.Raise(tenantID, alert.Alert{Kind: alertKinds[n.Kind], Subject: n.Server, Text: n.Text, Path: "/servers/" + n.Server, Occasion: n.Occasion})
}

func (p *front) recordDenial(tenantID, server, sandboxID, destination, reason string) {
	p.trail.Denied(audit.Denial{TenantID: tenantID, Server: server, Sandbox: sandboxID, Destination: destination, Reason: reason})
}
