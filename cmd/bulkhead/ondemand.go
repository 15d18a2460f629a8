package main

import (
	"context"
	"net"
	"net/http"

	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/internal/postgres"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers"
	"bulkhead/tenants"
)

// startOnDemand starts the sandbox API.
func (p *services) startOnDemand(ctx context.Context, db *postgres.DB, hosted *servers.Service) (err error) {
	if p.previews, err = preview.NewSigner(p.dataDir); err != nil {
		return err
	}
	packages := hosted.PackageAccess()
	p.onDemand, err = ondemand.New(ctx, ondemand.Config{
		DB: db.Gorm, Shard: p.shard, Runtime: p.runtime, Billing: p.billing, Packages: packages, Trust: packages.Trust() + p.egress.trust, Log: p.log, StopTimeout: p.sleepTimeout,
		Permit: p.guardrails.PermitSandboxAPI,
		OnDenied: func(tenantID, sandboxID, destination, reason string) {
			p.recordDenial(tenantID, "", sandboxID, destination, reason)
		},
	})
	if err == nil {
		p.stop.Do(func() {
			if p.replaced {
				p.onDemand.Leave()
			} else {
				p.onDemand.Close()
			}
		})
	}
	return err
}

// openSnapshot is for the servers, which are made before the sandbox API and started after.
func (p *services) openSnapshot(ctx context.Context, tenantID, id string, whom nodes.For) (*nodes.Sandbox, error) {
	return p.onDemand.Open(ctx, tenantID, id, whom)
}

// withPreviews serves the preview hosts of both kinds of sandbox, and leaves the rest to next.
func (p *services) withPreviews(next http.Handler, door *gateway.Gateway) http.Handler {
	return preview.New(preview.Config{
		Domain: p.domain, HTTPS: p.https, Signer: p.previews, Authenticate: p.issuer.Authenticate, OpenLink: p.issuer.OpenLink, Next: next, Log: p.log,
		Dial: func(ctx context.Context, tenantID string, grant *tenants.Grant, to preview.Target) (net.Conn, error) {
			if p.onDemand.Has(tenantID, to.Sandbox) {
				return p.onDemand.Dial(ctx, tenantID, to.Sandbox, to.Port)
			}
			return door.DialPublished(ctx, tenantID, grant, to.Sandbox, to.Port)
		},
	})
}
