package web

import (
	"net/http"
	"testing"
	"time"

	"github.com/google/uuid"

	"bulkhead/approval"
	"bulkhead/internal/inorder"
	"bulkhead/tenants"
	rest "bulkhead/web/api"
)

// holdFor makes an approval of a call with a key or a token, and returns its path below a tenant's.
func (f *fixture) holdFor(credential string) string {
	f.t.Helper()
	grant, err := f.Issuer.Authenticate(f.t.Context(), credential)
	must(f.t, err)
	ticket, err := f.Approvals.Ask(f.t.Context(), grant.Key, approval.Approval{
		Digest: []byte(uuid.NewString()), Server: "bank", Method: "tools/call", Tool: "pay", Arguments: "{}", Masked: "{}",
	}, time.Hour, func() bool { return true })
	must(f.t, err)
	ticket.Release()
	return "/approvals/" + ticket.ID
}

func TestNobodyApprovesTheirOwnCall(t *testing.T) {
	f := newFixture(t)
	owner, api, _ := f.owner("acme")
	bearer := func(key string) client { return f.anonymous().with("Authorization", "Bearer "+key) }
	member := f.invited(owner, "member@example.com", tenants.RoleMember)
	shared := owner.newKey()

	t.Log("The only approver may, since nobody else could.")
	owner.post("/t/acme" + f.holdFor(shared) + "/approve").want(303)

	approver := f.invited(owner, "approver@example.com", tenants.RoleApprover)
	personal := approver.newKey()
	admin := owner.post("/t/acme/new-key", "name", "Admin", "days", "7", "role", "admin").want(200).find(`(bh_[0-9a-f]{48})`)
	var descendant rest.KeyReply
	var token rest.TokenReply
	bearer(admin).do(http.MethodPost, "/api/v1/keys", `{"name":"made by a key"}`).want(201).into(&descendant)
	bearer(personal).do(http.MethodPost, "/api/v1/tokens", "").want(201).into(&token)
	for name, c := range inorder.Map(map[string]struct {
		credential, person string
		own, other         client
	}{
		"a personal key":             {personal, "approver@example.com", approver, owner},
		"its token":                  {token.Token, "approver@example.com", approver, owner},
		"a key that an admin made":   {shared, "acme@example.com", owner, approver},
		"an admin key":               {admin, "acme@example.com", owner, approver},
		"a key that such a key made": {descendant.Token, "acme@example.com", owner, approver},
	}) {
		t.Log(name)
		path := f.holdFor(c.credential)
		c.own.post("/t/acme"+path+"/approve").want(403, "your own")
		bearer(admin).do(http.MethodPost, "/t/acme"+path+"/approve", "")
		api.get("/api/v1"+path).want(200, `"status":"pending"`, `"person":"`+c.person+`"`)
		c.own.get("/t/acme"+path).want(200, path+"/reject").lacks(path + "/approve")
		c.other.get("/t/acme/approvals").want(200, path+"/approve", c.person)
		c.other.post("/t/acme" + path + "/approve").want(303)
		c.own.post("/t/acme" + f.holdFor(c.credential) + "/reject").want(303)
	}
	approver.post("/t/acme" + f.holdFor(member.newKey()) + "/approve").want(303)

	t.Log("A tenant can allow it, and restoring an earlier version takes that back.")
	api.do(http.MethodPut, "/api/v1/policy", `{"approval_seconds":60}`).want(200, `"self_approval":false`)
	api.do(http.MethodPut, "/api/v1/policy", `{"self_approval":true}`).want(200)
	api.do(http.MethodPut, "/api/v1/policy", `{"rules":[]}`).want(200, `"self_approval":true`)
	approver.post("/t/acme" + f.holdFor(personal) + "/approve").want(303)
	owner.post("/t/acme/policy/versions/1/restore").want(303)
	approver.post("/t/acme" + f.holdFor(personal) + "/approve").want(403)
}
