package main

import (
	"cmp"
	"crypto/tls"
	"net"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"bulkhead/audit"
	"bulkhead/internal/certs"
	"bulkhead/runtime/sandbox"
)

// No label holds a value that a caller or a guest chose, and a counter has no server,
// since it would outlive it.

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

// measures count what all of the front's shards do.
type measures struct {
	// calls reads the audit trail's batches, so that a call does no work for it.
	calls  func([]audit.Record)
	build  func(status string, took time.Duration)
	step   func(driver, step string, took time.Duration)
	egress func(sandbox.EgressEvent)
}

func (p *front) histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	return promauto.With(p.metrics).NewHistogramVec(prometheus.HistogramOpts{Name: "bulkhead_" + name, Help: help, Buckets: buckets}, labels)
}

func (p *front) measure() {
	calls := p.counter("calls_total", "Audited MCP calls.", "tenant_id", "outcome")
	callTimes := p.histogram("call_seconds", "The time from a call's arrival to its reply.", prometheus.ExponentialBuckets(0.00025, 2, 20), "outcome")
	p.measures.calls = func(records []audit.Record) {
		for i := range records {
			if r := &records[i]; r.Kind == audit.Call {
				calls.WithLabelValues(r.TenantID, r.Outcome).Inc()
				callTimes.WithLabelValues(r.Outcome).Observe(float64(r.DurationUS) / 1e6)
			}
		}
	}
	builds := p.histogram("build_seconds", "The time from a build's request to its result.", prometheus.ExponentialBuckets(1, 2, 12), "status")
	p.measures.build = func(status string, took time.Duration) { builds.WithLabelValues(status).Observe(took.Seconds()) }
	steps := p.histogram("sandbox_step_seconds", "The time of each step of preparing, booting, snapshotting and restoring a sandbox.", prometheus.ExponentialBuckets(0.0005, 2, 18), "driver", "step")
	p.measures.step = func(driver, step string, took time.Duration) {
		steps.WithLabelValues(driver, step).Observe(took.Seconds())
	}
	connections := p.counter("egress_connections_total", "Sandboxes' connections: allowed, or why they were refused.", "tenant_id", "result")
	bytes := p.counter("egress_bytes_total", "What sandboxes sent and received.", "tenant_id", "direction")
	p.measures.egress = func(e sandbox.EgressEvent) {
		connections.WithLabelValues(e.Tenant, cmp.Or(string(e.Refusal), "allowed")).Add(float64(e.Connections))
		bytes.WithLabelValues(e.Tenant, "sent").Add(float64(e.Sent))
		bytes.WithLabelValues(e.Tenant, "received").Add(float64(e.Received))
	}
	p.metrics.MustRegister(gauges(p.readLoad))
}
