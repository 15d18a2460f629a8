// Package dashboard is a tenant's pages. Each needs a member of the tenant, with the role that
// package roles names.
//
// A page is rendered whole, by one handler. To stay up to date it is fetched again by static/live.js, which
// changes only what differs.
package dashboard

import (
	"net/http"

	"bulkhead/tenants"
	"bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/invoices"
	"bulkhead/web/roles"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Routes adds every route of the package. Order matters: a guard applies to the routes below it.
func Routes(app visit.Router, cfg site.Config) {
	var (
		people         = auth.NewPeople(cfg)
		secret         = secretPages{cfg.Sandboxes, cfg.Vault, api.NewSecrets(cfg)}
		home           = homePages{cfg.Accounts, cfg.Billing, cfg.Servers.Reader, cfg.SSO, cfg.Tenants, cfg.Toolsets, people, secret}
		search         = searchPages{cfg.Catalog, cfg.OnDemand, cfg.Policy, cfg.Servers.Routes, cfg.Teams, cfg.Tenants, cfg.Toolsets, cfg.Vault}
		alert          = alertPages{cfg.Alerts, api.NewAlerts(cfg)}
		approval       = approvalPages{cfg.Approvals, cfg.Policy, cfg.Teams}
		overview       = overviewPages{cfg.Alerts, cfg.Audit, cfg.Servers.Reader, cfg.Sandboxes}
		serversAPI     = api.NewServers(cfg)
		server         = serverPages{cfg.Servers.Builds, cfg.Servers.Editor, cfg.Servers.Reader, cfg.Sandboxes, cfg.Servers.Traffic, serversAPI}
		dataFoldersAPI = api.NewDataFolders(cfg)
		settings       = settingsPages{cfg.Servers.Editor, cfg.Servers.HostFolders, cfg.Servers.Live, cfg.Servers.Reader, cfg.Sandboxes, cfg.Teams, cfg.Tenants, cfg.Vault, dataFoldersAPI, serversAPI}
		catalog        = catalogPages{cfg.Catalog, cfg.Vault, api.NewCatalog(cfg), api.NewPublished(cfg), cfg.Servers.Routes}
		review         = reviewPages{cfg.Servers.Reader, cfg.Servers.Reviews, cfg.Sandboxes, api.NewVersions(cfg)}
		network        = networkPages{cfg.Servers.Editor, cfg.Servers.Reader, cfg.Servers.Traffic}
		auditAPI       = api.NewAudit(cfg)
		audit          = auditPages{cfg.Audit, cfg.Calls, cfg.Servers.Reader, cfg.Servers.Routes, auditAPI}
		previewsAPI    = api.NewPreviews(cfg)
		sandbox        = sandboxPages{cfg.OnDemand, cfg.Sandboxes, cfg.Tenants, previewsAPI}
		sandboxesAPI   = api.NewSandboxes(cfg)
		machine        = machinePages{cfg.OnDemand, cfg.Templates}
		filesAPI       = api.NewFiles(cfg)
		terminal       = terminals{cfg.OnDemand, people, api.NewCommands(cfg)}
		playground     = playgroundPages{cfg.Issuer, cfg.Servers.Reader, cfg.Servers.Routes, cfg.Sandboxes, cfg.Vault, auditAPI}
		policy         = policyPages{cfg.Guardrails, cfg.Policy, cfg.Servers.Routes, api.NewPolicy(cfg)}
		toolset        = toolsetPages{cfg.Toolsets, api.NewToolsets(cfg)}
		usage          = usagePages{cfg.Billing, cfg.Payments, api.NewBilling(cfg)}
		invoice        = invoices.NewFinder(cfg)
		team           = teamPages{cfg.SSO, cfg.Teams, cfg.Tenants}
		deletion       = NewDeletion(cfg)
		key            = keyPages{cfg.Audit, cfg.Policy, cfg.Servers.Routes, cfg.Tenants, cfg.Toolsets, cfg.Vault, api.NewKeys(cfg), policy}
	)
	app.Get("/api", home.referencePage)
	app.Get("/", people.Require, home.start)
	app.Get("/new-tenant", people.Require, newTenantPage)
	app.Post("/new-tenant", people.Require, visit.Form(home.createTenant))

	// Each of these needs an admin, unless package roles says otherwise.
	tenant := tenantRoutes{app.Group("/t/:tenant", people.Require, people.RequireMember, alert.countAlerts, approval.countApprovals)}
	tenant.Get("/", home.start)
	tenant.Get("/home", home.homePage)
	tenant.Get("/search", search.searchPage)
	tenant.Get("/search/suggestions", search.suggestions)
	tenant.Get("/overview", overview.overviewPage)
	tenant.Get("/servers", server.serversPage)
	tenant.Get("/new-server", settings.newServerPage)
	tenant.Post("/new-server", settings.createServer)
	tenant.Get("/add-server", addServerPage)
	tenant.Post("/add-server", catalog.addServers)
	tenant.Get("/catalog", catalog.catalogPage)
	tenant.Post("/server-requests", visit.Form(catalog.askForServer))
	tenant.Get("/catalog/:entry", catalog.entryPage)
	tenant.Post("/catalog/:entry", catalog.installEntry)
	tenant.Get("/servers/:server", server.serverPage)
	tenant.Get("/servers/:server/playground", playground.playgroundPage)
	tenant.Post("/servers/:server/playground", playground.playgroundToken)
	tenant.Get("/servers/:server/calls", audit.callsPage)
	tenant.Get("/servers/:server/build", server.buildPage)
	tenant.Get("/servers/:server/build/log", server.moreBuildLog)
	tenant.Post("/servers/:server/rebuild", server.rebuildServer)
	tenant.Post("/servers/:server/wipe", settings.wipeData)
	tenant.Get("/servers/:server/data", dataFoldersAPI.Download)
	tenant.Post("/servers/:server/data", settings.uploadData)
	tenant.Post("/servers/:server/data/move", settings.moveData)
	tenant.Get("/servers/:server/review", review.reviewPage)
	tenant.Post("/servers/:server/accept", review.acceptChanges)
	tenant.Post("/servers/:server/dismiss", review.dismissChanges)
	tenant.Get("/servers/:server/versions", serversAPI.LoadsFiles(review.versionsPage))
	tenant.Post("/servers/:server/versions/:version/rollback", serversAPI.LoadsFiles(review.rollback))
	tenant.Get("/servers/:server/sandboxes", server.sandboxesPage)
	tenant.Post("/servers/:server/sandboxes/:id/stop", server.stopSandbox)
	tenant.Get("/servers/:server/network", network.networkPage)
	tenant.Post("/servers/:server/network", serversAPI.LoadsFiles(network.saveRules))
	tenant.Post("/servers/:server/allow", serversAPI.LoadsFiles(network.allowHost))
	tenant.Get("/servers/:server/settings", serversAPI.LoadsFiles(settings.settingsPage))
	tenant.Post("/servers/:server/settings", serversAPI.LoadsFiles(settings.saveSettings))
	tenant.Post("/servers/:server/delete", server.deleteServer)
	tenant.Get("/audit", audit.auditPage)
	tenant.Get("/audit/records/:seq", audit.auditRecordPage)
	tenant.Get("/audit/export", auditAPI.Export)
	tenant.Post("/audit/retention", visit.Form(audit.saveRetention))
	tenant.Get("/alerts", alert.alertsPage)
	tenant.Post("/alerts/read", alert.readAlerts)
	tenant.Post("/webhook", visit.Form(alert.saveWebhook))
	tenant.Post("/webhook/test", alert.testWebhook)
	tenant.Post("/webhook/delete", alert.deleteWebhook)
	tenant.Get("/sandboxes", sandbox.sandboxesPage)
	tenant.Get("/new-sandbox", machine.newSandboxPage)
	tenant.Post("/new-sandbox", visit.Form(machine.createSandbox))
	tenant.Get("/sandboxes/:id", machine.machinePage)
	tenant.Get("/sandboxes/:id/terminal", terminal.open)
	tenant.Get("/sandboxes/:id/file", filesAPI.ReadFile)
	tenant.Post("/sandboxes/:id/file", onPage(filesAPI.WriteFile))
	tenant.Post("/sandboxes/:id/file/delete", onPage(filesAPI.DeleteFile))
	tenant.Post("/sandboxes/:id/allow", onPage(visit.Form(machine.allowHost)))
	tenant.Post("/sandboxes/:id/pause", onPage(sandboxesAPI.PauseSandbox))
	tenant.Post("/sandboxes/:id/resume", onPage(sandboxesAPI.ResumeSandbox))
	tenant.Post("/sandboxes/:id/extend", onPage(sandbox.addAnHour))
	tenant.Post("/sandboxes/:id/kill", onPage(sandboxesAPI.KillSandbox))
	tenant.Post("/sandboxes/:id/preview/:port", sandbox.openPreview)
	tenant.Post("/sandboxes/:id/previews/:link/revoke", onPage(previewsAPI.RevokePreviews))
	tenant.Post("/snapshots/:id/delete", onPage(sandboxesAPI.DeleteSnapshot))
	tenant.Get("/pools", settings.poolsPage)
	tenant.Post("/pools/:server", serversAPI.LoadsFiles(settings.resizePool))
	tenant.Get("/toolsets", toolset.toolsetsPage)
	tenant.Get("/new-toolset", toolset.newToolsetPage)
	tenant.Post("/new-toolset", toolset.saveToolset)
	tenant.Post("/toolset-draft", toolset.draftToolset)
	tenant.Get("/toolsets/:name", toolset.withToolset(toolset.toolsetPage))
	tenant.Get("/toolsets/:name/edit", toolset.withToolset(toolset.editToolsetPage))
	tenant.Post("/toolsets/:name/edit", toolset.saveToolset)
	tenant.Get("/toolsets/:name/tool", toolset.withToolset(toolset.overridePage))
	tenant.Post("/toolsets/:name/tool", toolset.saveOverride)
	tenant.Post("/toolsets/:name/delete", toolset.deleteToolset)
	tenant.Get("/secrets", secret.secretsPage)
	tenant.Get("/connections", secret.connectionsPage)
	tenant.Get("/secret", secret.secretPage)
	tenant.Post("/secret", secret.saveSecret)
	tenant.Post("/secrets/:name/delete", secret.deleteSecret)
	tenant.Get("/policy", policy.policyPage(ruleList))
	tenant.Post("/policy", policy.savePolicy(ruleList))
	tenant.Post("/policy/draft", policy.draftPolicy(ruleList))
	tenant.Get("/policy/data", policy.policyPage(dataRuleList))
	tenant.Post("/policy/data", policy.savePolicy(dataRuleList))
	tenant.Post("/policy/data/draft", policy.draftPolicy(dataRuleList))
	tenant.Get("/policy/limits", policy.policyPage(rateLimitList))
	tenant.Post("/policy/limits", policy.savePolicy(rateLimitList))
	tenant.Post("/policy/limits/draft", policy.draftPolicy(rateLimitList))
	tenant.Get("/policy/read-only", policy.readOnlyPage)
	tenant.Post("/policy/read-only", policy.saveReadOnly)
	tenant.Get("/policy/guardrails", policy.tenantGuardrailsPage)
	tenant.Get("/policy/versions", policy.policyVersionsPage)
	tenant.Post("/policy/versions/:version/restore", policy.restorePolicy)
	tenant.Get("/approvals", approval.approvalsPage)
	tenant.Get("/approvals/:approval", approval.approvalPage)
	tenant.Post("/approvals/:approval/approve", approval.approveCall)
	tenant.Post("/approvals/:approval/reject", approval.rejectCall)
	tenant.Get("/usage", usage.usagePage)
	tenant.Post("/budget", visit.Form(usage.saveBudget))
	tenant.Post("/budgets", visit.Form(usage.saveCallerBudget))
	tenant.Post("/budgets/delete", visit.Form(usage.deleteCallerBudget))
	tenant.Get("/invoices/:number", invoices.Route(invoice.OfTenant, invoices.Page))
	tenant.Get("/invoices/:number/csv", invoices.Route(invoice.OfTenant, invoices.CSV))
	tenant.Post("/checkout/:plan", usage.checkout)
	tenant.Post("/subscription/:plan", usage.switchPlan)
	tenant.Post("/portal", usage.portal)
	tenant.Get("/team", team.teamPage)
	tenant.Post("/team/invite", visit.Form(team.invite))
	tenant.Post("/team/invitations/:id/withdraw", team.withdrawInvitation)
	tenant.Post("/team/members/:id/role", visit.Form(team.changeRole))
	tenant.Get("/team/members/:id/remove", team.removalPage)
	tenant.Post("/team/members/:id/remove", team.removeMember)
	tenant.Post("/team/members/:id/readmit", team.readmitMember)
	tenant.Post("/team/leave", team.leaveTeam)
	tenant.Post("/team/groups", visit.Form(team.mapGroup))
	tenant.Get("/delete", deletion.Page)
	tenant.Post("/delete", visit.Form(deletion.Delete))
	tenant.Get("/keys", key.keysPage)
	tenant.Get("/browser-access", key.originsPage)
	tenant.Post("/browser-access", visit.Form(key.saveOrigins))
	tenant.Get("/new-key", key.newKeyPage)
	tenant.Post("/new-key", key.createKey)
	tenant.Get("/keys/:id", key.withKey(key.keyPage))
	tenant.Get("/keys/:id/first-call", key.withKey(key.firstCall))
	tenant.Get("/keys/:id/edit", key.withKey(key.editKeyPage))
	tenant.Post("/keys/:id/edit", key.withKey(key.editKey))
	tenant.Get("/keys/:id/rotate", key.withKey(rotateKeyPage))
	tenant.Post("/keys/:id/rotate", key.withKey(key.rotateKey))
	tenant.Post("/keys/:id/tokens/:token_id/revoke", key.withKey(key.revokeToken))
	tenant.Post("/keys/:id/revoke", key.withKey(key.revokeKey))
}

// tenantRoutes is the only way to add a route under a tenant, and puts its role's guard on it.
type tenantRoutes struct{ group visit.Router }

func (r tenantRoutes) Get(path string, handler visit.Handler) {
	r.group.Get(path, requireRole(roles.Least(http.MethodGet, path)), handler)
}

func (r tenantRoutes) Post(path string, handler visit.Handler) {
	r.group.Post(path, requireRole(roles.Least(http.MethodPost, path)), handler)
}

func requireRole(least tenants.MemberRole) visit.Handler {
	return func(v *visit.Visit) error {
		if err := v.Frame.Role.Require(least); err != nil {
			return err
		}
		return v.Next()
	}
}
