package main

import (
	"context"
	"time"
)

const scrapePatience = 5 * time.Second

// readLoad gives what is read at each scrape. In a cluster each figure comes from one front alone, so sums are right.
func (p *front) readLoad(gauge gaugeFunc) {
	var shards, connections int64
	driver, databaseUp := "", true
	for key := range p.serving.Range {
		s := key.(*services)
		shards, connections, driver = shards+1, connections+int64(s.db.Pool.Stat().AcquiredConns()), s.runtime.Info().Driver.Name
		if databaseUp = databaseUp && s.readTenants(gauge) == nil; s.shard.IsFirst() {
			s.readWorkers(gauge)
		}
	}
	gauge("info", "The release and the sandbox driver.", 1, "version", version, "driver", driver)
	gauge("shards", "The shards of the tenants that this front serves.", shards)
	gauge("database_connections", "The connections to PostgreSQL that are in use.", connections)
	gauge("database_up", "1 if the database answered this scrape.", map[bool]int64{true: 1}[databaseUp])
}

func (p *services) readWorkers(gauge gaugeFunc) {
	capacity := p.runtime.Capacity()
	gauge("sandbox_memory_budget_bytes", "The memory that all sandboxes may use.", int64(capacity.MemoryMB)<<20)
	gauge("disk_free_bytes", "What is free on the data folder's filesystem.", int64(capacity.FreeDiskMB)<<20)
	gauge("worker_up", "1 if the worker answered this scrape.", min(int64(capacity.CPUs), 1))
	gauge("disk_over_budget_bytes", "What the disk budget asked for, and could not be removed.", capacity.OverBudget)
	for part, bytes := range capacity.DiskBytes {
		gauge("disk_bytes", "What each part of the data folder takes.", bytes, "part", part)
	}
	for id, mb := range capacity.HeldByTenant {
		gauge("sandbox_memory_bytes", "The memory that a tenant's sandboxes use.", int64(mb)<<20, "tenant_id", id)
	}
	if p.member == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	workers, _ := p.runtime.Workers(ctx) // Those that are up need no database.
	states := map[string]int64{"up": 0, "draining": 0, "away": 0}
	for _, w := range workers {
		switch {
		case !w.Up:
			states["away"]++
		case w.Draining:
			states["draining"]++
		default:
			states["up"]++
		}
	}
	for state, count := range states {
		gauge("workers", "A cluster's workers.", count, "state", state)
	}
}

func (p *services) readTenants(gauge gaugeFunc) error {
	for id, load := range p.door.Loads() {
		gauge("sessions", "Open MCP sessions.", int64(load.Sessions), "tenant_id", id)
		gauge("calls_in_flight", "Calls that servers are working on.", int64(load.Calls), "tenant_id", id)
		for state, n := range map[string]int{"awake": load.Awake, "asleep": load.Asleep} {
			gauge("server_sandboxes", "Hosted servers' sandboxes.", int64(n), "tenant_id", id, "state", state)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapePatience)
	defer cancel()
	var rows []struct {
		ID, Slug string
		Building int64
	}
	err := p.db.Gorm.WithContext(ctx).Raw(`SELECT id, slug,
			(SELECT count(*) FROM server_builds WHERE tenant_id = tenants.id AND status = 'building') AS building FROM tenants WHERE ` + p.shard.Where("id")).Scan(&rows).Error
	for _, tenant := range rows {
		gauge("tenant_info", "Each tenant's name.", 1, "tenant_id", tenant.ID, "tenant", tenant.Slug)
		gauge("builds_pending", "Builds that are queued or running.", tenant.Building, "tenant_id", tenant.ID)
		for _, pool := range p.runtime.Pools.Stats(tenant.ID) {
			for state, n := range map[string]int{"spare": pool.Spare, "starting": pool.Starting, "in_use": pool.InUse} {
				gauge("pool_sandboxes", "A pool's sandboxes.", int64(n), "tenant_id", tenant.ID, "server", pool.Name, "state", state)
			}
			for result, n := range map[string]uint64{"hit": pool.Hits, "miss": pool.Misses} {
				gauge("pool_claims_total", "Claims, by whether a spare was ready.", int64(n), "tenant_id", tenant.ID, "server", pool.Name, "result", result)
			}
		}
	}
	return err
}
