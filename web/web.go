// Package web serves the main host: the REST API (api), sign-in and OAuth (auth), the operator's
// pages (operator), a tenant's pages (dashboard), SCIM (scim) and the probes. Each of those five lists its
// routes in routes.go.
//
// Its security contract:
//   - The REST API accepts only an admin key, or for sandboxes an agent key with
//     a scope. An operator key is an admin of the tenant that it names, and alone opens
//     the operator's API. The dashboard accepts only a cookie.
//   - Each of a tenant's pages needs a role, which is admin unless package roles says less.
//   - A dashboard request that changes anything must carry the dashboard's exact
//     Origin. SameSite is not enough, because tenants' hosts share its domain.
//   - No body is read before its sender is known, sign-in's small form and Stripe's
//     webhook aside, and each route states its limit. What it is parsed into is bounded too.
//   - Pages run no inline script, have no inline style but a terminal's, and can't be framed. Nothing is cached
//     but the static files, and no query string is logged.
package web

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"

	"github.com/gofiber/fiber/v2"

	"bulkhead/tenants"
	"bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/dashboard"
	"bulkhead/web/operator"
	"bulkhead/web/scim"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// New returns the handler of the main host. The caller must pass it no request
// for any other host.
func New(cfg site.Config) (http.Handler, error) {
	if cfg.Tenants == nil || cfg.Accounts == nil || cfg.Vault == nil || cfg.Servers == nil || cfg.Catalog == nil || cfg.Sandboxes == nil || cfg.OnDemand == nil || cfg.Templates == nil || cfg.Previews == nil ||
		cfg.Billing == nil || cfg.Guardrails == nil || cfg.Issuer == nil || cfg.Policy == nil || cfg.Approvals == nil || cfg.Audit == nil || cfg.Alerts == nil || cfg.EndUser == nil || cfg.Ready == nil || cfg.Domain == "" || cfg.Driver == nil {
		return nil, errors.New("site.Config lacks a required field")
	}
	if cfg.Teams = tenants.NewTeams(cfg.Tenants, cfg.Accounts); cfg.SSO != nil {
		cfg.Teams.WatchGroups(cfg.SSO)
	}
	return visit.Serve(newApp(cfg), visit.Settings{Domain: cfg.Domain, HTTPS: cfg.HTTPS, Shard: cfg.Shard, Log: cmp.Or(cfg.Log, slog.Default())}), nil
}

func newApp(cfg site.Config) *fiber.App {
	app, root := visit.NewApp()
	root.Group("/", securityHeaders, recoverPanics, visit.RecordChanges(cfg.Audit))
	probe := probes{cfg.Driver, cfg.Ready}
	root.Get("/healthz", probe.health)
	root.Get("/readyz", probe.readiness)
	root.Get("/static/*", serveAsset)
	scim.Routes(root, cfg)
	operator.APIRoutes(root, cfg)
	api.Routes(root, cfg)
	// Guards name their prefixes, so that an unknown path is a 404 and not a
	// redirect to the sign-in page. MCP clients probe for several.
	for _, prefix := range []string{"/setup", "/sign-in", "/sign-out", "/sign-up", "/join", "/reset-password", "/operator", "/oauth/authorize", "/account", "/new-tenant", "/t/"} {
		root.Group(prefix, auth.RequireOrigin)
	}
	auth.Routes(root, cfg)
	operator.Routes(root, cfg)
	dashboard.Routes(root, cfg)
	return app
}
