package operator

import (
	"context"
	"net/url"

	"bulkhead/billing"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/dashboard"
	"bulkhead/web/forms"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

const (
	tenantsPerPage = 100
)

type tenantPages struct {
	accounts   *tenants.Accounts
	billing    *billing.Service
	live       *servers.Live
	count      func(ctx context.Context, tenantIDs []string) map[string]site.Counts
	openSignUp bool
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
	var ids []string
	for _, standing := range standings {
		ids = append(ids, standing.ID)
	}
	counts := h.count(v.Context(), ids)
	for _, standing := range standings {
		c := counts[standing.ID]
		host.Tenants = append(host.Tenants, views.TenantRow{
			Standing: standing, Account: h.billing.Account(standing.ID), Servers: c.Servers, Running: c.Running, Asleep: c.Asleep, MemoryMB: host.Capacity.HeldByTenant[standing.ID],
		})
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
	if err == nil {
		err = v.Enter(tenant)
	}
	if err != nil {
		return err
	}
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
