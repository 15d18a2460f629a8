package web

import (
	"net/http"
	"strings"
	"testing"

	"bulkhead/tenants"
)

func TestARefusalIsShownOnThePageThatLedToIt(t *testing.T) {
	f := newFixture(t)
	owner, api, _ := f.owner("acme")
	f.owner("other")
	api.addServer("one")
	from := func(page string) client { return owner.with("Referer", page) }
	from(testOrigin+"/t/acme/team").post("/t/acme/team/leave").want(409, `id="refusal"`, "only owner", "Invite someone", `data-address="/t/acme/team"`)
	from(testOrigin+"/t/acme/servers/one/settings").get("/t/acme/servers/one/data").want(409, "has no data folder", "Save changes")
	from(testOrigin+"/t/acme/keys").post("/t/acme/sandboxes/gone/resume").want(404, `id="refusal"`, "Create key")
	// No page is shown that the person could not open, that is another site's, or that is a download.
	for _, page := range []string{testOrigin + "/t/other/team", "http://elsewhere.example/t/acme/team", testOrigin + "/t/acme/audit/export", testOrigin + "/api/v1/members", "%"} {
		from(page).post("/t/acme/team/leave").want(409, "<h1>That can&#39;t be done now</h1>", "only owner").lacks("Invite someone")
	}
}

func TestSearchFindsOnlyWhatARoleMayOpen(t *testing.T) {
	f := newFixture(t)
	owner, api, _ := f.owner("acme")
	_, theirs, _ := f.owner("other")
	api.addServer("bird-server")
	theirs.addServer("bird-theirs")
	api.postKey(`{"name":"bird <b>key"}`)
	api.do(http.MethodPut, "/api/v1/secrets/bird-secret", `{"value":"bird-value","hosts":["api.test:443"]}`).want(200)
	api.do(http.MethodPut, "/api/v1/policy", `{"rules":[{"name":"bird-rule","when":"false","effect":"deny"}]}`).want(200)
	viewer := f.invited(owner, "bird@example.com", tenants.RoleViewer)
	owner.get("/t/acme/search?find=BIRD").want(200, "bird-server", "bird &lt;b&gt;key", "bird-secret", "bird-rule", "bird@example.com").lacks("bird-theirs").lacks("bird-value")
	viewer.get("/t/acme/search?find=bird").want(200, "bird-server", "bird-rule").lacks("bird-secret").lacks("key</span>").lacks("&lt;b&gt;")
	owner.get("/t/acme/search?find=+bird-secret+").leadsTo("/t/acme/secret?name=bird-secret")
	viewer.get("/t/acme/search?find=secrets").want(200, "Nothing has that")
}

func TestAnInvitationLapsesWithItsSendersRole(t *testing.T) {
	f := newFixture(t)
	owner, api, _ := f.owner("acme")
	admin := f.invited(owner, "admin@example.com", tenants.RoleTenantAdmin)
	link, role := "/join?token="+admin.invite("guest@example.com", tenants.RoleMember), api.memberPath("admin@example.com")+"/role"
	f.anonymous().get(link).want(200)
	for _, now := range []string{"member", "admin"} {
		owner.post(role, "role", now).want(303)
		f.anonymous().get(link).want(404, "lapsed")
		owner.get("/t/acme/team").want(200, "guest@example.com", "Lapsed")
	}
	f.anonymous().get("/join?token=" + admin.invite("guest@example.com", tenants.RoleMember)).want(200)

	t.Log("Only an owner undoes the invitation of an owner.")
	link = "/join?token=" + owner.invite("heir@example.com", tenants.RoleOwner)
	withdraw := owner.get("/t/acme/team").find(`action="([^"]+)"><button[^>]+invitation to heir`)
	admin.get("/t/acme/team").want(200, "heir@example.com").lacks(withdraw)
	admin.post(withdraw).want(403, "only an owner")
	admin.post("/t/acme/team/invite", "email", "heir@example.com", "role", "viewer").want(403, "only an owner")
	f.anonymous().get(link).want(200)
	owner.post(withdraw).want(303)
	f.anonymous().get(link).want(404)
}

func TestANewPasswordIsNotThrottledForGuessesAtTheOld(t *testing.T) {
	f := newFixture(t)
	f.owner("acme")
	signIn := func(password string) reply {
		return f.anonymous().post("/sign-in", "email", "acme@example.com", "password", password)
	}
	for range 5 {
		signIn("a wrong guess").want(422)
	}
	signIn(testPassword).want(429)
	token, err := f.Accounts.StartReset(t.Context(), "acme@example.com")
	must(t, err)
	f.anonymous().post("/reset-password", "token", token, "password", "the second password").want(303)
	signIn("the second password").want(303)
}

func TestATerminalOpensOnlyFromItsOwnSite(t *testing.T) {
	owner, _, _ := newFixture(t).owner("acme")
	upgrading := owner.with("Upgrade", "websocket")
	upgrading.get("/t/acme/sandboxes/none/terminal").want(404)
	for _, origins := range [][]string{nil, {"http://one--acme.bulkhead.localhost:8080"}} {
		if got := upgrading.with("Origin", origins...).get("/t/acme/sandboxes/none/terminal").want(400); !strings.Contains(got.Body.String(), "is for the terminal") {
			t.Errorf("from %v: %s", origins, got.Body)
		}
	}
}
