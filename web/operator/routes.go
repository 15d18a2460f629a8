// Package operator is the pages that span all tenants, which only the operator may open.
package operator

import (
	"context"

	"bulkhead/audit"
	"bulkhead/web/auth"
	"bulkhead/web/dashboard"
	"bulkhead/web/invoices"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Routes adds every route of the package. Order matters: a guard applies to the routes below it.
func Routes(app visit.Router, cfg site.Config) {
	var (
		people    = auth.NewPeople(cfg)
		deletion  = dashboard.NewDeletion(cfg)
		tenant    = tenantPages{cfg.Accounts, cfg.Billing, cfg.Servers.Live, func(_ context.Context, ids []string) map[string]site.Counts { return cfg.Count(ids) }, cfg.OpenSignUp, cfg.Tenants, deletion}
		plan      = planPages{cfg.Billing, cfg.Payments}
		invoice   = invoices.NewFinder(cfg)
		inventory = inventoryPages{cfg.Audit, cfg.Guardrails, cfg.Servers.Inventory, cfg.Servers.Rollouts}
		rollout   = rolloutPages{cfg.Alerts, cfg.Audit, cfg.Servers.Rollouts, inventory}
		guardrail = guardrailPages{cfg.Audit, cfg.Guardrails, cfg.Tenants}
	)
	pages := app.Group("/operator", people.Require, auth.RequireOperator)
	if cfg.Cluster != nil {
		node := nodePages{cfg.Audit, cfg.Cluster}
		tenant.count = cfg.Cluster.Count
		pages.Get("/nodes", node.nodesPage)
		pages.Post("/nodes/:volume/drain", node.setDraining(true))
		pages.Post("/nodes/:volume/resume", node.setDraining(false))
		pages.Post("/nodes/:volume/give-up", node.giveUp)
	}
	pages.Get("/", tenant.operatorPage)
	pages.Get("/billing", plan.plansPage)
	pages.Get("/invoices/:number", invoices.Route(invoice.Any, invoices.Page))
	pages.Get("/invoices/:number/csv", invoices.Route(invoice.Any, invoices.CSV))
	pages.Get("/plan", plan.planPage)
	pages.Post("/plan", visit.Form(plan.savePlan))
	pages.Post("/plans/:plan/delete", plan.deletePlan)
	pages.Post("/tenants/:tenant/plan", tenant.anyTenant, visit.Form(plan.assignPlan))
	pages.Post("/reset-password", visit.Form(tenant.startReset))
	pages.Get("/inventory", inventory.inventoryPage)
	pages.Get("/inventory/cyclonedx", inventory.exportInventory)
	pages.Post("/inventory/check", inventory.checkReleases)
	pages.Get("/package", inventory.packagePage)
	pages.Post("/package/acknowledge", inventory.acknowledgeMaintainers)
	pages.Post("/package/upgrade", visit.Form(rollout.prepareRollout))
	pages.Get("/upgrades/:id", rollout.rolloutPage)
	pages.Post("/upgrades/:id/roll-out", rollout.moveServers(true))
	pages.Post("/upgrades/:id/roll-back", rollout.moveServers(false))
	pages.Post("/block", visit.Form(inventory.blockPackage))
	pages.Post("/unblock", visit.Form(inventory.unblockPackage))
	pages.Get("/guardrails", guardrail.guardrailsPage)
	pages.Post("/guardrails/egress", guardrail.editGuardrails(guardrail.saveEgressBlocks))
	pages.Post("/guardrails/rules", guardrail.editGuardrails(guardrail.saveOperatorRule))
	pages.Post("/guardrails/tenant", guardrail.editGuardrails(guardrail.saveGrants))
	pages.Post("/tenants/:tenant/suspend", tenant.anyTenant, tenant.suspendTenant)
	pages.Post("/tenants/:tenant/resume", tenant.anyTenant, tenant.resumeTenant)
	pages.Get("/tenants/:tenant/delete", tenant.anyTenant, deletion.Page)
	pages.Post("/tenants/:tenant/delete", tenant.anyTenant, visit.Form(deletion.Delete))
}

// recordForTenant tells a tenant's audit trail of what the operator did to it.
func recordForTenant(trail *audit.Trail, v *visit.Visit, tenantID, server, detail string) {
	err := trail.Record(audit.Record{
		TenantID: tenantID, Kind: audit.Change, Server: server, Outcome: audit.OK, Detail: detail, Method: v.Method + " " + v.Route().Path,
		ActorType: audit.ByPerson, ActorID: v.Person.Account.ID, Actor: v.Person.Account.Email,
	})
	if err != nil {
		v.Log.ErrorContext(v.Context(), "A change was not added to the audit trail", "tenant", tenantID, "change", detail, "error", err)
	}
}
