package web

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
)

func (s *site) setupPage(c *fiber.Ctx) error {
	v := visitOf(c)
	form := typed(v.URL.Query(), "token")
	if err := s.Accounts.CheckSetupToken(v.Context(), form.Values["token"]); err != nil {
		return err
	}
	return render(c, views.Setup(v.frame, form))
}

func (s *site) setup(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	account, err := s.Accounts.CreateFirst(v.Context(), values.Get("token"), values.Get("email"), values.Get("password"))
	if fault.Is(err, fault.Invalid) {
		form := typed(values, "token", "email")
		form.Values["password"] = "" // A password is never sent back.
		s.refuse(c, &form, err)
		return render(c, views.Setup(v.frame, form))
	}
	if err != nil {
		return err
	}
	return s.admit(c, account, "/")
}

func (s *site) signInPage(c *fiber.Ctx) error {
	v := visitOf(c)
	token, err := s.Accounts.SetupToken(v.Context())
	if err != nil {
		return err
	}
	if token != "" {
		return render(c, views.AwaitingSetup(v.frame))
	}
	return render(c, views.SignIn(v.frame, typed(v.URL.Query(), "next"), s.SSO != nil, s.OpenSignUp))
}

func (s *site) signIn(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	account, err := s.Accounts.CheckPassword(v.Context(), values.Get("email"), values.Get("password"), v.address())
	if err != nil {
		form := typed(values, "email", "next")
		s.refuse(c, &form, err)
		return render(c, views.SignIn(v.frame, form, s.SSO != nil, s.OpenSignUp))
	}
	return s.admit(c, account, localPath(values.Get("next")))
}

func (s *site) admit(c *fiber.Ctx, account tenants.Account, next string) error {
	v := visitOf(c)
	token, err := s.Accounts.StartSignIn(v.Context(), account.ID, tenants.Browser{Address: v.address(), UserAgent: v.UserAgent()})
	if err != nil {
		return err
	}
	s.setCookie(v, signInCookie, token, tenants.SignInLifetime)
	return redirect(c, next)
}

func (s *site) dismiss(c *fiber.Ctx) error {
	s.setCookie(visitOf(c), signInCookie, "", -time.Second)
	return redirect(c, "/sign-in")
}

func (s *site) signOut(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.Accounts.SignOut(v.Context(), v.person.Account.ID, v.person.SignIn.ID); err != nil {
		return err
	}
	return s.dismiss(c)
}

func (s *site) signOutEverywhere(c *fiber.Ctx) error {
	v := visitOf(c)
	if err := s.Accounts.SignOutEverywhere(v.Context(), v.person.Account.ID); err != nil {
		return err
	}
	return s.dismiss(c)
}

func (s *site) endSignIn(c *fiber.Ctx) error {
	v := visitOf(c)
	if c.Params("id") == v.person.SignIn.ID {
		return s.signOut(c)
	}
	if err := s.Accounts.SignOut(v.Context(), v.person.Account.ID, c.Params("id")); err != nil {
		return err
	}
	return redirect(c, "/account?done=departed")
}

func (s *site) accountPage(c *fiber.Ctx) error { return s.renderAccount(c, views.Form{}) }

func (s *site) renderAccount(c *fiber.Ctx, password views.Form) (err error) {
	v := visitOf(c)
	account := views.Account{Password: password, CurrentID: v.person.SignIn.ID, SSO: s.SSO != nil}
	if account.SignIns, err = s.Accounts.SignIns(v.Context(), v.person.Account.ID); err != nil {
		return err
	}
	if account.Ways, err = s.Accounts.WaysOf(v.Context(), v.person.Account.ID); err != nil {
		return err
	}
	if account.Connections, err = s.Tenants.Connections(v.Context(), v.person.Account.ID); err != nil {
		return err
	}
	if account.Invoices, err = s.Billing.KeptInvoices(v.Context(), v.person.Account.ID); err != nil {
		return err
	}
	usual := s.usualTenant(v)
	v.frame.Tenant, v.frame.Role = usual.Tenant, usual.Role
	return render(c, views.AccountPage(v.page(), account))
}

// usualTenant is the route's tenant, or the one last visited, or the first. It
// passes over one that is suspended, and is the zero value if there is no other.
func (s *site) usualTenant(v *visit) tenants.Membership {
	active := func(m tenants.Membership) bool { return m.SuspendedAt == nil }
	if tenant, ok := v.tenantNamed(cmp.Or(v.frame.Tenant.Slug, s.cookie(v, tenantCookie))); ok && active(tenant) {
		return tenant
	}
	if i := slices.IndexFunc(v.frame.Tenants, active); i >= 0 {
		return v.frame.Tenants[i]
	}
	return tenants.Membership{}
}

func (s *site) home(c *fiber.Ctx) error {
	v := visitOf(c)
	tenant := s.usualTenant(v)
	if tenant.ID == "" {
		if unconfirmed, err := s.Accounts.GroupsUnconfirmed(v.Context(), v.person.Account.ID, ""); err != nil {
			return err
		} else if unconfirmed && s.SSO != nil {
			return redirect(c, "/sign-in/sso")
		}
		return redirect(c, "/new-tenant")
	}
	return redirect(c, views.TenantPath(tenant.Slug)+"/servers")
}

func (s *site) newTenantPage(c *fiber.Ctx) error {
	return render(c, views.NewTenant(visitOf(c).frame, views.Form{}))
}

func (s *site) createTenant(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	if !v.frame.MayCreate {
		return fault.New(fault.Forbidden, "sign_up_closed", "While sign-up is closed, only the operator creates tenants.")
	}
	tenant, err := s.Accounts.CreateTenant(v.Context(), v.person.Account.ID, values.Get("slug"), values.Get("name"))
	if err != nil {
		form := typed(values, "slug", "name")
		s.refuse(c, &form, err)
		return render(c, views.NewTenant(v.frame, form))
	}
	if err := s.Billing.AssignDefault(context.WithoutCancel(v.Context()), tenant.ID); err != nil {
		return err
	}
	v.frame.Tenant = tenant // Its audit trail starts with this.
	return redirect(c, views.TenantPath(tenant.Slug)+"/servers")
}
