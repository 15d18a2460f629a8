package web

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// leastRoles says who may use a tenant's routes. One that is not here needs an admin,
// so a new route is closed until someone decides otherwise.
var leastRoles = byRoute(map[tenants.MemberRole][]string{
	tenants.RoleViewer: {
		"GET /", "GET /overview", "GET /servers", "GET /servers/:server", "GET /servers/:server/build", "GET /servers/:server/build/log", "GET /servers/:server/review",
		"GET /servers/:server/sandboxes", "GET /servers/:server/network", "GET /servers/:server/blocked", "GET /pools",
		"GET /policy", "GET /policy/data", "GET /policy/limits", "GET /policy/read-only", "GET /policy/versions", "GET /policy/guardrails",
		"GET /audit", "GET /audit/records/:seq", "GET /audit/export", "GET /alerts", "GET /team", "POST /team/leave",
	},
	// The handlers keep anyone below an admin to their own keys.
	tenants.RoleMember:   {"GET /keys", "GET /new-key", "POST /new-key", "POST /keys/:id/revoke", "GET /servers/:server/playground", "POST /servers/:server/playground"},
	tenants.RoleApprover: {"GET /approvals", "GET /approvals/:approval", "POST /approvals/:approval/approve", "POST /approvals/:approval/reject"},
	tenants.RoleOwner:    {"GET /delete", "POST /delete"},
})

func byRoute(routes map[tenants.MemberRole][]string) map[string]tenants.MemberRole {
	least := map[string]tenants.MemberRole{}
	for role, list := range routes {
		for _, route := range list {
			least[route] = role
		}
	}
	return least
}

func leastRole(method, path string) tenants.MemberRole {
	return cmp.Or(leastRoles[method+" "+path], tenants.RoleTenantAdmin)
}

// tenantRoutes is the only way to add a route under a tenant, and puts its role's guard on it.
type tenantRoutes struct{ group fiber.Router }

func (r tenantRoutes) Get(path string, handler fiber.Handler) {
	r.group.Get(path, requireRole(leastRole(http.MethodGet, path)), handler)
}

func (r tenantRoutes) Post(path string, handler fiber.Handler) {
	r.group.Post(path, requireRole(leastRole(http.MethodPost, path)), handler)
}

func requireRole(least tenants.MemberRole) fiber.Handler {
	return func(c *fiber.Ctx) error {
		if err := visitOf(c).frame.Role.Require(least); err != nil {
			return err
		}
		return c.Next()
	}
}

var serverInPath = regexp.MustCompile(`^/servers/[^/]+`)

// mayOpen reports whether a tab is worth showing. It guards nothing.
func (v *visit) mayOpen(href string) bool {
	path, ofTenant := strings.CutPrefix(href, v.frame.Path(""))
	return !ofTenant || v.frame.Role.AtLeast(leastRole(http.MethodGet, serverInPath.ReplaceAllLiteralString(path, "/servers/:server")))
}

func (s *site) requireOperator(c *fiber.Ctx) error {
	if !visitOf(c).person.Account.Operator {
		return fault.New(fault.Forbidden, "operator_required", "Only the operator of this installation may do this.")
	}
	return c.Next()
}
