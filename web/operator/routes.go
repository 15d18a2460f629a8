// Package operator is what spans all tenants: the pages that only the operator may open, and the
// API that takes only an operator key. A page and its route call the same method.
package operator

import (
	"context"
	"net/http"

	"bulkhead/audit"
	"bulkhead/tenants"
	"bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/dashboard"
	"bulkhead/web/invoices"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// handlers serve both the pages and the API.
type handlers struct {
	tenant    tenantPages
	plan      planPages
	inventory inventoryPages
	rollout   rolloutPages
	guardrail guardrailPages
	node      nodePages
	key       keyPages
	deletion  dashboard.Deletion
	invoice   invoices.Finder
}

func newHandlers(cfg site.Config) (h handlers) {
	count := func(_ context.Context, ids []string) map[string]site.Counts { return cfg.Count(ids) }
	if cfg.Cluster != nil {
		count = cfg.Cluster.Count
	}
	h.deletion, h.invoice = dashboard.NewDeletion(cfg), invoices.NewFinder(cfg)
	h.tenant = tenantPages{cfg.Accounts, cfg.Billing, cfg.Servers.Live, count, cfg.OpenSignUp, cfg.Tenants, h.deletion}
	h.plan = planPages{cfg.Billing, cfg.Payments}
	h.inventory = inventoryPages{cfg.Audit, cfg.Guardrails, cfg.Servers.Inventory, cfg.Servers.Rollouts}
	h.rollout = rolloutPages{cfg.Alerts, cfg.Audit, cfg.Servers.Rollouts, h.inventory}
	h.guardrail = guardrailPages{cfg.Audit, cfg.Guardrails, cfg.Tenants}
	h.node = nodePages{cfg.Audit, cfg.Cluster}
	h.key = keyPages{cfg.Tenants}
	return h
}

// APIRoutes adds the operator's API. It must come before a tenant's API, whose guard covers all of its prefix.
func APIRoutes(app visit.Router, cfg site.Config) {
	h := newHandlers(cfg)
	rest := app.Group(visit.APIPrefix+"/operator", auth.NewKeys(cfg).RequireOperatorKey(tenants.RoleOperator))
	member, anyTenant, clustered := memberAPI{cfg.Teams}, h.tenant.anyTenant, h.node.requireCluster
	rest.Get("/tenants", api.InPages(h.tenant.listTenants))
	rest.Post("/tenants", h.tenant.postTenant)
	rest.Get("/tenants/:tenant", anyTenant, h.tenant.getTenant)
	rest.Patch("/tenants/:tenant", anyTenant, h.tenant.patchTenant)
	rest.Delete("/tenants/:tenant", anyTenant, noContent(h.tenant.deleteTenant))
	rest.Get("/tenants/:tenant/members", anyTenant, member.listMembers)
	rest.Put("/tenants/:tenant/members/:email", anyTenant, noContent(member.putMember))
	rest.Delete("/tenants/:tenant/members/:email", anyTenant, noContent(member.deleteMember))
	rest.Get("/tenants/:tenant/groups", anyTenant, member.listGroups)
	rest.Put("/tenants/:tenant/groups/:group", anyTenant, noContent(member.putGroup))
	rest.Delete("/tenants/:tenant/groups/:group", anyTenant, noContent(member.deleteGroup))
	rest.Get("/tenants/:tenant/guardrails", anyTenant, h.guardrail.getGrants)
	rest.Put("/tenants/:tenant/guardrails", anyTenant, h.guardrail.putGrants)
	rest.Post("/password-resets", h.tenant.postReset)
	rest.Get("/plans", h.plan.listPlans)
	rest.Put("/plans/:plan", h.plan.putPlan)
	rest.Delete("/plans/:plan", noContent(h.plan.deletePlan))
	rest.Get("/usage", api.InPages(h.tenant.listUsage))
	rest.Get("/invoices", h.plan.listInvoices)
	rest.Get("/invoices/:number", invoices.Route(h.invoice.Any, invoices.JSON))
	rest.Get("/invoices/:number/csv", invoices.Route(h.invoice.Any, invoices.CSV))
	rest.Get("/guardrails", h.guardrail.getGuardrails)
	rest.Put("/guardrails", h.guardrail.putGuardrails)
	rest.Get("/blocks", h.inventory.listBlocks)
	rest.Put("/blocks/:package", h.inventory.putBlock)
	rest.Delete("/blocks/:package", noContent(h.inventory.deleteBlock))
	rest.Get("/inventory", h.inventory.getInventory)
	rest.Get("/inventory/cyclonedx", h.inventory.exportInventory)
	rest.Get("/inventory/unhosted", h.inventory.listUnhosted)
	rest.Post("/inventory/check", noContent(h.inventory.checkReleases))
	rest.Post("/inventory/acknowledge", noContent(h.inventory.acknowledgeMaintainers))
	rest.Get("/upgrades", h.rollout.listUpgrades)
	rest.Post("/upgrades", h.rollout.postUpgrade)
	rest.Get("/upgrades/:id", h.rollout.getUpgrade)
	rest.Post("/upgrades/:id/roll-out", h.rollout.postMove(true))
	rest.Post("/upgrades/:id/roll-back", h.rollout.postMove(false))
	newPublishedPages(cfg).addAPIRoutes(rest)
	rest.Get("/capacity", h.tenant.getCapacity)
	rest.Get("/nodes", clustered, h.node.listNodes)
	rest.Post("/nodes/:volume/drain", clustered, noContent(h.node.setDraining(true)))
	rest.Post("/nodes/:volume/resume", clustered, noContent(h.node.setDraining(false)))
	rest.Post("/nodes/:volume/give-up", clustered, noContent(h.node.giveUp))
	rest.Get("/keys", h.key.listKeys)
	rest.Post("/keys", h.key.postKey)
	rest.Delete("/keys/:id", noContent(h.key.revoke))
}

// noContent answers for a change that has nothing to tell.
func noContent(change visit.Handler) visit.Handler {
	return func(v *visit.Visit) error {
		v.Status(http.StatusNoContent)
		return change(v)
	}
}

// thenTo is a page's button, which makes a change and leads to a path.
func thenTo(path string, change visit.Handler) visit.Handler {
	return andThen(change, func(v *visit.Visit) error { return v.Redirect(path) })
}

func andThen(change, answer visit.Handler) visit.Handler {
	return func(v *visit.Visit) error {
		if err := change(v); err != nil {
			return err
		}
		return answer(v)
	}
}

// Routes adds the pages. Order matters: a guard applies to the routes below it.
func Routes(app visit.Router, cfg site.Config) {
	h, people := newHandlers(cfg), auth.NewPeople(cfg)
	tenant, plan, inventory, rollout, guardrail, node, deletion, invoice := h.tenant, h.plan, h.inventory, h.rollout, h.guardrail, h.node, h.deletion, h.invoice
	pages := app.Group("/operator", people.Require, auth.RequireOperator)
	if cfg.Cluster != nil {
		pages.Get("/nodes", node.nodesPage)
		pages.Post("/nodes/:volume/drain", thenTo("/operator/nodes?done=draining", node.setDraining(true)))
		pages.Post("/nodes/:volume/resume", thenTo("/operator/nodes?done=undrained", node.setDraining(false)))
		pages.Post("/nodes/:volume/give-up", thenTo("/operator/nodes?done=given-up", node.giveUp))
	}
	pages.Get("/", tenant.operatorPage)
	pages.Get("/keys", h.key.keysPage)
	pages.Post("/keys", visit.Form(h.key.createFromForm))
	pages.Post("/keys/:id/revoke", thenTo(keysPath+"?done=cancelled", h.key.revoke))
	newPublishedPages(cfg).addRoutes(pages)
	pages.Get("/billing", plan.plansPage)
	pages.Get("/invoices/:number", invoices.Route(invoice.Any, invoices.Page))
	pages.Get("/invoices/:number/csv", invoices.Route(invoice.Any, invoices.CSV))
	pages.Get("/plan", plan.planPage)
	pages.Post("/plan", visit.Form(plan.savePlan))
	pages.Post("/plans/:plan/delete", thenTo("/operator/billing?done=saved", plan.deletePlan))
	pages.Post("/tenants/:tenant/plan", tenant.anyTenant, visit.Form(plan.assignPlan))
	pages.Post("/reset-password", visit.Form(tenant.startReset))
	pages.Get("/inventory", inventory.inventoryPage)
	pages.Get("/inventory/cyclonedx", inventory.exportInventory)
	pages.Get("/inventory/unhosted", inventory.unhostedPage)
	pages.Post("/inventory/check", thenTo("/operator/inventory", inventory.checkReleases))
	pages.Get("/package", inventory.packagePage)
	pages.Post("/package/acknowledge", andThen(inventory.acknowledgeMaintainers, backToPackage))
	pages.Post("/package/upgrade", visit.Form(rollout.prepareRollout))
	pages.Get("/upgrades/:id", rollout.rolloutPage)
	pages.Post("/upgrades/:id/roll-out", rollout.moveServers(true, "server"))
	pages.Post("/upgrades/:id/roll-back", rollout.moveServers(false, "upgraded"))
	pages.Post("/block", visit.Form(inventory.blockPackage))
	pages.Post("/unblock", visit.Form(inventory.unblockPackage))
	pages.Get("/guardrails", guardrail.guardrailsPage)
	pages.Post("/guardrails/egress", guardrail.editGuardrails(guardrail.saveEgressBlocks))
	pages.Post("/guardrails/boundary", guardrail.editGuardrails(guardrail.saveBoundary))
	pages.Post("/guardrails/rules", guardrail.editGuardrails(guardrail.saveOperatorRule))
	pages.Post("/guardrails/provenance", guardrail.editGuardrails(guardrail.saveProvenance))
	pages.Post("/guardrails/tenant", guardrail.editGuardrails(guardrail.saveGrants))
	pages.Post("/tenants/:tenant/suspend", tenant.anyTenant, thenTo("/operator?done=suspended", tenant.setSuspended(true)))
	pages.Post("/tenants/:tenant/resume", tenant.anyTenant, thenTo("/operator?done=resumed", tenant.setSuspended(false)))
	pages.Get("/tenants/:tenant/delete", tenant.anyTenant, deletion.Page)
	pages.Post("/tenants/:tenant/delete", tenant.anyTenant, visit.Form(deletion.Delete))
}

// recordForTenant tells a tenant's audit trail of what the operator did to it.
func recordForTenant(trail *audit.Trail, v *visit.Visit, tenantID, server, detail string) {
	v.Record(trail, v.Change(tenantID, server, detail))
}
