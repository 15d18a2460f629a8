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
func (p *services) startOversight(ctx context.Context, db *postgres.DB, store *tenants.Store) (err error) {
	p.alerts, err = alert.New(ctx, alert.Config{DB: db.Pool, Tenants: store, Vault: p.vault, Dialer: p.egress.dialer, DashboardURL: p.dashboard, Shard: p.shard, Log: p.log})
	if err != nil {
		return err
	}
	p.stop.Do(p.alerts.Close)
	p.trail, err = audit.Open(ctx, audit.Config{
		DB: db.Pool, DataDir: p.dataDir, Disk: p.disk, Shard: p.shard, Elsewhere: p.member.record, Log: p.log,
		Stored: func(records []audit.Record) {
			p.measures.calls(records)
			p.alerts.Watch(records)
		},
	})
	if err != nil {
		return err
	}
	p.stop.Push(p.trail.Close)
	return nil
}

var alertKinds = map[string]string{
	servers.NoticeFailed: alert.KindFailed, servers.NoticeQuarantined: alert.KindQuarantined, servers.NoticeChanged: alert.KindChanged,
	servers.NoticeBlocked: alert.KindBlocked, servers.NoticeUnblocked: alert.KindUnblocked,
}

func (p *services) alertAbout(tenantID string, n servers.Notice) {
	p.alerts.Raise(tenantID, alert.Alert{Kind: alertKinds[n.Kind], Subject: n.Server, Text: n.Text, Path: "/servers/" + n.Server, Occasion: n.Occasion})
}

func (p *services) recordDenial(tenantID, server, sandboxID, destination, reason string) {
	p.trail.Denied(audit.Denial{TenantID: tenantID, Server: server, Sandbox: sandboxID, Destination: destination, Reason: reason})
}
