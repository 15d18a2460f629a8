package web

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/tenants"
	rest "bulkhead/web/api"
	"bulkhead/web/auth"
)

// hold makes an approval, as a call to one of the tenant's servers would.
func (f *fixture) hold(tenant tenants.Tenant, server string) approval.Approval {
	f.t.Helper()
	ticket, err := f.Approvals.Ask(f.t.Context(), tenants.Key{ID: tenant.ID, TenantID: tenant.ID}, approval.Approval{
		Digest: []byte(server), Server: server, Method: "tools/call", Tool: "<b>pay</b>",
		Arguments: "{\"to\":\"a\u202eb\",\"amount\":9007199254740993}", Masked: "{}",
	}, time.Hour, func() bool { return true })
	must(f.t, err)
	ticket.Release()
	return ticket.Approval
}

func TestPolicyVersionsAndReplay(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	put := func(body string) reply { return api.do(http.MethodPut, "/api/v1/policy", body) }
	api.get("/api/v1/policy").want(200, `"version":0`, `"rules":[]`)
	put(`{"rules":[{"name":"a","when":"tool ==","effect":"deny"}]}`).want(422, "line 1, column 8", `"rules.0.when"`)
	put(`{"rules":[{"name":"a","if":"true"}]}`).want(422, `"rules.0.if"`)
	put(`{"rate_limits":[{"name":"slow","per":"key","calls":5,"seconds":60}]}`).want(200, `"version":1`, `"author":"key admin"`)
	second := put(`{"rules":[{"name":"no-x","when":"tool == 'x'","effect":"deny"}]}`).want(200, `"version":2`, "slow")
	put(second.Body.String()).want(200, `"version":2`)
	put(`{"rules":[],"base_version":1}`).want(409, "policy_changed")
	api.get("/api/v1/policy/versions?limit=1").want(200, "no-x", `"next_cursor":"2"`)
	api.get("/api/v1/policy/versions?cursor=2").want(200, "slow").lacks("no-x")

	api.addServer("one")
	for _, tool := range []string{"x", "y", "z"} {
		must(t, f.Audit.Record(audit.Record{TenantID: acme.ID, Kind: audit.Call, Actor: "agent", Server: "one", Method: "tools/call", Tool: tool, Args: []byte(`{"n":1}`), Decision: audit.Allow}))
	}
	api.do(http.MethodPost, "/api/v1/policy/replay", `{"rules":[{"name":"ask","when":"tool == 'y' && args.n == 1 && principal.name == 'agent'","effect":"approve"}]}`).
		want(200, `"calls":3,"changed":2`, `"now":{"effect":"deny","rule":"no-x"},"draft":{"effect":"allow"}`, `"draft":{"effect":"approve","rule":"ask"}`).lacks(`"z"`)
	api.get("/api/v1/policy").want(200, `"version":2`)

	rule := []string{"approval_seconds", "600", "rules.0.name", "<i>", "rules.0.effect", "deny", "rules.0.when", "tool == 'kept'"}
	browser.post("/t/acme/policy", append(rule, "base_version", "1")...).want(409, "kept", "&lt;i&gt;", "key admin changed the policy", `name="base_version" value="2"`)
	browser.post("/t/acme/policy", append(rule, "base_version", "2")...).leadsTo("/t/acme/policy?done=policy")
	browser.post("/t/acme/policy/limits", "base_version", "3", "rate_limits.0.name", "a", "rate_limits.0.per", "key", "rate_limits.0.calls", "1", "rate_limits.0.seconds", "1",
		"rate_limits.0.tools", "one__a\r\nnonsense").want(422, `id="field-rate_limits-0-tools-note" role="alert"`, "one__a\nnonsense")
	browser.post("/t/acme/policy/versions/2/restore").want(303)
	api.get("/api/v1/policy").want(200, `"version":4`, "no-x", "acme@example.com")
}

