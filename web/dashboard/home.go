package dashboard

import (
	"context"
	"net/url"
	"slices"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/servers"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	"bulkhead/views"
	"bulkhead/web/auth"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

const maxHomeKeys = 10

type homePages struct {
	accounts    *tenants.Accounts
	billing     *billing.Service
	reader      *servers.Reader
	sso         *tenants.SSO
	tenants     *tenants.Store
	toolsets    *toolsets.Service
	people      auth.People
	secretPages secretPages
}

// start sends a person to where they begin: Home if they only use servers.
func (h homePages) start(v *visit.Visit) error {
	switch tenant := auth.UsualTenant(v); {
	case tenant.Role == tenants.RoleMember || tenant.Role == tenants.RoleApprover:
		return v.Redirect(views.TenantPath(tenant.Slug) + "/home")
	case tenant.ID != "":
		return v.Redirect(views.TenantPath(tenant.Slug) + "/servers")
	}
	switch unconfirmed, err := h.accounts.GroupsUnconfirmed(v.Context(), v.Person.Account.ID, ""); {
	case err != nil:
		return err
	case unconfirmed && h.sso != nil:
		return v.Redirect("/sign-in/sso")
	case len(v.Frame.Tenants) > 0:
		return v.Render(views.Suspended(v.Frame))
	}
	return v.Redirect("/new-tenant")
}

func (h homePages) homePage(v *visit.Visit) (err error) {
	page := views.Home{All: v.TenantEndpoint(), Toolsets: h.toolsets.Toolsets(v.TenantID()), Connections: h.secretPages.ownConnections(v)}
	if page.Servers, err = allServers(v, h.reader); err != nil {
		return err
	}
	page.Servers = slices.DeleteFunc(page.Servers, func(s servers.Server) bool { return s.ServingVersion == 0 })
	if page.Keys, err = h.tenants.PersonalKeys(v.Context(), v.TenantID(), v.Person.Account.ID, "", maxHomeKeys); err != nil {
		return err
	}
	return v.Render(views.HomePage(v.Page(), page))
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
