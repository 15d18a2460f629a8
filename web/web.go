// Package web serves the main host: the dashboard, the REST API and the
// operator's probes. Every route is in routes.go.
//
// Its security contract:
//   - The REST API accepts only an admin key, or for sandboxes an agent key with
//     a scope. The dashboard accepts only a cookie.
//   - Each of a tenant's pages needs a role, which is admin unless roles.go says less.
//   - A dashboard request that changes anything must carry the dashboard's exact
//     Origin. SameSite is not enough, because tenants' hosts share its domain.
//   - No body is read before its sender is known, sign-in's small form and Stripe's
//     webhook aside, and each route states its limit. What it is parsed into is bounded too.
//   - Pages run no inline script or style and can't be framed. Nothing is cached
//     but the static files, and no query string is logged.
package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/gofiber/fiber/v2"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/catalog"
	"bulkhead/catalog/library"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/netguard"
	"bulkhead/policy"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/tenants"
)

// Config is what the main host needs.
type Config struct {
	Tenants    *tenants.Store
	Accounts   *tenants.Accounts
	Vault      *tenants.Vault
	Catalog    *catalog.Service
	Library    *library.Library
	Sandboxes  *sandboxes.Registry
	Machines   *ondemand.Service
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

// site is the handlers' receiver.
type site struct {
	Config
	fetcher            *http.Client
	teams              *tenants.Teams
	uploads, downloads *budget
	edits              editLocks
}

// New returns the handler of the main host. The caller must pass it no request
// for any other host.
func New(cfg Config) (http.Handler, error) {
	if cfg.Tenants == nil || cfg.Accounts == nil || cfg.Vault == nil || cfg.Catalog == nil || cfg.Library == nil || cfg.Sandboxes == nil || cfg.Machines == nil || cfg.Previews == nil ||
		cfg.Billing == nil || cfg.Guardrails == nil || cfg.Issuer == nil || cfg.Policy == nil || cfg.Approvals == nil || cfg.Audit == nil || cfg.Alerts == nil || cfg.Ready == nil || cfg.Domain == "" || cfg.Driver == "" {
		return nil, errors.New("web.Config lacks a required field")
	}
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	return bridge{newApp(cfg).Handler(), newMemory()}, nil
}

func newApp(cfg Config) *fiber.App {
	s := &site{Config: cfg, teams: tenants.NewTeams(cfg.Tenants, cfg.Accounts), uploads: newTransferSlots(), downloads: newTransferSlots()}
	if cfg.SSO != nil {
		s.teams.WatchGroups(cfg.SSO)
	}
	s.fetcher = &http.Client{
		Transport: cmp.Or(cfg.Dialer, &netguard.Dialer{}).Transport(), Timeout: fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	app := fiber.New(fiber.Config{
		// Without this, strings from a request alias buffers that are used again.
		Immutable:     true,
		CaseSensitive: true,
		ErrorHandler:  s.fail,
	})
	s.routes(app)
	return app
}
