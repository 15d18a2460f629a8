package main

import (
	"context"
	"net"
	"net/http"

	"bulkhead/billing"
	"bulkhead/gateway"
	"bulkhead/gateway/preview"
	"bulkhead/internal/jobs"
	"bulkhead/internal/postgres"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/servers"
	"bulkhead/servers/binding"
	"bulkhead/servers/install"
	"bulkhead/tenants"
)

// startOnDemand starts the sandbox API.
func (p *services) startOnDemand(ctx context.Context, db *postgres.DB, runner *jobs.Runner, hosted *servers.Service) (err error) {
	if p.previews, err = preview.NewSigner(p.dataDir); err != nil {
		return err
	}
	packages, secrets := hosted.Installer().Access(), &binding.Secrets{Vault: p.vault}
	p.onDemand, err = ondemand.New(ctx, ondemand.Config{
		DB: db.Gorm, Shard: p.shard, Runtime: p.runtime, Billing: p.billing, Packages: packages, Secrets: secrets, Trust: packages.Trust() + p.egress.trust, Log: p.log, StopTimeout: p.sleepTimeout,
		Permit: p.guardrails.PermitSandboxAPI,
		OnDenied: func(tenantID, sandboxID, destination, reason string) {
			p.recordDenial(tenantID, "", sandboxID, destination, reason)
		},
	})
	if err != nil {
		return err
	}
	p.stop.Do(func() {
		if p.replaced {
			p.onDemand.Leave()
		} else {
			p.onDemand.Close()
		}
	})
	p.vault.OnChange(p.onDemand.SecretChanged)
	p.templates, err = templates.New(ctx, templates.Config{
		DB: db.Gorm, Jobs: runner, Runtime: p.runtime, Installer: hosted.Installer(), Secrets: secrets, Sandboxes: p.onDemand, Shard: p.shard,
		BuildTimeout: p.buildTimeout, Permit: p.guardrails.PermitSandboxAPI, Log: p.log,
		PermitSize: func(tenantID string, fromWarm, toWarm, memoryMB int) error {
			warm := hosted.Live.Fleet(tenantID).WarmPool
			return p.billing.Grow(tenantID, billing.Fleet{WarmPool: warm + fromWarm}, billing.Fleet{WarmPool: warm + toWarm, MemoryMB: memoryMB})
		},
	})
	return err
}

// openSnapshot is for the servers, which are made before the sandbox API and started after.
func (p *services) openSnapshot(ctx context.Context, tenantID, id string, whom nodes.For) (install.Snapshot, error) {
	snapshot, box, err := p.onDemand.Open(ctx, tenantID, id, whom)
	return install.Snapshot{Box: box, OfTemplate: snapshot.Template != ondemand.BaseTemplate, Env: snapshot.Setup.TemplateEnv}, err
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
