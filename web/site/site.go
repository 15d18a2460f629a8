// Package site lists the services behind the main host. Only the code that sets up routes
// sees all of them: a handler's type holds those that it uses.
package site

import (
	"context"
	"log/slog"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/catalog"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/netguard"
	"bulkhead/policy"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers"
	"bulkhead/tenants"
)

// Config is what the main host needs.
type Config struct {
	Tenants  *tenants.Store
	Accounts *tenants.Accounts
	// Teams is filled in by web.New.
	Teams      *tenants.Teams
	Vault      *tenants.Vault
	Servers    *servers.Service
	Catalog    *catalog.Catalog
	Sandboxes  *sandboxes.Registry
	OnDemand   *ondemand.Service
	Previews   *preview.Signer
	Audit      *audit.Trail
	Alerts     *alert.Service
	Issuer     *tenants.Issuer
	Policy     *policy.Service
	Approvals  *approval.Service
	Guardrails *guardrail.Keeper
	Billing    *billing.Service
	// Payments is nil without Stripe.
	Payments *payments.Service

	// Domain is the parent of servers' host names. The host and port in the
	// URLs that people are shown come from their own request, so they stay
	// right behind a tunnel or a published container port.
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS bool
	// Driver names the sandbox driver, and DriverReason is a sentence on why
	// it was chosen.
	Driver, DriverReason string
	// Ready reports why Bulkhead can't serve. Only a fault's message is shown.
	Ready func(context.Context) error
	// Dialer reaches OAuth clients' metadata documents. Nil is one that allows no private address.
	Dialer *netguard.Dialer
	// OpenSignUp lets anyone make an account, and any account make tenants.
	OpenSignUp bool
	// SSO is nil without an identity provider.
	SSO *tenants.SSO
	// Log may be nil.
	Log *slog.Logger
}
