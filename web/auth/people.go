package auth

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// RequireOrigin admits a change only if a page of this site asked for it.
func RequireOrigin(v *visit.Visit) error {
	if v.Method == http.MethodGet || v.Method == http.MethodHead || slices.Equal(v.Header.Values("Origin"), []string{v.Origin()}) {
		return v.Next()
	}
	return fault.New(fault.Forbidden, "wrong_origin", "Nothing was changed, because this request did not come from a page of %s.", v.Origin())
}

// People guards the routes that take a person's cookie.
type People struct {
	accounts   *tenants.Accounts
	driver     func() (name, reason string)
	openSignUp bool
	sso        *tenants.SSO
}

// NewPeople takes its services from cfg.
func NewPeople(cfg site.Config) People {
	return People{cfg.Accounts, cfg.Driver, cfg.OpenSignUp, cfg.SSO}
}

// Require admits a person who is signed in, and sends any other to sign in.
func (h People) Require(v *visit.Visit) error {
	if err := h.Identify(v); err != nil {
		return sendToSignIn(v, err)
	}
	return v.Next()
}

// sendToSignIn answers for an error of Identify's.
func sendToSignIn(v *visit.Visit, err error) error {
	switch {
	case !fault.Is(err, fault.Unauthenticated):
		return err
	case v.Method == http.MethodGet && v.URL.Path != "/" && !v.FromHTMX():
		return v.Redirect("/sign-in?next=" + url.QueryEscape(v.URL.RequestURI()))
	case v.Method == http.MethodPost && v.FromHTMX():
		// Leaving the page would lose what was typed into it.
		return fault.New(fault.Forbidden, "signed_out", "You were signed out. Sign in again in another tab, then send this form again.")
	}
	return v.Redirect("/sign-in")
}

// Identify finds the person whose cookie a request has, or returns an Unauthenticated fault.
func (h People) Identify(v *visit.Visit) error {
	person, err := h.bearer(v)
	if err != nil {
		return err
	}
	if v.Frame.Tenants, err = h.accounts.Memberships(v.Context(), person.Account); err != nil {
		return err
	}
	v.Person, v.Frame.Account = person, person.Account
	v.Frame.Driver, v.Frame.DriverReason = h.driver()
	v.Frame.MayCreate = h.openSignUp || person.Account.Operator
	return nil
}

// bearer passes over cookies that sign nobody in, which another program on the domain may have
// left in front of the real one. If the others name two people, it can't tell which is real.
func (h People) bearer(v *visit.Visit) (found tenants.Person, err error) {
	signedOut := fault.New(fault.Unauthenticated, "signed_out", "You are not signed in.")
	cookies := v.CookiesNamed(cookieName(v, SignInCookie))
	for _, cookie := range cookies[max(0, len(cookies)-16):] { // Browsers send those of the path / last.
		switch person, err := h.accounts.Identify(v.Context(), cookie.Value); {
		case fault.Is(err, fault.Unauthenticated):
		case err != nil:
			return person, err
		case found.Account.ID != "" && found.Account.ID != person.Account.ID:
			return tenants.Person{}, signedOut
		default:
			found = person
		}
	}
	if found.Account.ID == "" {
		return found, signedOut
	}
	return found, nil
}

// RequireMember admits a member of the route's tenant, and makes that the visit's.
func (h People) RequireMember(v *visit.Visit) error {
	if err := enter(v, v.Params("tenant")); err != nil {
		return h.orConfirmGroups(v, v.Params("tenant"), err)
	}
	tenant := v.Frame.Tenant
	if !v.FromHTMX() && cookieValue(v, tenantCookie) != tenant.Slug {
		setCookie(v, tenantCookie, tenant.Slug, tenants.SignInLifetime)
	}
	return v.Next()
}

// enter makes one of the person's tenants the visit's.
func enter(v *visit.Visit, slug string) error {
	tenant, ok := tenantNamed(v, slug)
	if !ok {
		return fault.New(fault.NotFound, "tenant_not_found", "You belong to no tenant of that name.")
	}
	if tenant.SuspendedAt != nil {
		return tenants.ErrSuspended
	}
	v.Frame.Role = tenant.Role
	return v.Enter(tenant.Tenant)
}

func tenantNamed(v *visit.Visit, slug string) (tenants.Membership, bool) {
	for _, membership := range v.Frame.Tenants {
		if membership.Slug == slug {
			return membership, true
		}
	}
	return tenants.Membership{}, false
}

// orConfirmGroups returns refusal, unless all that the person lacks for a tenant is the
// provider's word on their groups. Then it sends them to get that.
func (h People) orConfirmGroups(v *visit.Visit, slug string, refusal error) error {
	if h.sso == nil || !fault.Is(refusal, fault.NotFound) || tenants.CheckSlug("", slug) != nil {
		return refusal
	}
	if unconfirmed, err := h.accounts.GroupsUnconfirmed(v.Context(), v.Person.Account.ID, slug); err != nil || !unconfirmed {
		return cmp.Or(err, refusal)
	}
	if v.Method != http.MethodGet || v.FromHTMX() {
		return fault.New(fault.Forbidden, "groups_unconfirmed", "The identity provider has to confirm your groups again. Open this page in another tab, then try again.")
	}
	return v.Redirect("/sign-in/sso?next=" + url.QueryEscape(v.URL.RequestURI()))
}

// Recheck is for a request that stays open. It returns why the person is no longer signed in with a role in the visit's tenant, or nil.
func (h People) Recheck(v *visit.Visit, least tenants.MemberRole) error {
	person, err := h.bearer(v)
	if err != nil {
		return err
	}
	memberships, err := h.accounts.Memberships(v.Context(), person.Account)
	if err != nil {
		return err
	}
	var role tenants.MemberRole
	if i := slices.IndexFunc(memberships, func(m tenants.Membership) bool { return m.ID == v.TenantID() && m.SuspendedAt == nil }); i >= 0 {
		role = memberships[i].Role
	}
	return role.Require(least)
}

// RequireOperator admits only the operator.
func RequireOperator(v *visit.Visit) error {
	if !v.Person.Account.Operator {
		return fault.New(fault.Forbidden, "operator_required", "Only the operator of this installation may do this.")
	}
	return v.Next()
}

// UsualTenant is the route's tenant, or the one last visited, or the first. It
// passes over one that is suspended, and is the zero value if there is no other.
func UsualTenant(v *visit.Visit) tenants.Membership {
	active := func(m tenants.Membership) bool { return m.SuspendedAt == nil }
	if tenant, ok := tenantNamed(v, cmp.Or(v.Frame.Tenant.Slug, cookieValue(v, tenantCookie))); ok && active(tenant) {
		return tenant
	}
	if i := slices.IndexFunc(v.Frame.Tenants, active); i >= 0 {
		return v.Frame.Tenants[i]
	}
	return tenants.Membership{}
}
