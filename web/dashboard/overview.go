package dashboard

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"bulkhead/alert"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/auth"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

type homePages struct {
	accounts *tenants.Accounts
	billing  *billing.Service
	sso      *tenants.SSO
	people   auth.People
}

func (h homePages) home(v *visit.Visit) error {
	tenant := auth.UsualTenant(v)
	if tenant.ID == "" {
		if unconfirmed, err := h.accounts.GroupsUnconfirmed(v.Context(), v.Person.Account.ID, ""); err != nil {
			return err
		} else if unconfirmed && h.sso != nil {
			return v.Redirect("/sign-in/sso")
		}
		return v.Redirect("/new-tenant")
	}
	return v.Redirect(views.TenantPath(tenant.Slug) + "/servers")
}

func newTenantPage(v *visit.Visit) error {
	return v.Render(views.NewTenant(v.Frame, views.Form{}))
}

func (h homePages) createTenant(v *visit.Visit, values url.Values) error {
	if !v.Frame.MayCreate {
		return fault.New(fault.Forbidden, "sign_up_closed", "While sign-up is closed, only the operator creates tenants.")
	}
	tenant, err := h.accounts.CreateTenant(v.Context(), v.Person.Account.ID, values.Get("slug"), values.Get("name"))
	if err != nil {
		form := forms.Typed(values, "slug", "name")
		v.Refuse(&form, err)
		return v.Render(views.NewTenant(v.Frame, form))
	}
	if err := h.billing.AssignDefault(context.WithoutCancel(v.Context()), tenant.ID); err != nil {
		return err
	}
	v.Frame.Tenant = tenant // Its audit trail starts with this.
	return v.Redirect(views.TenantPath(tenant.Slug) + "/servers")
}

const maxOverviewAlerts = 5

// periods are the spans that the overview can show, as steps of a size.
var periods = map[string]struct {
	step  time.Duration
	steps int
}{"day": {time.Hour, 24}, "week": {6 * time.Hour, 28}, "month": {24 * time.Hour, 30}}

type overviewPages struct {
	alerts    *alert.Service
	audit     *audit.Trail
	reader    *servers.Reader
	sandboxes *sandboxes.Registry
}

func (h overviewPages) overviewPage(v *visit.Visit) (err error) {
	page := views.TenantOverview{Period: cmp.Or(v.Query("period"), "day"), Live: h.sandboxes.Live(v.TenantID(), "")}
	page.RetentionDays = h.audit.RetentionDays(v.TenantID())
	period, known := periods[page.Period]
	if !known {
		return fault.BadField("period", "period must be day, week or month.")
	}
	if page.Activity, err = h.audit.Activity(v.Context(), v.TenantID(), period.step, period.steps); err != nil {
		return err
	}
	if page.Alerts, err = h.alerts.List(v.Context(), v.TenantID(), 0, maxOverviewAlerts); err != nil {
		return err
	}
	for cursor, more := "", true; more; more = cursor != "" {
		var listed []servers.Server
		if listed, cursor, err = h.reader.List(v.Context(), v.TenantID(), cursor, servers.MaxPage); err != nil {
			return err
		}
		page.Servers = append(page.Servers, listed...)
	}
	return v.Render(views.Dashboard(v.Page(), page))
}
