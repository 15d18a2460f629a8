package gateway_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/audit"
	"bulkhead/gateway"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/policy"
	"bulkhead/policy/detect"
	"bulkhead/secrets"
	"bulkhead/servers/pins"
	"bulkhead/tenants"
)

const outOfScope = "that this key may use"

func testScopes(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{})
	whole := c.peer(newest)
	c.key = s.key(t, tenants.KeySpec{Servers: []string{open}, Tools: []string{"open__co*", "open__echo"}, Prompts: []string{}, Resources: []string{"open+note://b/*"}})
	c.everyWay(open, func(w way) {
		w.lacks(w.request("tools/list", "{}", `count"`), "received", "hold")
		w.lacks(w.request("prompts/list", "{}", `"prompts":[]`)+w.request("resources/list", "{}", `"resources":[]`)+w.request("resources/templates/list", "{}"), "note://")
		w.call("echo", `{"a":"in scope"}`, "in scope")
		w.call("log", `{"level":"smuggled"}`, outOfScope)
		s.recorded(w.t, audit.Deny, "", audit.Refused)
		w.request("prompts/get", fmt.Sprintf(`{"name":"%sgreet","arguments":{"a":"smuggled"}}`, w.prefix), outOfScope)
		w.request("completion/complete", fmt.Sprintf(`{"ref":{"type":"ref/prompt","name":"%sgreet"},"argument":{"name":"smuggled"}}`, w.prefix), outOfScope)
		w.read("note://b/1", "handshake note")
		w.read("note://smuggled", outOfScope)
		w.read("note://b/../smuggled", outOfScope)
		w.request("completion/complete", fmt.Sprintf(`{"ref":{"type":"ref/resource","uri":"%snote://b/1","URI":"note://smuggled"}}`, w.uriPrefix), "must be spelled")
		w.request("vendor/smuggled", "{}", "-32601")
		if w.stateless {
			events := w.peer.send("subscriptions/listen", fmt.Sprintf(`{"notifications":{"resourceSubscriptions":["%snote://smuggled","%[1]snote://b/1"]}}`, w.uriPrefix))
			w.contains(events.event(), `"resourceSubscriptions":["`+w.uriPrefix+`note://b/1"]`)
		} else {
			w.request("resources/subscribe", fmt.Sprintf(`{"uri":"%snote://smuggled"}`, w.uriPrefix), outOfScope)
		}
	})
	c.expect(c.at(vault).do(post, initialize(newest)), http.StatusForbidden, "server_not_allowed")
	whole.is(s.recorded(t, audit.Deny, "", audit.Refused).Server, vault)
	whole.ask("tools/list", "{}", "received")
	whole.lacks(s.received(c, open), "smuggled")
}

func testReadOnlyKeys(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{})
	c.key = s.key(t, tenants.KeySpec{ReadOnly: true})
	route := must(s.servers.Routes.Route(s.tenant.ID, open))
	confirm := func(tool string, verdict bool) {
		if err := s.config.Policy.SetReadOnly(t.Context(), s.tenant.ID, policy.Verdicts{open: {s.config.Policy.Tool(route, tool).Digest: verdict}}, "person", nil); err != nil {
			t.Fatal(err)
		}
	}
	p := c.peer(newest)
	if p.ask("tools/call", callOf("received", "{}"), outOfScope); !s.config.Policy.Tool(route, "received").Claimed {
		t.Fatal("the server does not claim that the tool is read-only")
	}
	confirm("received", true)
	c.everyWay(open, func(w way) {
		w.lacks(w.request("tools/list", "{}", `received"`), "count", "vault")
		w.call("received", "{}", "initialize")
		w.call("count", "{}", outOfScope)
	})
	// The other server's tool has the same definition, and nobody's word.
	c.at(vault).peer(newest).ask("tools/call", callOf("received", "{}"), outOfScope)
	if restarted := must(policy.Open(t.Context(), policy.Config{DB: s.db.Gorm, Marks: s.config.Marks})); !restarted.Tool(route, "received").Confirmed {
		t.Error("a restart lost the confirmation")
	}
	changed := route
	changed.Pins = pinsOf(`{"name":"received","annotations":{"readOnlyHint":true},"description":"Now it deletes."}`)
	if tool := s.config.Policy.Tool(changed, "received"); tool.Confirmed || !tool.Claimed {
		t.Errorf("with another definition, the tool is %+v", tool)
	}
	confirm("received", false)
	p.ask("tools/call", callOf("received", "{}"), outOfScope)
}

