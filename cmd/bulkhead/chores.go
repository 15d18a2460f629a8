package main

import (
	"context"
	"time"

	"bulkhead/internal/jobs"
	"bulkhead/internal/postgres"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/templates"
	"bulkhead/servers"
	"bulkhead/tenants"
)

// addChores lists all that an installation does by the clock.
func (p *services) addChores(runner *jobs.Runner, db *postgres.DB, store *tenants.Store, records *sandboxes.Registry, hosted *servers.Service) {
	runner.Every(tenants.SweepEvery, "revoke the keys of people and clients who have left", store.Sweep)
	runner.Every(time.Minute, "confirm groups with the identity provider", store.ConfirmGroups)
	runner.EveryInEachShard(time.Minute, "check the dates of keys and secrets", p.alerts.CheckDeadlines)
	runner.Every(time.Minute, "delete old approvals", p.approvals.DeleteOld)
	runner.Every(10*time.Minute, "delete old alerts", p.alerts.DeleteOld)
	runner.Every(10*time.Minute, "delete old records of servers' sandboxes", records.DeleteOld)
	runner.EveryInEachShard(10*time.Minute, "issue invoices", p.billing.IssueDue)
	runner.EveryInEachShard(15*time.Minute, "remove unused layers and snapshots", func(ctx context.Context) error {
		layers := map[string][]string{}
		if err := templates.AddLayers(ctx, db.Gorm, layers); err != nil {
			return err
		}
		return hosted.Live.Collect(ctx, layers)
	})
	runner.Every(time.Hour, "delete withdrawn servers that no tenant uses", hosted.Publishing.RemoveUnused)
	runner.Every(time.Hour, "delete computers' old reports", hosted.Inventory.Computers.DeleteOld)
	runner.Every(time.Hour, "ask registries about packages", hosted.Inventory.CheckStale)
	runner.Every(time.Hour, "delete old records of the API's sandboxes", p.onDemand.DeleteOld)
	runner.EveryInEachShard(time.Hour, "delete old audit records", p.trail.Expire)
	runner.EveryInEachShard(10*time.Minute, "delete old calls' details", p.calls.Expire)
	if p.member != nil {
		runner.EveryInEachShard(tenants.SweepEvery, "look for keys that another shard revoked", store.Recheck)
		runner.Every(time.Hour, "remove unused parts from the bucket", p.member.collectParts)
	}
	if p.payments != nil {
		runner.Every(5*time.Minute, "send usage and corrections to Stripe", p.payments.Report)
	}
}
