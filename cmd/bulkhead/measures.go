package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"bulkhead/audit"
	"bulkhead/gateway"
	"bulkhead/internal/certs"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/sandbox"
)

// No label holds a value that a caller or a guest chose, and a counter has no server,
// since it would outlive it.

const scrapePatience = 5 * time.Second

func (p *front) counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(p.metrics).NewCounterVec(prometheus.CounterOpts{Name: "bulkhead_" + name, Help: help}, labels)
}

func (p *front) countReplies() func(status int) {
	replies := p.counter("http_requests_total", "HTTP requests, by the class of their status.", "status")
	var classes [5]prometheus.Counter
	for i := range classes {
		classes[i] = replies.WithLabelValues(strconv.Itoa(i+1) + "xx")
	}
	return func(status int) { classes[min(max(status/100, 1), len(classes))-1].Inc() }
}

// countCalls reads the audit trail's batches, so that a call does no work for it.
func (p *front) countCalls(next func([]audit.Record)) func([]audit.Record) {
	calls := p.counter("calls_total", "Audited MCP calls.", "tenant_id", "outcome")
	seconds := promauto.With(p.metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name: "bulkhead_call_seconds", Help: "The time from a call's arrival to its reply.", Buckets: prometheus.ExponentialBuckets(0.00025, 2, 20),
	}, []string{"outcome"})
	return func(records []audit.Record) {
		for i := range records {
			if r := &records[i]; r.Kind == audit.Call {
				calls.WithLabelValues(r.TenantID, r.Outcome).Inc()
				seconds.WithLabelValues(r.Outcome).Observe(float64(r.DurationUS) / 1e6)
			}
		}
		next(records)
	}
}

func (p *front) countBuilds() func(status string, took time.Duration) {
	seconds := promauto.With(p.metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name: "bulkhead_build_seconds", Help: "The time from a build's request to its result.", Buckets: prometheus.ExponentialBuckets(1, 2, 12),
	}, []string{"status"})
	return func(status string, took time.Duration) { seconds.WithLabelValues(status).Observe(took.Seconds()) }
}

func (p *front) countEgress() {
	connections := p.counter("egress_connections_total", "Sandboxes' connections: allowed, or why they were refused.", "tenant_id", "result")
	bytes := p.counter("egress_bytes_total", "What sandboxes sent and received.", "tenant_id", "direction")
	p.runtime.Events.OnEgress(func(e sandbox.EgressEvent) {
		connections.WithLabelValues(e.Tenant, cmp.Or(string(e.Refusal), "allowed")).Add(float64(e.Connections))
		bytes.WithLabelValues(e.Tenant, "sent").Add(float64(e.Sent))
		bytes.WithLabelValues(e.Tenant, "received").Add(float64(e.Received))
	})
}

func (p *front) watchExpiry(source certs.Source) {
	p.metrics.MustRegister(gauges(func(gauge gaugeFunc) {
		// certmagic looks at the connection, and at what its client supports.
		conn, other := net.Pipe()
		defer func() { _, _ = conn.Close(), other.Close() }()
		for _, name := range []string{p.domain, "*." + p.domain} {
			if c, err := source(&tls.ClientHelloInfo{ServerName: name, Conn: conn}); err == nil && c.Leaf != nil {
				gauge("certificate_expiry_timestamp_seconds", "When the certificate for a name expires.", c.Leaf.NotAfter.Unix(), "name", name)
			}
		}
	}))
}

// watchLoad adds what is read at each scrape.
func (p *front) watchLoad(db *postgres.DB, door *gateway.Gateway) {
	p.metrics.MustRegister(gauges(func(gauge gaugeFunc) {
		capacity := p.runtime.Capacity()
		gauge("info", "The release and the sandbox driver.", 1, "version", version, "driver", p.runtime.Info().Driver.Name)
		gauge("sandbox_memory_budget_bytes", "What sandboxes' memory limits may add up to.", int64(capacity.MemoryMB)<<20)
		gauge("disk_free_bytes", "What is free on the data folder's filesystem.", int64(capacity.FreeDiskMB)<<20)
		gauge("worker_up", "1 if the worker answered this scrape.", min(int64(capacity.CPUs), 1))
		gauge("disk_over_budget_bytes", "What the disk budget asked for, and could not be removed.", capacity.OverBudget)
		for part, bytes := range capacity.DiskBytes {
			gauge("disk_bytes", "What each part of the data folder takes.", bytes, "part", part)
		}
		gauge("database_connections", "The connections to PostgreSQL that are in use.", int64(db.Pool.Stat().AcquiredConns()))
		for id, mb := range capacity.HeldByTenant {
			gauge("sandbox_memory_bytes", "What a tenant's sandboxes' memory limits add up to.", int64(mb)<<20, "tenant_id", id)
		}
		for id, load := range door.Loads() {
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
		err := db.Gorm.WithContext(ctx).Raw(`SELECT id, slug,
			(SELECT count(*) FROM server_builds WHERE tenant_id = tenants.id AND status = 'building') AS building FROM tenants`).Scan(&rows).Error
		gauge("database_up", "1 if the database answered this scrape.", map[bool]int64{true: 1}[err == nil])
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
	}))
}
