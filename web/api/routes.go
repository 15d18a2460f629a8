// Package api is the REST API, which openapi.json describes exactly. It accepts no cookie. Where a
// page does what a route does, the dashboard calls the exported method here, so the two can't differ.
package api

import (
	_ "embed"

	"bulkhead/tenants"
	"bulkhead/web/auth"
	"bulkhead/web/invoices"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Routes adds every route of the package. Order matters: a guard applies to the routes below it.
func Routes(app visit.Router, cfg site.Config) {
	var (
		guard       = auth.NewKeys(cfg)
		keys        = Keys{cfg.Issuer, cfg.Policy, cfg.Tenants, guard}
		bills       = Billing{cfg.Billing, cfg.Servers.Live, cfg.Payments}
		onDemand    = Sandboxes{cfg.OnDemand, cfg.Servers.Reader}
		commands    = NewCommands(cfg)
		processes   = Processes{cfg.OnDemand, commands}
		templates   = Templates{cfg.Templates}
		files       = NewFiles(cfg)
		links       = Previews{cfg.OnDemand, cfg.Previews, cfg.Servers.Routes, cfg.Sandboxes, cfg.Tenants}
		tenant      = Tenant{cfg.Driver, cfg.Guardrails, cfg.Teams, cfg.Tenants}
		hosted      = Servers{cfg.Servers.Builds, cfg.Catalog, cfg.Servers.Editor, cfg.Servers.Live, cfg.Servers.Reader, cfg.Sandboxes, cfg.Servers.Traffic}
		dataFolders = NewDataFolders(cfg)
		versions    = Versions{cfg.Servers.Editor, cfg.Servers.Reader, cfg.Servers.Reviews, hosted}
		entries     = NewCatalog(cfg)
		offers      = NewPublished(cfg)
		secrets     = Secrets{cfg.Servers.Live, cfg.Sandboxes, cfg.Vault}
		subjects    = Subjects{cfg.Calls, cfg.Servers.DataFolders, cfg.EndUser, cfg.Issuer, cfg.Sandboxes, cfg.Vault}
		sets        = NewToolsets(cfg)
		trail       = NewAudit(cfg)
		alerts      = Alerts{cfg.Alerts}
		rules       = Policy{cfg.Policy, cfg.Servers.Routes}
		approvals   = Approvals{cfg.Approvals}
		invoice     = invoices.NewFinder(cfg)
	)
	app.Get(visit.APIPrefix+"/openapi.json", serveOpenAPI)
	app.Post(visit.APIPrefix+"/tokens", keys.requireAnyKey, keys.createToken)
	app.Get(visit.APIPrefix+"/tokens", keys.requireAnyKey, inPages(keys.listTokens))
	app.Delete(visit.APIPrefix+"/tokens/:id", keys.requireAnyKey, keys.deleteToken)
	app.Get(visit.APIPrefix+"/caller", keys.describeCaller)
	app.Post(visit.APIPrefix+"/computers", keys.requireAnyKey, Computers{cfg.Servers.Inventory}.postReport)
	app.Get(visit.APIPrefix+"/signing-key", keys.requireAnyKey, secrets.getSigningKey)
	app.Post("/stripe/webhook", bills.requireStripe, bills.stripeWebhook)

	// An agent key gets in here with the scope that a route names.
	create, exec, either := guard.RequireScope(tenants.SandboxCreate), guard.RequireScope(tenants.SandboxExec), guard.RequireScope(tenants.SandboxCreate, tenants.SandboxExec)
	app.Get(visit.APIPrefix+"/sandboxes", either, onDemand.listSandboxes)
	app.Post(visit.APIPrefix+"/sandboxes", create, onDemand.createSandbox)
	app.Get(visit.APIPrefix+"/sandboxes/:id", either, onDemand.getSandbox)
	app.Delete(visit.APIPrefix+"/sandboxes/:id", create, onDemand.KillSandbox)
	app.Post(visit.APIPrefix+"/sandboxes/:id/extend", create, onDemand.extendSandbox)
	app.Post(visit.APIPrefix+"/sandboxes/:id/pause", create, onDemand.PauseSandbox)
	app.Post(visit.APIPrefix+"/sandboxes/:id/resume", create, onDemand.ResumeSandbox)
	app.Post(visit.APIPrefix+"/sandboxes/:id/fork", create, onDemand.forkSandbox)
	app.Post(visit.APIPrefix+"/sandboxes/:id/snapshots", create, onDemand.takeSnapshot)
	app.Get(visit.APIPrefix+"/sandboxes/:id/egress", either, onDemand.getSandboxEgress)
	app.Put(visit.APIPrefix+"/sandboxes/:id/egress", create, onDemand.putSandboxEgress)
	app.Post(visit.APIPrefix+"/sandboxes/:id/exec", exec, commands.run)
	app.Get(visit.APIPrefix+"/sandboxes/:id/files", exec, files.ReadFile)
	app.Put(visit.APIPrefix+"/sandboxes/:id/files", exec, files.WriteFile)
	app.Delete(visit.APIPrefix+"/sandboxes/:id/files", exec, files.DeleteFile)
	app.Get(visit.APIPrefix+"/sandboxes/:id/files/list", exec, files.listFiles)
	app.Get(visit.APIPrefix+"/sandboxes/:id/files/archive", exec, files.readFolder)
	app.Put(visit.APIPrefix+"/sandboxes/:id/files/archive", exec, files.writeFolder)
	app.Get(visit.APIPrefix+"/sandboxes/:id/files/watch", exec, files.watchFolder)
	app.Get(visit.APIPrefix+"/sandboxes/:id/processes", exec, processes.list)
	app.Post(visit.APIPrefix+"/sandboxes/:id/processes", exec, processes.start)
	app.Get(visit.APIPrefix+"/sandboxes/:id/processes/:process", exec, processes.get)
	app.Get(visit.APIPrefix+"/sandboxes/:id/processes/:process/output", exec, processes.output)
	app.Get(visit.APIPrefix+"/sandboxes/:id/processes/:process/wait", exec, processes.wait)
	app.Post(visit.APIPrefix+"/sandboxes/:id/processes/:process/input", exec, processes.write)
	app.Post(visit.APIPrefix+"/sandboxes/:id/processes/:process/signal", exec, processes.signal)
	app.Post(visit.APIPrefix+"/sandboxes/:id/processes/:process/resize", exec, processes.resize)
	app.Get(visit.APIPrefix+"/sandboxes/:id/ports", either, links.listPorts)
	previews := guard.RequireScope(tenants.SandboxPreview)
	app.Post(visit.APIPrefix+"/sandboxes/:id/preview", previews, links.signPreview)
	app.Get(visit.APIPrefix+"/sandboxes/:id/previews", previews, links.requireSandbox, links.listPreviews)
	app.Delete(visit.APIPrefix+"/sandboxes/:id/previews", previews, links.requireSandbox, links.RevokePreviews)
	app.Delete(visit.APIPrefix+"/sandboxes/:id/previews/:link", previews, links.requireSandbox, links.RevokePreviews)
	app.Get(visit.APIPrefix+"/snapshots", create, onDemand.listSnapshots)
	app.Get(visit.APIPrefix+"/snapshots/:id", create, onDemand.getSnapshot)
	app.Delete(visit.APIPrefix+"/snapshots/:id", create, onDemand.DeleteSnapshot)
	app.Get(visit.APIPrefix+"/templates", create, templates.list)
	app.Get(visit.APIPrefix+"/templates/:name", create, templates.get)

	ofSubjects := guard.RequireScope(tenants.SubjectsManage)
	app.Get(visit.APIPrefix+"/secrets/:name/subjects/:subject", ofSubjects, withSubject(subjects.getCredential))
	app.Put(visit.APIPrefix+"/secrets/:name/subjects/:subject", ofSubjects, withSubject(subjects.putCredential))
	app.Delete(visit.APIPrefix+"/secrets/:name/subjects/:subject", ofSubjects, withSubject(subjects.deleteCredential))
	app.Delete(visit.APIPrefix+"/subjects/:subject", ofSubjects, withSubject(subjects.erase))

	admin := app.Group(visit.APIPrefix, guard.RequireAdminKey)
	admin.Get("/tenant", tenant.get)
	admin.Get("/servers", hosted.listServers)
	admin.Post("/servers", hosted.createServer)
	admin.Get("/servers/:server", hosted.LoadsFiles(hosted.getServer))
	admin.Patch("/servers/:server", hosted.LoadsFiles(hosted.patchServer))
	admin.Delete("/servers/:server", hosted.deleteServer)
	admin.Post("/servers/:server/rebuild", hosted.rebuildServer)
	admin.Delete("/servers/:server/data", dataFolders.WipeData)
	admin.Get("/servers/:server/data", dataFolders.Download)
	admin.Put("/servers/:server/data", dataFolders.upload)
	admin.Post("/servers/:server/data/move", dataFolders.moveData)
	admin.Get("/servers/:server/data-folders", dataFolders.listDataFolders)
	admin.Get("/host-folders", dataFolders.listHostFolders)
	admin.Get("/servers/:server/logs", hosted.serverLogs)
	admin.Get("/servers/:server/dependencies", hosted.dependencies)
	admin.Get("/servers/:server/changes", versions.listChanges)
	admin.Get("/servers/:server/versions", versions.listVersions)
	admin.Get("/servers/:server/versions/:version/diff", hosted.LoadsFiles(versions.versionDiff))
	admin.Post("/servers/:server/versions/:version/rollback", hosted.LoadsFiles(versions.rollback))
	admin.Get("/servers/:server/sandboxes", hosted.listSandboxes)
	admin.Delete("/servers/:server/sandboxes/:id", hosted.stopSandbox)
	admin.Get("/servers/:server/egress-events", hosted.egressEvents)
	admin.Post("/templates", templates.store)
	admin.Put("/templates/:name", templates.store)
	admin.Delete("/templates/:name", templates.delete)
	admin.Post("/imports", entries.importFile)
	admin.Get("/catalog", entries.listEntries)
	admin.Get("/catalog/:entry", entries.getEntry)
	admin.Post("/catalog/:entry/install", entries.installEntry)
	admin.Get("/published-servers", offers.listOffered)
	admin.Get("/server-requests", offers.listRequests)
	admin.Post("/server-requests", offers.postRequest)
	admin.Get("/toolsets", sets.listToolsets)
	admin.Get("/toolsets/:name", sets.getToolset)
	admin.Put("/toolsets/:name", sets.putToolset)
	admin.Delete("/toolsets/:name", sets.deleteToolset)
	admin.Get("/secrets", secrets.listSecrets)
	admin.Get("/secrets/:name", secrets.getSecret)
	admin.Get("/secrets/:name/connections", inPages(secrets.pageOfConnections))
	admin.Put("/secrets/:name", secrets.putSecret)
	admin.Delete("/secrets/:name", secrets.deleteSecret)
	admin.Get("/calls", inPages(trail.listCalls))
	admin.Get("/calls/:seq", trail.getCall)
	admin.Get("/servers/:server/tool-totals", trail.toolTotals)
	admin.Get("/audit", inPages(trail.PageOfRecords))
	admin.Get("/audit/export", trail.Export)
	admin.Get("/audit/settings", trail.getSettings)
	admin.Put("/audit/settings", trail.putSettings)
	admin.Get("/alerts", inPages(alerts.PageOfAlerts))
	admin.Get("/webhook", alerts.getWebhook)
	admin.Put("/webhook", alerts.putWebhook)
	admin.Delete("/webhook", alerts.DeleteWebhook)
	admin.Post("/webhook/test", alerts.TestWebhook)
	admin.Get("/pools", hosted.listPools)
	admin.Get("/guardrails", tenant.getGuardrails)
	admin.Get("/policy", rules.getPolicy)
	admin.Put("/policy", rules.putPolicy)
	admin.Post("/policy/replay", rules.replayPolicy)
	admin.Get("/policy/versions", inPages(rules.PageOfPolicies))
	admin.Get("/policy/versions/:version", rules.getPolicyVersion)
	admin.Get("/policy/matches", rules.policyMatches)
	admin.Get("/policy/templates", rules.policyTemplates)
	admin.Get("/policy/read-only-tools", rules.readOnlyTools)
	admin.Get("/approvals", approvals.listApprovals)
	admin.Get("/approvals/:approval", approvals.getApproval)
	admin.Get("/usage", bills.getUsage)
	admin.Get("/usage/callers", inPages(bills.pageOfCallers))
	admin.Get("/budgets", bills.listCallerBudgets)
	admin.Put("/budgets", bills.putCallerBudget)
	admin.Delete("/budgets", bills.deleteCallerBudget)
	admin.Get("/plan", bills.getPlan)
	admin.Get("/budget", bills.getBudget)
	admin.Put("/budget", bills.putBudget)
	admin.Get("/invoices", inPages(bills.PageOfInvoices))
	admin.Get("/invoices/:number", invoices.Route(invoice.OfTenant, invoices.JSON))
	admin.Get("/invoices/:number/csv", invoices.Route(invoice.OfTenant, invoices.CSV))
	admin.Get("/browser-access", tenant.getBrowserAccess)
	admin.Put("/browser-access", tenant.putBrowserAccess)
	admin.Get("/members", tenant.listMembers)
	admin.Get("/keys", keys.listKeys)
	admin.Post("/keys", keys.createKey)
	admin.Get("/keys/:id", keys.getKey)
	admin.Patch("/keys/:id", keys.patchKey)
	admin.Post("/keys/:id/rotate", keys.rotateKey)
	admin.Delete("/keys/:id", keys.revokeKey)
}

// OpenAPI describes every route of the API.
//
//go:embed openapi.json
var OpenAPI []byte

func serveOpenAPI(v *visit.Visit) error { return v.Type("json").Send(OpenAPI) }
