package auth

import (
	"net/url"
	"slices"
	"time"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

type accountPages struct {
	accounts *tenants.Accounts
	billing  *billing.Service
	sso      *tenants.SSO
	tenants  *tenants.Store
}

func (h accountPages) accountPage(v *visit.Visit) error { return h.renderAccount(v, views.Form{}) }

func (h accountPages) renderAccount(v *visit.Visit, password views.Form) (err error) {
	account := views.Account{Password: password, CurrentID: v.Person.SignIn.ID, SSO: h.sso != nil}
	if account.SignIns, err = h.accounts.SignIns(v.Context(), v.Person.Account.ID); err != nil {
		return err
	}
	if account.Ways, err = h.accounts.WaysOf(v.Context(), v.Person.Account.ID); err != nil {
		return err
	}
	if account.Connections, err = h.tenants.Connections(v.Context(), v.Person.Account.ID); err != nil {
		return err
	}
	if account.Invoices, err = h.billing.KeptInvoices(v.Context(), v.Person.Account.ID); err != nil {
		return err
	}
	usual := UsualTenant(v)
	v.Frame.Tenant, v.Frame.Role = usual.Tenant, usual.Role
	return v.Render(views.AccountPage(v.Page(), account))
}

func (h accountPages) changePassword(v *visit.Visit, values url.Values) error {
	if err := h.accounts.ChangePassword(v.Context(), v.Person, values.Get("current"), values.Get("password"), v.Address()); err != nil {
		form := forms.Typed(nil, "current", "password")
		v.Refuse(&form, err)
		return h.renderAccount(v, form)
	}
	return v.Redirect("/account?done=password")
}

func (h accountPages) signOut(v *visit.Visit) error {
	if err := h.accounts.SignOut(v.Context(), v.Person.Account.ID, v.Person.SignIn.ID); err != nil {
		return err
	}
	return dismiss(v)
}

func dismiss(v *visit.Visit) error {
	setCookie(v, SignInCookie, "", -time.Second)
	return v.Redirect("/sign-in")
}

func (h accountPages) signOutEverywhere(v *visit.Visit) error {
	if err := h.accounts.SignOutEverywhere(v.Context(), v.Person.Account.ID); err != nil {
		return err
	}
	return dismiss(v)
}

func (h accountPages) endSignIn(v *visit.Visit) error {
	if v.Params("id") == v.Person.SignIn.ID {
		return h.signOut(v)
	}
	if err := h.accounts.SignOut(v.Context(), v.Person.Account.ID, v.Params("id")); err != nil {
		return err
	}
	return v.Redirect("/account?done=departed")
}

func (h accountPages) disconnect(v *visit.Visit) error {
	connections, err := h.tenants.Connections(v.Context(), v.Person.Account.ID)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(connections, func(own tenants.Connection) bool { return own.ID == v.Params("id") })
	if i < 0 {
		return fault.New(fault.NotFound, "connection_not_found", "You have no such client. It may have been disconnected.")
	}
	v.Frame.Tenant.ID = connections[i].TenantID // For its audit trail.
	if err := h.tenants.RevokeKey(v.Context(), v.TenantID(), connections[i].ID); err != nil {
		return err
	}
	return v.Redirect("/account?done=unplugged")
}