func TestALongListIsEditedInPages(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	form := []string{"approval_seconds", "600"}
	for i := range 25 {
		row := fmt.Sprint("rules.", i, ".")
		form = append(form, row+"name", fmt.Sprint("rule-", i), row+"effect", "deny", row+"when", fmt.Sprintf("tool ==\r\n'<%d>'", i))
	}
	send := func(path string, first ...string) reply {
		return browser.post("/t/acme/policy"+path, append(first, form...)...)
	}
	shown := func(i int) string { return fmt.Sprintf(`id="field-rules-%d-when"`, i) }
	send("", "base_version", "0").want(303)
	browser.get("/t/acme/policy").want(200, shown(9), "21–25", "name=\"rules.24.when\" value=\"tool ==\n&#39;&lt;24&gt;&#39;\"").lacks(shown(10))
	send("/draft", "do", "show 10").want(200, shown(10), shown(19), `name="first_row" value="10"`).lacks(shown(9)).lacks("Not saved")
	send("/draft", "do", "show 999", "rules.3.name", "edited").want(200, shown(24), `value="edited"`, "Not saved")
	send("/draft", "do", "remove 12", "first_row", "10").want(200, shown(12)).lacks("rule-12")
	send("/draft", "do", "swap 9", "first_row", "10").want(200, shown(9))
	send("/draft", "do", "add").want(200, shown(25))
	send("", "base_version", "1", "rules.17.when", "tool ==").want(422, `id="field-rules-17-when-note" role="alert"`, "rule-24")
	api.get("/api/v1/policy").want(200, `"version":1`, "rule-24")
}

func TestOnlyAPersonDecides(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	stranger, _, _ := f.owner("other")
	id := f.hold(acme, "bank").ID
	browser.get("/t/acme/approvals").want(200, "&lt;b&gt;pay", `a\u202eb`, "9007199254740993")
	for _, path := range []string{"/api/v1/approvals/" + id, "/api/v1/approvals/" + id + "/approve", "/t/acme/approvals/" + id + "/approve"} {
		api.do(http.MethodPost, path, `{"status":"approved"}`)
	}
	stranger.post("/t/other/approvals/" + id + "/approve").want(404)
	api.get("/api/v1/approvals?status=pending").want(200, id, `"amount":9007199254740993`)
	browser.post("/t/acme/approvals/"+id+"/reject", "note", strings.Repeat("n", approval.MaxNoteLength+1)).want(422)
	browser.post("/t/acme/approvals/"+id+"/reject", "note", "Not today").want(303)
	browser.post("/t/acme/approvals/"+id+"/approve").want(409, "acme@example.com has already rejected")
	api.get("/api/v1/approvals/"+id).want(200, `"status":"rejected"`, "Not today")
}

func TestTokensAndScopedKeys(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	var key rest.KeyReply
	var token rest.TokenReply
	api.do(http.MethodPost, "/api/v1/keys", `{"name":"a","role":"admin","tools":[]}`).want(422, `"field":"tools"`)
	api.do(http.MethodPost, "/api/v1/keys", `{"name":"a","tools":["one__get_*"],"resources":[]}`).want(201, `"tools":["one__get_*"],"prompts":null,"resources":[]`).into(&key)
	api.get("/api/v1/keys/"+key.ID).want(200, `"tools":["one__get_*"],"prompts":null,"resources":[]`)
	api.with("Authorization", "Bearer "+key.Token).do(http.MethodPost, "/api/v1/tokens", `{"ttl_seconds":60,"read_only":true}`).want(201)
	api.do(http.MethodPost, "/api/v1/tokens", `{"ttl_seconds":0}`).want(422, "ttl_seconds")
	api.do(http.MethodPost, "/api/v1/tokens", "").want(201).into(&token)
	api.with("Authorization", "Bearer "+token.Token).get("/api/v1/keys").want(403, "admin_key_required")
	browser.with("Cookie", auth.SignInCookie+"="+token.Token).get("/t/acme/keys").want(303)
	browser.post("/t/acme/new-key", "name", "b", "days", "7", "access", "some", "tools", "one__a").want(200)
	api.get("/api/v1/keys?limit=1").want(200, `"tools":["one__a"],"prompts":[],"resources":[]`)
}

func TestEveryVersionOfAPolicyCanBeRestored(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	api.do(http.MethodPut, "/api/v1/policy", `{"rules":[{"name":"first","when":"true","effect":"deny"}],"approval_seconds":5}`).want(200)
	browser.post(browser.get("/t/acme/policy/versions").want(200).find(`action="(/t/acme/policy/versions/0/restore[^"]*)"`)).want(303)
	api.get("/api/v1/policy").want(200, `"version":2`, `"rules":[]`, `"approval_seconds":600`)
	browser.post("/t/acme/policy/versions/1/restore").want(303)
	api.get("/api/v1/policy").want(200, `"version":3`, "first", `"approval_seconds":5`)
	api.get("/api/v1/policy/versions?limit=3").want(200, `"next_cursor":"1"`).lacks(`"version":0`)
	api.get("/api/v1/policy/versions?cursor=1").want(200, `"version":0`)
	api.get("/api/v1/policy/versions/0").want(200, `"rules":[]`)
	browser.post("/t/acme/policy/versions/zero/restore").want(404)
}
