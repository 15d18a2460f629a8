package web

import (
	"net/http"
	"testing"
	"time"

	"bulkhead/tenants"
	"bulkhead/web/auth"
)

func TestALinkEndsWithThePersonWhoSignedIt(t *testing.T) {
	f := newFixture(t)
	owner, api, acme := f.owner("acme")
	f.invited(owner, "admin@example.com", tenants.RoleTenantAdmin)
	path, accountID := api.memberPath("admin@"), api.get("/api/v1/members").find(`"id":"([\w-]+)","email":"admin@`)
	id, err := f.Tenants.AddLink(t.Context(), acme.ID, tenants.PreviewLink{SandboxID: "sb1", Port: 80, AccountID: &accountID, ExpiresAt: time.Now().Add(time.Hour)})
	must(t, err)
	tenantID, changed, err := f.Issuer.OpenLink(t.Context(), id)
	if tenantID != acme.ID || err != nil {
		t.Fatalf("an admin's link opens %q: %v", tenantID, err)
	}
	owner.post(path+"/role", "role", "member").want(303)
	select {
	case <-changed:
	default:
		t.Error("the link's streams were not told")
	}
	owner.post(path+"/role", "role", "admin").want(303)
	if _, _, err := f.Issuer.OpenLink(t.Context(), id); err == nil {
		t.Error("a link came back with its person's role")
	}
}

func TestPlantedCookiesSignNobodyInOrOut(t *testing.T) {
	f := newFixture(t)
	victim, _, _ := f.owner("acme")
	planter, _, _ := f.owner("other")
	own, planted := victim.header.Get("Cookie"), planter.header.Get("Cookie")
	victim.with("Cookie", auth.SignInCookie+"=junk; "+own).get("/account").want(200, "acme@example.com")
	victim.with("Cookie", planted+"; "+own).get("/account").leadsToSignIn()

	victim.origin = "http://bulkhead.localhost:8080"
	victim.with("Cookie", planted).get("/account").leadsToSignIn()
	victim.with("Cookie", planted+"; __Host-"+own).get("/account").want(http.StatusOK, "acme@example.com")
}
