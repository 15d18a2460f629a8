package web

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/tenants"
	"bulkhead/web/roles"
	"bulkhead/web/visit"
)

// promised is what the docs say of roles, written apart from package roles. The first
// match counts, and a route that has none needs an admin.
var promised = []struct {
	routes string
	least  tenants.MemberRole
}{
	{`^\w+ /delete$`, tenants.RoleOwner},
	{`^\w+ /approvals`, tenants.RoleApprover},
	{`^\w+ /(home|connections|keys|new-key|servers/:server/playground)`, tenants.RoleMember},
	{`^GET /servers/:server/(settings|versions|data)|^GET /team/members`, tenants.RoleTenantAdmin},
	{`^GET /toolsets/:name/`, tenants.RoleTenantAdmin},
	{`^GET /($|search|overview|servers|toolsets|pools|policy|audit|alerts|team)|^POST /team/leave`, tenants.RoleViewer},
}

var (
	public   = regexp.MustCompile(`^\w+ /(connect/.*/(vouch|client.json)|healthz|readyz|stripe/webhook|static/|api$|api/v1/openapi.json|setup|sign-in|sign-up|join|reset-password|\.well-known/|oauth/(register|token|revoke))`)
	personal = regexp.MustCompile(`^\w+ /($|sign-out|new-tenant|account|oauth/authorize)`)
)

func TestEveryRouteWithEveryRole(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	owner, api, acme := f.owner("acme")
	foreigner, _, _ := f.owner("other")
	people := map[tenants.MemberRole]client{tenants.RoleOwner: owner}
	for _, role := range tenants.MemberRoles[:len(tenants.MemberRoles)-1] {
		people[role] = f.invited(owner, string(role)+"@example.com", role)
	}
	// Nothing has these names, so a route that lets a role in changes nothing.
	fill := func(route string) (method, path string) {
		method, path, _ = strings.Cut(parameter.ReplaceAllString(strings.Replace(route, ":tenant", acme.Slug, 1), "none"), " ")
		return method, path
	}
	routes := realRoutes("/")
	leave := slices.Index(routes, "POST /t/:tenant/team/leave")
	routes = append(slices.Delete(routes, leave, leave+1), "POST /t/:tenant/team/leave")
	for _, route := range routes {
		method, path := fill(route)
		switch {
		case public.MatchString(route):
		case strings.HasPrefix(path, visit.APIPrefix), strings.HasPrefix(path, "/scim/"):
			owner.do(method, path, "").want(401)
		case personal.MatchString(route):
			f.anonymous().do(method, path, "").leadsToSignIn()
		case strings.HasPrefix(path, "/connect/"):
			f.anonymous().do(method, path, "").leadsToSignIn()
			api.do(method, path, "").leadsToSignIn()
			foreigner.do(method, path, "").want(404, "no tenant of that name")
			people[tenants.RoleViewer].do(method, path, "").want(403, "needs the role member")
			people[tenants.RoleMember].do(method, path, "").want(404, "no secret named")
		case strings.HasPrefix(path, "/operator"):
			f.anonymous().do(method, path, "").leadsToSignIn()
			owner.do(method, path, "").want(403, "Only the operator")
			operator.do(method, strings.Replace(path, acme.Slug, "none", 1), "").lacks("Only the operator")
		case strings.HasPrefix(path, "/t/"):
			f.anonymous().do(method, path, "").leadsToSignIn()
			api.do(method, path, "").leadsToSignIn()
			foreigner.do(method, path, "").want(404, "no tenant of that name")
			operator.do(method, path, "").want(404, "no tenant of that name")
			least := tenants.RoleTenantAdmin
			for _, promise := range slices.Backward(promised) {
				if regexp.MustCompile(promise.routes).MatchString(strings.Replace(route, "/t/:tenant", "", 1)) {
					least = promise.least
				}
			}
			for _, role := range tenants.MemberRoles {
				got := people[role].do(method, path, "")
				if refused := got.Code == http.StatusForbidden; refused != (slices.Index(tenants.MemberRoles, role) < slices.Index(tenants.MemberRoles, least)) || got.Code >= 500 {
					t.Errorf("%s needs the role %s, and the role %s got %d", route, least, role, got.Code)
				}
			}
		default:
			t.Errorf("%s is of no known kind", route)
		}
	}
	for route := range inorder.Map(roles.ByRoute) {
		if !slices.Contains(routes, strings.Replace(route, " ", " /t/:tenant", 1)) {
			t.Errorf("%s has a role, and is no route", route)
		}
	}
}

func (r reply) leadsToSignIn() {
	r.t.Helper()
	if to := r.want(http.StatusSeeOther).Header().Get("Location"); !strings.HasPrefix(to, "/sign-in") {
		r.t.Fatalf("%s: leads to %q", r.request, to)
	}
}