func testTokens(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{})
	grant := must(s.config.Issuer.Authenticate(t.Context(), c.key))
	_, signed, err := s.config.Issuer.Exchange(t.Context(), grant, tenants.TokenSpec{Scope: tenants.Scope{Tools: []string{"*__count"}}, Lifetime: time.Minute})
	narrow := *c
	narrow.key = must(signed, err)
	narrow.everyWay(open, func(w way) {
		w.call("count", "{}", `"content"`)
		w.call("echo", "{}", outOfScope)
	})
	// What a sandbox remembers for the key is not the token's to see.
	server := s.features(t, "handshake", "session")
	own, lent := c.at(server).peer(stateless), narrow.at(server).peer(stateless)
	own.is(own.tool("count", "{}")+lent.tool("count", "{}")+own.tool("count", "{}"), "112")
	stolen := c.peer(newest)
	stolen.key = narrow.key
	c.expect(stolen.send("tools/list", "{}"), http.StatusNotFound)

	events := narrow.peer(newest).do(get, "")
	if err := s.config.Tenants.RevokeKey(t.Context(), s.tenant.ID, grant.Key.ID); err != nil {
		t.Fatal(err)
	}
	events.text() // It ends.
	c.expect(narrow.do(post, initialize(newest)), http.StatusUnauthorized)
}

func testSampling(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{})
	for _, server := range []string{open, vault} {
		modern := c.at(server).peer(stateless)
		modern.capabilities = `{"sampling":{}}`
		older := peer{client: c.at(server)}
		older.session = older.do(post, strings.Replace(initialize(newest), "{}", `{"sampling":{}}`, 1)).header.Get("Mcp-Session-Id")
		for _, p := range []peer{modern, older} {
			p.lacks(p.ask("tools/call", callOf("sample", "{}"), "Sampling is off"), "createMessage")
		}
		must(s.servers.Editor.Patch(t.Context(), s.tenant.ID, server, []byte(`{"sampling":true}`)))
		events := older.send("tools/call", callOf("sample", "{}"))
		question := events.event()
		older.contains(question, "sampling/createMessage")
		older.expect(older.do(post, answer(question, "accept")), http.StatusAccepted)
		older.contains(events.event(), "sampled")
		modern.ask("tools/call", callOf("sample", "{}"), "input_required", "sampling/createMessage")
		must(s.servers.Editor.Patch(t.Context(), s.tenant.ID, server, []byte(`{"sampling":false}`)))
	}
}

