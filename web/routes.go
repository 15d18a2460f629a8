package web

import "github.com/gofiber/fiber/v2"

const apiPrefix = "/api/v1"

// routes lists every route. Order matters: a guard applies to the routes below
// it, and not to those above.
func (s *site) routes(app *fiber.App) {
	app.Use(securityHeaders, recoverPanics)
	app.Get("/healthz", s.health)
	app.Get("/readyz", s.readiness)
	app.Get(apiPrefix+"/openapi.json", serveOpenAPI)
	app.Get("/static/*", serveAsset)

	api := app.Group(apiPrefix, s.requireAdminKey)
	api.Get("/tenant", s.apiTenant)
	api.Get("/servers", s.apiListServers)
	api.Post("/servers", s.apiCreateServer)
	api.Get("/servers/:server", s.apiGetServer)
	api.Patch("/servers/:server", s.apiPatchServer)
	api.Delete("/servers/:server", s.apiDeleteServer)
	api.Post("/servers/:server/rebuild", s.apiRebuildServer)
	api.Delete("/servers/:server/data", s.apiWipeData)
	api.Get("/servers/:server/logs", s.apiServerLogs)
	api.Get("/servers/:server/dependencies", s.apiDependencies)
	api.Get("/servers/:server/sandboxes", s.apiListSandboxes)
	api.Delete("/servers/:server/sandboxes/:id", s.apiStopSandbox)
	api.Get("/servers/:server/egress-events", s.apiEgressEvents)
	api.Get("/secrets", s.apiListSecrets)
	api.Get("/secrets/:name", s.apiGetSecret)
	api.Put("/secrets/:name", s.apiPutSecret)
	api.Delete("/secrets/:name", s.apiDeleteSecret)
	api.Get("/pools", s.apiListPools)
	api.Get("/keys", s.apiListKeys)
	api.Post("/keys", s.apiCreateKey)
	api.Get("/keys/:id", s.apiGetKey)
	api.Delete("/keys/:id", s.apiRevokeKey)

	// Guards name their prefixes, so that an unknown path is a 404 and not a
	// redirect to the sign-in page. MCP clients probe for several.
	app.Use([]string{"/setup", "/sign-in", "/sign-out", "/account", "/new-tenant", "/t/"}, s.requireOrigin)
	app.Get("/setup", s.setupPage)
	app.Post("/setup", s.setup)
	app.Get("/sign-in", s.signInPage)
	app.Post("/sign-in", s.signIn)

	app.Get("/", s.requirePerson, s.home)
	app.Post("/sign-out", s.requirePerson, s.signOut)
	app.Get("/new-tenant", s.requirePerson, s.newTenantPage)
	app.Post("/new-tenant", s.requirePerson, s.createTenant)

	account := app.Group("/account", s.requirePerson)
	account.Get("/", s.signInsPage)
	account.Post("/sign-ins/:id/end", s.endSignIn)
	account.Post("/sign-out-everywhere", s.signOutEverywhere)

	tenant := app.Group("/t/:tenant", s.requirePerson, s.requireMember)
	tenant.Get("/", s.home)
	tenant.Get("/servers", s.serversPage)
	tenant.Get("/new-server", s.newServerPage)
	tenant.Post("/new-server", s.createServer)
	tenant.Get("/servers/:server", s.serverPage)
	tenant.Get("/servers/:server/build", s.buildPage)
	tenant.Get("/servers/:server/build/log", s.moreBuildLog)
	tenant.Post("/servers/:server/rebuild", s.rebuildServer)
	tenant.Post("/servers/:server/wipe", s.wipeData)
	tenant.Get("/servers/:server/sandboxes", s.sandboxesPage)
	tenant.Post("/servers/:server/sandboxes/:id/stop", s.stopSandbox)
	tenant.Get("/servers/:server/network", s.networkPage)
	tenant.Post("/servers/:server/network", s.saveRules)
	tenant.Get("/servers/:server/blocked", s.blockedHosts)
	tenant.Post("/servers/:server/allow", s.allowHost)
	tenant.Get("/servers/:server/settings", s.settingsPage)
	tenant.Post("/servers/:server/settings", s.saveSettings)
	tenant.Post("/servers/:server/delete", s.deleteServer)
	tenant.Get("/pools", s.poolsPage)
	tenant.Post("/pools/:server", s.resizePool)
	tenant.Get("/secrets", s.secretsPage)
	tenant.Get("/secret", s.secretPage)
	tenant.Post("/secret", s.saveSecret)
	tenant.Post("/secrets/:name/delete", s.deleteSecret)
	tenant.Get("/keys", s.keysPage)
	tenant.Get("/new-key", s.newKeyPage)
	tenant.Post("/new-key", s.createKey)
	tenant.Post("/keys/:id/revoke", s.revokeKey)
}
