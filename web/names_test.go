package web

import (
	"net/http"
	"testing"

	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/jobs/jobstest"
	"bulkhead/servers/build"
	"bulkhead/tenants"
	rest "bulkhead/web/api"
)

// TestPinnedTools shares one build between the cases that need a server's real tools.
func TestPinnedTools(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	must(t, f.Servers.Start(t.Context()))
	t.Cleanup(f.Servers.Close)
	jobstest.Start(t, f.jobs)
	_, err := f.Servers.Editor.Create(t.Context(), acme.ID, probe.Policed("bank", probe.Handshake))
	must(t, err)
	must(t, f.Servers.Builds.FollowLog(t.Context(), acme.ID, "bank", 0, func(build.LogChunk) error { return nil }))
	for name, test := range inorder.Map(map[string]func(browser, api client, acme tenants.Tenant){
		"a refused form confirms nothing": testRefusedConfirmations,
		"names in a policy":               testNamesInAPolicy,
		"names in a key":                  testNamesInAKey,
	}) {
		t.Run(name, func(sub *testing.T) {
			f.t = sub
			defer func() { f.t = t }()
			test(browser, api, acme)
		})
	}
}

func testRefusedConfirmations(browser, api client, _ tenants.Tenant) {
	tool := browser.get("/t/acme/new-key").want(200).find(`name="read-only" value="(bank \w+)"`)
	nothingChanged := func() {
		api.get("/api/v1/policy/read-only-tools").want(200, "received").lacks(`"confirmed":true`)
		api.get("/api/v1/keys").want(200).lacks("Reader")
	}
	form := []string{"access", "read-only", "read-only", tool}
	browser.post("/t/acme/new-key", append(form, "name", " ", "days", "7")...).want(422)
	nothingChanged()
	browser.post("/t/acme/new-key", append(form, "name", "Reader", "days", "0")...).want(422)
	nothingChanged()
	for range 20 { // Servers are taken in any order.
		browser.post("/t/acme/new-key", append(form, "name", "Reader", "days", "7", "read-only", "gone 00")...).want(404)
		browser.post("/t/acme/policy/read-only", "read-only", tool, "read-only", "gone 00").want(404)
		nothingChanged()
	}
	browser.post("/t/acme/new-key", append(form, "name", "Reader", "days", "7")...).want(200)
	api.get("/api/v1/policy/read-only-tools").want(200, `"confirmed":true`)
	api.get("/api/v1/audit?q=read-only+tools").want(200, "POST /new-key", "received")
}

func testNamesInAPolicy(browser, api client, _ tenants.Tenant) {
	const document = `{"rules":[
		{"name":"shown","when":"tool == 'bank__echo' && principal.name != ''","effect":"approve"},
		{"name":"typo","when":"tool in ['count', 'ehco']","effect":"deny"},
		{"name":"later","when":"server == 'mail'","effect":"deny"}],
	 "rate_limits":[{"name":"slow","per":"key","calls":1,"seconds":1,"tools":["bank__re*","bank__sned"]}],
	 "data_rules":[{"name":"cards","direction":"both","class":"card","action":"block","except":{"tools":["bnak__*"]}}]}`
	api.do(http.MethodPost, "/api/v1/policy/replay", document).want(200, "ehco")
	saved := api.do(http.MethodPut, "/api/v1/policy", document).want(200, `"warnings":[`, `Rule \"typo\"`, `\"echo\"?`, `Rule \"later\"`, `Rate limit \"slow\"`, `Data rule \"cards\"`).lacks(`Rule \"shown\"`)
	api.do(http.MethodPut, "/api/v1/policy", saved.Body.String()).want(200)
	api.get("/api/v1/policy/matches").want(200,
		`{"list":"rules","name":"shown","count":1,"tools":["bank__echo"],"warnings":[]}`,
		`"name":"typo","count":1,"tools":["bank__count"]`, `"name":"later","count":0`, `"bank__received"`, `"bank__reverse"`)
	browser.get("/t/acme/policy").want(200, "bank__echo", "No pinned tool is named &#34;ehco&#34;", "No server is named &#34;mail&#34;")
	browser.get("/t/acme/policy/limits").want(200, "bank__reverse", "&#34;bank__sned&#34; matches no pinned tool")
	browser.get("/t/acme/policy/data").want(200, "&#34;bnak__*&#34; matches no pinned tool", "&#34;bank&#34;?")
	browser.post("/t/acme/policy/draft", "do", "add", "rules.0.name", "draft", "rules.0.effect", "deny", "rules.0.when", "tool == '<b>'").want(200, "named &#34;&lt;b&gt;&#34;")
	_, stranger, _ := api.f.owner("other")
	stranger.do(http.MethodPut, "/api/v1/policy", document).want(200, `Rule \"shown\"`)
	stranger.get("/api/v1/policy/matches").want(200).lacks("bank__count")
}

func testNamesInAKey(browser, api client, _ tenants.Tenant) {
	var key rest.KeyReply
	api.do(http.MethodPost, "/api/v1/keys", `{"name":"a","servers":["bank","mail"],"tools":["bank__echo","bank__cuont"],"prompts":["bank__greet","bank__gret"]}`).
		want(201, `"matches":{"count":1,"tools":["bank__echo"]`, `\"bank__cuont\" matches no pinned tool`, `\"bank__gret\" matches no pinned prompt`, `No server is named \"mail\"`).
		lacks(`\"bank__greet\" matches`).into(&key)
	api.get("/api/v1/keys/"+key.ID).want(200, "matches no pinned tool")
	api.do(http.MethodPost, "/api/v1/keys", `{"name":"b","servers":[],"tools":["bank__echo"]}`).want(201, `"count":0`, "not among the key's servers")
	api.do(http.MethodPost, "/api/v1/keys", `{"name":"c","tools":["*__echo"]}`).want(201, `"warnings":[]`)
	browser.post("/t/acme/new-key", "name", "d", "days", "7", "access", "some", "tools", "bank__rev*\nbank__nope").want(200, "bank__reverse", "&#34;bank__nope&#34; matches no pinned tool")
	browser.get("/t/acme/keys").want(200, "&#34;bank__cuont&#34; matches no pinned tool")
}
