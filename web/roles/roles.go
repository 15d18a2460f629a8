// Package roles says which role each of a tenant's pages needs. A page that it doesn't list needs an admin.
package roles

import (
	"cmp"

	"bulkhead/tenants"
)

// ByRoute says who may use a tenant's routes. One that is not here needs an admin,
// so a new route is closed until someone decides otherwise.
var ByRoute = byRoute(map[tenants.MemberRole][]string{
	tenants.RoleViewer: {
		"GET /", "GET /search", "GET /search/suggestions", "GET /overview", "GET /servers", "GET /servers/:server", "GET /servers/:server/build", "GET /servers/:server/build/log", "GET /servers/:server/review",
		"GET /servers/:server/calls", "GET /servers/:server/sandboxes", "GET /servers/:server/network", "GET /pools", "GET /toolsets", "GET /toolsets/:name",
		"GET /policy", "GET /policy/data", "GET /policy/limits", "GET /policy/read-only", "GET /policy/versions", "GET /policy/guardrails",
		"GET /audit", "GET /audit/records/:seq", "GET /audit/export", "GET /alerts", "GET /team", "POST /team/leave",
	},
	// The handlers keep anyone below an admin to their own keys.
	tenants.RoleMember: {
		"GET /home", "GET /connections", "GET /keys", "GET /new-key", "POST /new-key", "POST /keys/:id/revoke", "GET /servers/:server/playground", "POST /servers/:server/playground",
		"GET /keys/:id", "GET /keys/:id/first-call", "GET /keys/:id/edit", "POST /keys/:id/edit", "GET /keys/:id/rotate", "POST /keys/:id/rotate", "POST /keys/:id/tokens/:token_id/revoke",
	},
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

// Least returns the lowest role that may use a route.
func Least(method, path string) tenants.MemberRole {
	return cmp.Or(ByRoute[method+" "+path], tenants.RoleTenantAdmin)
}