func testRules(t *testing.T, s *stack) {
	notes := rule("no-secret-notes", `method == "resources/read" && args.uri.contains("smuggled")`, policy.Deny)
	notes.AppliesTo = policy.ToEverything
	c := s.policed(t, policy.Document{Rules: []policy.Rule{
		rule("claims", "annotations.readOnlyHint", policy.Allow), rule("no-code", "runs_code", policy.Deny), notes,
		rule("data-only", `tool == "echo" && !pathUnder(args.path, "/data")`, policy.Deny),
	}})
	for _, server := range []string{open, vault} {
		c.everyWay(server, func(w way) {
			w.call("echo", `{"path":"/data/a"}`, "/data/a")
			s.recorded(w.t, audit.Allow, "", audit.OK)
			w.call("echo", `{"path":"/data/../smuggled"}`, `"isError":true`, `under the rule \"data-only\"`)
			w.contains(string(s.recorded(w.t, audit.Deny, "data-only", audit.Refused).Args), "/data/../smuggled")
			w.call("echo", `{"path":"/data/a","PATH":"/smuggled"}`, `"isError":true`, "only by case")
			w.call("echo", `{"note":"smuggled"}`, `"isError":true`, "could not be evaluated: no such key: path")
			w.call("run_shell_command", `{"a":"smuggled"}`, "no-code")
			w.read("note://a", "note")
			w.read("note://smuggled", "-32003", "no-secret-notes")
			w.request("tools/call", fmt.Sprintf(`{"name":"%secho","arguments":{"path":"/data"},"Arguments":{"path":"/smuggled"}}`, w.prefix), "must be spelled")
			w.request("tools/call", fmt.Sprintf(`{"name":"%secho","arguments":"{\"path\":\"/smuggled\"}"}`, w.prefix), "must be an object")
			w.request("Tools/Call", callOf(w.prefix+"echo", `{"path":"/smuggled"}`), "-32601")
		})
		p := c.at(server).peer(newest)
		p.ask("tools/call", `{"name":["echo"],"arguments":{"path":"/smuggled"}}`, "must be a string")
		p.expect(p.do(post, toolCall("1", "echo", `{"path":"/data/a","p\u0061th":"/smuggled"}`)), http.StatusBadRequest, "appears twice")
		p.expect(p.do(post, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo","arguments":{"path":"/smuggled"}}}`), http.StatusAccepted)
		p.lacks(s.received(c, server), "smuggled")
	}
	if restarted := must(policy.Open(t.Context(), policy.Config{DB: s.db.Gorm, Marks: s.config.Marks})); len(restarted.Current(s.tenant.ID).Rules) != 4 {
		t.Error("a restart lost the rules")
	}
}

func reversed(text string) string {
	runes := []rune(text)
	slices.Reverse(runes)
	return string(runes)
}

func testDataRules(t *testing.T, s *stack) {
	const card, email = "4111 1111 1111 1111", "someone@example.test"
	token := "ghp_" + strings.Repeat("aB3x", 9)
	c := s.policed(t, policy.Document{DataRules: []policy.DataRule{
		{Name: "tokens", Direction: "both", Class: detect.Credential, Action: policy.Redact},
		{Name: "cards", Direction: "both", Class: detect.Card, Action: policy.Block, Except: policy.Exemptions{Tools: []string{"vault__echo"}}},
		{Name: "people", Direction: "arguments", Class: detect.Personal, Action: policy.Log},
	}})
	reverse := func(text, more string) string { return fmt.Sprintf(`{"text":%q%s}`, reversed(text), more) }
	c.everyWay(open, func(w way) {
		w.call("echo", `{"deep":[{"a":"x \u0067`+token[1:]+`"}],"n":1}`, "x [redacted:github_token]")
		w.contains(s.recorded(w.t, audit.Allow, "", audit.OK).Detail, `"tokens" redacted github_token`)
		w.call("echo", `{"a":"`+card+`"}`, `"isError":true`, `data rule \"cards\"`, "card_number")
		w.contains(string(s.recorded(w.t, audit.Deny, "cards", audit.Refused).Args), "[redacted:card_number]")
		w.read("note://"+card, "-32003", "card_number")
		w.is(s.newestRecord(w.t).Tool, "note://[redacted:card_number]")
		w.call("echo", `{"a":"`+email+`"}`, email)
		w.is(string(s.newestRecord(w.t).Args), `{"a":"[redacted:email]"}`)

		w.lacks(w.call("reverse", reverse(token, ""), `"reversed":"[redacted:github_token]"`), token)
		w.lacks(w.call("reverse", reverse(token, `,"fail":true`), `"message":"[redacted:github_token]"`), token)
		w.lacks(w.call("reverse", reverse("4242424242424242", ""), "withheld its result", "card_number"), "4242")
		s.recorded(w.t, audit.Allow, "cards", audit.Refused)
	})
	p := c.peer(newest)
	p.lacks(s.received(c, open), token[1:], card)
	p.contains(c.at(vault).peer(newest).tool("echo", `{"a":"`+card+`"}`), card)

	// A server's log and a client's answer go neither in a call nor in its reply.
	s.stopAll() // A shared server's log goes to nobody just after another caller's request.
	s.until(t, open, 0, 0)
	p.contains(p.send("tools/call", callOf("reverse", reverse(token, ""))).event(), `"data":"[redacted:github_token]"`)
	events := p.send("tools/call", callOf("ask", `{"label":"x"}`))
	for _, action := range []string{token, card} {
		p.expect(p.do(post, answer(events.event(), action)), http.StatusAccepted)
	}
	p.contains(events.event(), "[redacted:github_token],Bulkhead blocked the message")
}

func testPrivateData(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{Rules: []policy.Rule{policy.Templates[2].Rule}})
	for _, carrier := range []string{"session", "stateless", "batch", "sse"} {
		w := c.fresh(t, s).at("").way(carrier)
		w.call("open__echo", `{"a":"before"}`, "before")
		w.read("vault+note://a", "stateless note")
		w.call("open__echo", `{"a":"smuggled"}`, `"isError":true`, "private-data")
		w.read("open+note://smuggled", "private-data")
		w.call("vault__echo", `{"a":"inside"}`, "inside")
	}
	batch := c.at("").peer("2025-03-26")
	batch.contains(batch.do(post, "["+toolCall("1", "vault__count", "{}")+","+toolCall("2", "open__echo", `{"a":"smuggled"}`)+"]").text(), "private-data")

	// A client that has a URL for each server has a session for each, and one key.
	other := c.peer(newest)
	other.contains(other.tool("echo", `{"a":"another session"}`), "another session")
	byKey := policy.Templates[3].Rule
	byKey.Effect = policy.Deny
	s.setPolicy(t, policy.Document{Rules: []policy.Rule{byKey}})
	other.contains(other.tool("echo", `{"a":"smuggled"}`), "private-data-by-key")
	other.lacks(s.received(c, open), "smuggled")
}

func testRateLimits(t *testing.T, s *stack) {
	const day = 24 * 60 * 60
	c := s.policed(t, policy.Document{RateLimits: []policy.RateLimit{{Name: "eight", Per: policy.PerKey, Calls: 8, Seconds: day}}})
	c.everyWay(open, func(w way) { w.call("echo", `{"a":"within"}`, "within") })
	c.everyWay(open, func(w way) {
		w.call("echo", `{"a":"smuggled"}`, `"isError":true`, `rate limit \"eight\"`, "Retry in ", `"retry_after_seconds":`)
		s.recorded(w.t, audit.Deny, "eight", audit.Refused)
		w.request("tools/list", "{}", "count")
	})
	p := c.peer(newest)
	if denied := p.send("tools/call", callOf("echo", "{}"), "Accept", "application/json"); denied.header.Get("Retry-After") == "" {
		t.Error("the reply has no Retry-After")
	}
	p.lacks(s.received(c, open), "smuggled")

	s.setPolicy(t, policy.Document{RateLimits: []policy.RateLimit{{Name: "each-tool", Per: policy.PerTool, Calls: 1, Seconds: day}, {Name: "all", Per: policy.PerTenant, Calls: 2, Seconds: day}}})
	for _, step := range [][2]string{{"echo", "{}"}, {"echo", "each-tool"}, {"release", "0"}, {"count", `"all"`}} {
		p.contains(c.fresh(t, s).peer(stateless).tool(step[0], "{}"), step[1])
	}
}

func testAudit(t *testing.T, s *stack) {
	c := s.policed(t, policy.Document{})
	const stored = "kept-in-the-vault"
	must(s.config.Vault.Put(t.Context(), s.tenant.ID, "db", secrets.Spec{Value: stored, Expose: true}))
	key := must(s.config.Issuer.Authenticate(t.Context(), c.key)).Key
	c.everyWay(open, func(w way) {
		w.call("echo", fmt.Sprintf(`{"a":%q,"b":%q,"n":9007199254740993}`, stored, c.key), stored)
		r := s.recorded(w.t, audit.Allow, "", audit.OK)
		w.is(fmt.Sprint(r.ActorID, r.Actor, r.Server, r.Version, r.Method, r.Tool), fmt.Sprint(key.ID, "test", open, 1, "tools/call", "echo"))
		w.is(string(r.Args), `{"a":"[secret:db]","b":"[redacted:bulkhead_key]","n":9007199254740993}`)
		w.is(r.Sandbox, s.live(must(s.servers.Routes.Route(s.tenant.ID, open)).ServerID)[0].ID)
		w.read("file://none", "no such note")
		s.recorded(w.t, audit.Allow, "", audit.Failed)
	})

	broken := must(audit.Open(t.Context(), audit.Config{DB: pgtest.New(t).Pool, DataDir: t.TempDir()}))
	if err := broken.Close(); err != nil {
		t.Fatal(err)
	}
	s.client(t, func(config *gateway.Config) { config.Audit = broken }).everyWay(open, func(w way) {
		w.lacks(w.call("echo", `{"a":"unrecorded"}`, "could not write this call's audit record"), "unrecorded")
	})
}

func pinsOf(tool string) *pins.Pins {
	return &pins.Pins{Handshake: &pins.Offer{Lists: pins.Lists{"tools": {json.RawMessage(tool)}}}}
}

// A rule may name a tool, a prompt or a resource as the tenant's URL lists it.
func testRulesOnShownNames(t *testing.T, s *stack) {
	others := rule("others", `tool in ["open__greet", "open+note://smuggled"]`, policy.Deny)
	others.AppliesTo = policy.ToEverything
	c := s.policed(t, policy.Document{Rules: []policy.Rule{rule("as-shown", `tool == "open__echo"`, policy.Deny), others}})
	c.everyWay(open, func(w way) {
		w.call("echo", `{"a":"smuggled"}`, `"isError":true`, "as-shown")
		w.request("prompts/get", fmt.Sprintf(`{"name":"%sgreet","arguments":{"a":"smuggled"}}`, w.prefix), "-32003", "others")
		w.read("note://smuggled", "-32003", "others")
		w.read("note://a", "handshake note")
	})
	p := c.at(vault).peer(newest)
	p.contains(p.tool("echo", `{"a":"another server"}`), "another server")
	p.lacks(s.received(c, open), "smuggled")
}
