package auth

import (
	"cmp"
	"maps"
	"net/url"

	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/visit"
)

var errNoTenant = errOAuth("invalid_target", "The command line named no tenant, and none was chosen.")

// usableTenants are those whose servers the person may call.
func usableTenants(v *visit.Visit) (usable []tenants.Membership) {
	for _, tenant := range v.Frame.Tenants {
		if tenant.Role.AtLeast(tenants.RoleMember) && tenant.SuspendedAt == nil {
			usable = append(usable, tenant)
		}
	}
	return usable
}

// loginAuthorization finishes the checks for the command line, which asks for a tenant and not for a URL.
func loginAuthorization(v *visit.Visit, asked views.Consent) (views.Consent, error) {
	if usable := usableTenants(v); len(usable) == 1 {
		asked.TenantSlug = usable[0].Slug
	}
	if asked.TenantSlug = cmp.Or(v.URL.Query().Get("tenant"), asked.TenantSlug); asked.TenantSlug == "" {
		return asked, errNoTenant
	}
	if err := enter(v, asked.TenantSlug); err != nil {
		return asked, err
	}
	asked.Resource, asked.Server, asked.MayManage = v.Origin(), tenants.LoginCalls, v.Frame.Manages()
	return asked, v.Frame.Role.Require(tenants.RoleMember)
}

// chooseLogin reads the form.
func chooseLogin(values url.Values, asked *views.Consent) {
	if values.Get("access") == "all" && asked.MayManage {
		// The name is its key's, so the lists of keys and connections show what it may do.
		asked.Server, asked.Client.Name = tenants.LoginManages, asked.Client.Name+", as an admin"
	}
}

func askForTenant(v *visit.Visit) error {
	request := maps.Clone(v.URL.Query())
	request.Del("tenant")
	return v.Render(views.ChooseTenant(v.Frame, usableTenants(v), request))
}
