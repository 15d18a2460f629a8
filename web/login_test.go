package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/tenants"
)

const loginCallback = "http://127.0.0.1:4711/login"

func loginPath(pairs ...string) string {
	return authorizePath(tenants.LoginClientID, append([]string{"redirect_uri", loginCallback, "resource", ""}, pairs...)...)
}

// login returns the command line of the browser's person.
func (c client) login(access string) client {
	c.f.t.Helper()
	answer, err := url.Parse(c.post(loginPath(), "decision", "allow", "access", access).want(303).Header().Get("Location"))
	must(c.f.t, err)
	form := url.Values{"grant_type": {"authorization_code"}, "client_id": {tenants.LoginClientID}, "code": {answer.Query().Get("code")}, "code_verifier": {testVerifier}}
	var tokens oauthTokens
	c.f.anonymous().do(http.MethodPost, "/oauth/token", form.Encode()).want(200).into(&tokens)
	return c.f.anonymous().with("Authorization", "Bearer "+tokens.Access)
}

func TestALoginManagesOnlyWhileItsPersonIsAnAdmin(t *testing.T) {
	f := newFixture(t)
	owner, api, _ := f.owner("acme")
	f.owner("other")
	admin, member := f.invited(owner, "admin@example.com", tenants.RoleTenantAdmin), f.invited(owner, "member@example.com", tenants.RoleMember)
	admin.get(loginPath()).want(200, "Manage the tenant")
	member.get(loginPath()).want(200, "may call").lacks("Manage the tenant")
	admin.get(loginPath("redirect_uri", "https://elsewhere.test/login")).want(400)
	admin.post(loginPath("tenant", "other"), "decision", "allow").want(404)
	viewer := f.invited(owner, "viewer@example.com", tenants.RoleViewer)
	viewer.get(loginPath()).want(200, "may not call servers in any tenant")
	viewer.post(loginPath("tenant", "acme"), "decision", "allow").want(403)

	for _, limited := range []client{admin.login("calls"), member.login("all")} {
		limited.get("/api/v1/caller").want(200, `"acme"`)
		limited.get("/api/v1/servers").want(403, "can only call")
	}
	manager := admin.login("all")
	manager.addServer("one")
	admin.get("/account").want(200, "The command line, as an admin")
	manager.get("/api/v1/operator/tenants").want(401)
	api.get("/api/v1/audit").want(200, "to manage the tenant", `"person":"admin@example.com"`)
	owner.post(api.memberPath("admin@example.com")+"/role", "role", "member").want(303)
	manager.get("/api/v1/servers").want(403, "needs the role admin")
	manager.get("/api/v1/caller").want(200)
	owner.post(api.memberPath("admin@example.com") + "/remove").want(303)
	manager.get("/api/v1/caller").want(401)
}

func TestComputersReportToTheOperator(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	owner, api, _ := f.owner("acme")
	member := f.invited(owner, "member@example.com", tenants.RoleMember).login("")
	report := func(by client, name string, servers ...string) reply {
		return by.do(http.MethodPost, "/api/v1/computers", fmt.Sprintf(`{"name":%q,"servers":[%s]}`, name, strings.Join(servers, ",")))
	}
	const exposed = `{"client":"Zed","name":"<b>x","runs":"unsandboxed","package":{"ecosystem":"npm","name":"left-pad","version":"1.0.0"},"clear_secrets":2}`
	report(member, "laptop", exposed, exposed, `{"name":"hosted-one","runs":"bulkhead"}`).want(204)
	report(api, "laptop", strings.NewReplacer("unsandboxed", "container", ":2", ":0").Replace(exposed), `{"name":"script","runs":"unsandboxed"}`).want(204)
	operator.post("/operator/block", "package", "left-pad@1.0.0").want(303)
	const list = "/api/v1/operator/inventory/unhosted"
	rest := f.operatorKey(tenants.RoleOperator)
	rest.get(list).want(200, `"name":"left-pad","computers":2,"unsandboxed":1,"clear_secrets":1,"hosted":false,"blocked":true`, `"reporter":"member@example.com"`, `"name":"script","computers":1`).lacks("hosted-one")
	rest.get(list + "?tenant=other").want(200).lacks("left-pad")
	operator.get("/operator/inventory/unhosted").want(200, "&lt;b&gt;x", "2 secrets in clear")
	owner.get("/operator/inventory/unhosted").want(403)

	for server, want := range inorder.Map(map[string]string{
		`{"runs":"away"}`: "runs must be", `{"runs":"remote","env":{}}`: "no field", `{"runs":"remote","name":"a\u0000"}`: "one line",
		`{"runs":"remote","package":{"name":"a"}}`: "ecosystems", strings.Repeat(`{"runs":"remote"},`, 500) + "{}": "500 servers",
	}) {
		report(member, "laptop", server).want(422, want)
	}
	token := api.do(http.MethodPost, "/api/v1/tokens", `{"subject":"u"}`).want(201).find(`"token":"([^"]+)"`)
	report(api.with("Authorization", "Bearer "+token), "laptop").want(403, "key_required")
	report(api, "laptop").want(204)
	rest.get(list).want(200, `"name":"left-pad","computers":1`).lacks("script")
	for i := range 19 {
		report(member, fmt.Sprint(i), exposed).want(204)
	}
	report(member, "another", exposed).want(409, "20 computers")
	report(member, "laptop", exposed).want(204)
}
