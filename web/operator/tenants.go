package operator

import (
	"net/url"

	"bulkhead/billing"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/dashboard"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

const (
	tenantsPerPage = 100
)

type tenantPages struct {
	accounts   *tenants.Accounts
	billing    *billing.Service
	live       *servers.Live
	onDemand   *ondemand.Service
	openSignUp bool
	routes     *routes.Table
	sandboxes  *sandboxes.Registry
	tenants    *tenants.Store
	deletion   dashboard.Deletion
}

func (h tenantPages) operatorPage(v *visit.Visit) error { return h.renderOperator(v, views.Host{}) }

func (h tenantPages) renderOperator(v *visit.Visit, host views.Host) error {
	standings, err := h.tenants.Standings(v.Context(), v.Query("cursor"), tenantsPerPage+1)
	if err != nil {
		return err
	}
	if len(standings) > tenantsPerPage {
		standings, host.Next = standings[:tenantsPerPage], standings[tenantsPerPage-1].Slug
	}
	if host.Plans, err = h.billing.List(v.Context()); err != nil {
		return err
	}
	host.Capacity, host.OpenSignUp = h.live.Capacity(), h.openSignUp
	for _, standing := range standings {
		row := views.TenantRow{Standing: standing, Servers: len(h.routes.Routes(standing.ID)), MemoryMB: host.Capacity.HeldByTenant[standing.ID]}
		row.Account = h.billing.Account(standing.ID)
		for _, live := range h.sandboxes.Live(standing.ID, "") {
			if live.State == sandboxes.Running {
				row.Running++
			} else {
				row.Asleep++
			}
		}
		for _, machine := range h.onDemand.List(ondemand.Caller{TenantID: standing.ID}) {
			if machine.State == ondemand.Running {
				row.Running++
			} else {
				row.Asleep++
			}
		}
		host.Tenants = append(host.Tenants, row)
	}
	frame := v.Page()
	if host.Link != "" || host.Reset.Err != nil {
		frame.Address = "/operator"
	}
	return v.Render(views.Operator(frame, host))
}

func (h tenantPages) startReset(v *visit.Visit, values url.Values) error {
	host := views.Host{Reset: forms.Typed(values, "email")}
	if token, err := h.accounts.StartReset(v.Context(), values.Get("email")); err != nil {
		v.Refuse(&host.Reset, err)
	} else {
		host.Link = v.Origin() + "/reset-password?token=" + token
		v.Log.Info("The operator made a link that resets a password", "account", values.Get("email"))
	}
	return h.renderOperator(v, host)
}

// anyTenant finds the tenant that the operator names, whose audit trail then gets the change.
func (h tenantPages) anyTenant(v *visit.Visit) error {
	tenant, err := h.tenants.TenantBySlug(v.Context(), v.Params("tenant"))
	if err != nil {
		return err
	}
	v.Frame.Tenant = tenant
	return v.Next()
}

func (h tenantPages) suspendTenant(v *visit.Visit) error {
	if err := h.deletion.SetSuspended(v.Context(), v.TenantID(), true); err != nil {
		return err
	}
	return v.Redirect("/operator?done=suspended")
}

func (h tenantPages) resumeTenant(v *visit.Visit) error {
	if err := h.billing.CheckOpen(v.Context(), v.TenantID()); err != nil {
		return err
	}
	if err := h.deletion.SetSuspended(v.Context(), v.TenantID(), false); err != nil {
		return err
	}
	return v.Redirect("/operator?done=resumed")
}
