// Package site lists the services behind the main host. Only the code that sets up routes
// sees all of them: a handler's type holds those that it uses.
package site

import (
	"context"
	"log/slog"
	"slices"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/calls"
	"bulkhead/catalog"
	"bulkhead/cluster"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/netguard"
	"bulkhead/internal/shard"
	"bulkhead/policy"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

// Config is what the main host needs.
type Config struct {
	Tenants  *tenants.Store
	Accounts *tenants.Accounts
	// Teams is filled in by web.New.
	Teams      *tenants.Teams
	Vault      *secrets.Vault
	Servers    *servers.Service
	Catalog    *catalog.Catalog
	Sandboxes  *sandboxes.Registry
	OnDemand   *ondemand.Service
	Templates  *templates.Service
	Previews   *preview.Signer
	Audit      *audit.Trail
	Calls      *calls.Recorder
	Alerts     *alert.Service
	Issuer     *tenants.Issuer
	Policy     *policy.Service
	Toolsets   *toolsets.Service
	Approvals  *approval.Service
	Guardrails *guardrail.Keeper
	Billing    *billing.Service
	// EndUser ends a user's sessions and sandboxes, and returns once they are gone.
	EndUser func(ctx context.Context, tenantID string, user tenants.User) error
	// Payments is nil without Stripe.
	Payments *payments.Service

	// Domain is the parent of servers' host names. The host and port in the
	// URLs that people are shown come from their own request, so they stay
	// right behind a tunnel or a published container port.
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS bool
	// Driver names the one that a sandbox gets now, and gives a sentence on why. A guardrail can change it.
	Driver func() (name, reason string)
	// Ready reports why Bulkhead can't serve. Only a fault's message is shown.
	Ready func(context.Context) error
	// Dialer reaches OAuth clients' metadata documents. Nil is one that allows no private address.
	Dialer *netguard.Dialer
	// NoClientDocuments is for a host that can reach none. Clients then register themselves.
	NoClientDocuments bool
	// OpenSignUp lets anyone make an account, and any account make tenants.
	OpenSignUp bool
	// SSO is nil without an identity provider.
	SSO *tenants.SSO
	// Shard has the tenants that are served here. It and Cluster are zero on one host.
	Shard   shard.Shard
	Cluster *Cluster
	// Log may be nil.
	Log *slog.Logger
}

// Cluster is what the operator's pages need of one.
type Cluster struct {
	Workers *nodes.Node
	Fronts  func(context.Context) ([]cluster.Member, error)
	// Count asks each tenant's own front for Config.Count. It leaves out those that don't answer.
	Count func(ctx context.Context, tenantIDs []string) map[string]Counts
}

// Counts is what a tenant has in its front's memory.
type Counts struct{ Servers, Running, Asleep int }

// Count passes over the tenants of other shards.
func (c Config) Count(tenantIDs []string) map[string]Counts {
	all := map[string]Counts{}
	for _, id := range tenantIDs {
		if !c.Shard.Has(id) {
			continue
		}
		records, machines := c.Sandboxes.Unshelved(id, ""), c.OnDemand.List(ondemand.Caller{TenantID: id})
		total := len(records) + c.Sandboxes.CountShelved(id) + len(machines)
		running := len(slices.DeleteFunc(records, func(r sandboxes.Record) bool { return r.State != sandboxes.Running })) +
			len(slices.DeleteFunc(machines, func(m ondemand.Sandbox) bool { return m.State != ondemand.Running }))
		all[id] = Counts{len(c.Servers.Routes.Routes(id)), running, total - running}
	}
	return all
}
