package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/gateway"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

const (
	post      = http.MethodPost
	get       = http.MethodGet
	newest    = "2025-11-25"
	stateless = "2026-07-28"
	ping      = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
)

// TestGateway shares one database, runtime and build between its cases.
func TestGateway(t *testing.T) {
	s := newStack(t)
	for name, test := range inorder.Map(map[string]func(*testing.T, *stack){
		"official client":   testOfficialClient,
		"bad requests":      testBadRequests,
		"access":            testAccess,
		"raw relay":         testRawRelay,
		"same id twice":     testSameID,
		"batches":           testBatches,
		"cancellation":      testCancellation,
		"get stream":        testGetStream,
		"hostile output":    testHostileOutput,
		"last log lines":    testLogOfAnEndedSandbox,
		"stalled client":    testStalledClient,
		"session limits":    testSessionLimits,
		"timeouts, delete":  testTimeoutsAndDelete,
		"every pair":        testEveryFeatureInEveryPair,
		"stateless rules":   testStatelessRules,
		"http+sse":          testHTTPAndSSE,
		"resumption":        testResumption,
		"isolation modes":   testIsolationModes,
		"fifty first calls": testFiftyFirstCalls,
		"sharing":           testSharingCrossesNothing,
		"replacement":       testSharedServerIsReplaced,
		"one url":           testOneURLForAll,
		"toolsets":          testToolsets,
		"toolsets' keys":    testKeysOfToolsets,
		"toolsets' holds":   testHeldCallsOfToolsets,
		"toolsets' search":  testSearchingToolsets,
		"ended sessions":    testEndedSessions,
		"browser origins":   testBrowserOrigins,
		"disabled tools":    testDisabledTools,
		"subjects' ports":   testPreviewsOfSubjects,
		"rotation":          testRotationCutsStreams,
		"sleep and wake":    testSleepAndWake,
		"deferred start":    testDeferredStart,
		"deferred pins":     testDeferredPinCheck,
		"deferred, no room": testDeferredStartWithoutRoom,
		"scopes":            testScopes,
		"read-only keys":    testReadOnlyKeys,
		"tokens":            testTokens,
		"sampling":          testSampling,
		"rules":             testRules,
		"shown names":       testRulesOnShownNames,
		"data rules":        testDataRules,
		"private data":      testPrivateData,
		"rate limits":       testRateLimits,
		"approvals":         testApprovals,
		"subjects' holds":   testApprovalsOfSubjects,
		"subjects' budgets": testRulesAndBudgetsOfSubjects,
		"approval retries":  testApprovalRetries,
		"approval limits":   testApprovalsAndLimits,
		"audit":             testAudit,
		"never closed":      testSessionsThatAreNeverClosed,
	}) {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func testOfficialClient(t *testing.T, s *stack) {
	c := s.client(t)
	// With no revision given, the client probes with server/discover first.
	for asked, want := range inorder.Map(map[string]string{"": stateless, newest: newest, "2025-06-18": "2025-06-18", "2025-03-26": "2025-03-26"}) {
		session := must(instance.Connect(c.ctx, c.url, c.key, asked, &mcp.ClientOptions{
			ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "decline", Meta: mcp.Meta{"heard": r.Params.Message}}, nil
			},
		}))
		if got := session.InitializeResult().ProtocolVersion; got != want {
			t.Errorf("asking for %q settled on %s", asked, got)
		}
		params := map[string]any{"message": "sure?", "requestedSchema": map[string]any{"type": "object", "properties": map[string]any{}}}
		c.contains(harness.Call(t, session, "ask", map[string]any{"method": "elicitation/create", "params": params}), `"decline"`, `"heard":"sure?"`)
		if err := session.Close(); err != nil {
			t.Error(err)
		}
	}
}

func testBadRequests(t *testing.T, s *stack) {
	fresh := s.client(t, func(config *gateway.Config) { config.MaxMessageBytes = 10_000 })
	fresh.expect(fresh.do(post, ping), 400, "no session", `"id":1`)
	fresh.expect(fresh.do(get, "", "Mcp-Protocol-Version", newest), 400, "Mcp-Session-Id")
	fresh.expect(fresh.do(post, ping, "Mcp-Session-Id", "stale"), 404, "session_not_found")
	refused := fresh.do(post, initialize("refuse"))
	if fresh.expect(refused, 200, `"error"`); refused.header.Get("Mcp-Session-Id") != "" {
		t.Error("a refused handshake got a session")
	}

	c := fresh.open(newest)
	c.call("received", "{}")
	c.expect(c.do(post, `{"jsonrpc":`), 400, "-32700")
	c.expect(c.do(post, `{"jsonrpc":"2.0","id":1,"method":"ping","Method":"smuggled"}`), 400, "-32600")
	c.expect(c.do(post, toolCall("1", "echo", `{"text":"`+strings.Repeat("x", 10_000)+`"}`)), 413, "10000 bytes")
	c.expect(c.do(post, ping, "Content-Type", "text/plain"), 415)
	c.expect(c.do(post, ping, "Accept", "text/html"), 406)
	c.expect(c.do(http.MethodPut, ping), 405)
	c.expect(c.do(post, ping, "Mcp-Protocol-Version", "1999-01-01"), 400, newest)
	c.expect(c.do(post, "["+ping+"]"), 400, "no batches")
	c.expect(c.do(post, initialize(newest)), 200, "already initialized")
	c.expect(c.do(post, ping, "Mcp-Protocol-Version", newest, "Accept", "text/event-stream"), 200, "data: ", `"result":{}`)
	if seen := c.call("received", "{}"); strings.Count(seen, "\n") != 4 {
		t.Errorf("the server should have seen the handshake, one ping and the two calls:\n%s", seen)
	}
	c.expect(c.do(http.MethodDelete, ""), 204)
	c.expect(c.do(post, ping), 404)
}

func testAccess(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	as := func(key string) client { return client{t, c.ctx, c.url, key, c.session} }
	c.expect(as("").do(post, ping), 401)
	c.expect(as(c.key+"x").do(post, ping), 401)
	c.expect(as(s.key(t, tenants.KeySpec{Servers: []string{"other"}})).do(post, ping), 403, "server_not_allowed")
	sibling := as(s.key(t, tenants.KeySpec{Servers: []string{"probe"}}))
	for _, method := range []string{post, get, http.MethodDelete} {
		c.expect(sibling.do(method, ping), 404, "session_not_found")
	}
	sibling.open(newest)

	own, _, _ := strings.Cut(c.url, "/mcp")
	c.expect(c.do(post, ping, "Origin", "http://evil.test"), 403, "foreign_origin")
	c.expect(c.do(post, ping, "Origin", "null"), 403, "foreign_origin")
	c.expect(c.do(post, ping, "Origin", own), 200, `"result"`)

	byHost := *c
	byHost.url = strings.Replace(own, "127.0.0.1", "probe--acme.bulkhead.localhost", 1) + "/mcp"
	if seen := byHost.call("received", "{}"); strings.Contains(seen, c.key) || strings.Contains(seen, c.session) {
		t.Errorf("the server saw a credential:\n%s", seen)
	}
	byHost.url = strings.Replace(c.url, "127.0.0.1", "rebound.test", 1)
	c.expect(byHost.do(post, ping), 403, "unknown_host")
}

func testRawRelay(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	line := `{"x-new":true,"jsonrpc":"2.0","id":$ID,"result":{"n":12345678901234567890.10}}`
	request := "{\"x-own\":1e400,\n" + toolCall("90071992547409931", "raw", fmt.Sprintf(`{"line":%q}`, line))[1:]
	if got, want := c.do(post, request).text(), strings.Replace(line, "$ID", "90071992547409931", 1); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	c.contains(c.call("received", "{}"), `{"x-own":1e400, "jsonrpc"`)
}

func testSameID(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	first, second := c.hold("1", "first"), c.hold("1", "second")
	c.call("release", "{}")
	c.contains(first.event(), `"id":1,`, `"text":"first"`)
	c.contains(second.event(), `"id":1,`, `"text":"second"`)
	if more := first.event(); more != "" {
		t.Errorf("the stream went on after its reply: %s", more)
	}
}

func testBatches(t *testing.T, s *stack) {
	c := s.client(t).open("2025-03-26")
	batch := "[" + toolCall(`"a"`, "echo", `{"text":"A"}`) + `,{"jsonrpc":"2.0","method":"notifications/x"},` + toolCall(`"b"`, "echo", `{"text":"B"}`) + "]"
	a, b := `{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"A"}]}}`, `{"jsonrpc":"2.0","id":"b","result":{"content":[{"type":"text","text":"B"}]}}`
	c.expect(c.do(post, batch, "Accept", "application/json"), 200, "["+a+","+b+"]")
	c.expect(c.do(post, batch), 200, "data: "+a+"\n", "data: "+b+"\n")
	c.expect(c.do(post, `[{"jsonrpc":"2.0","method":"notifications/x"}]`), 202)
	c.expect(c.do(post, "["+ping+strings.Repeat(`,{"jsonrpc":"2.0","method":"notifications/last"}`, 99)+"]"), 200)
	if got := strings.Count(c.call("received", "{}"), "notifications/last"); got != 99 {
		t.Errorf("%d of 99 notifications after a batch's last request arrived", got)
	}

	// A server's batch is taken apart.
	line := `[{"jsonrpc":"2.0","method":"notifications/message"},` + strings.Repeat(" ", 200) + `{"jsonrpc":"2.0","id":$ID,"result":{}}]`
	c.expect(c.do(post, toolCall(`"c"`, "raw", fmt.Sprintf(`{"line":%q}`, line))), 200, `data: {"jsonrpc":"2.0","method"`, `data: {"jsonrpc":"2.0","id":"c",`)
}

func testCancellation(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	leaver := *c
	ctx, leave := context.WithCancel(c.ctx)
	leaver.ctx = ctx
	leaver.hold(`"left"`, "left")
	leave()

	held := c.hold(`"x"`, "cancelled")
	c.expect(c.do(post, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"\u0078","reason":"bored"}}`), 202)
	if got := held.event(); got != "" {
		t.Errorf("a cancelled call was answered: %s", got)
	}
	// The server knows the handshake as 1, the call that was left as 2, and this one as 3.
	seen := c.call("received", "{}")
	if c.contains(seen, `{"requestId":3,"reason":"bored"}`); strings.Count(seen, "notifications/cancelled") != 1 {
		t.Errorf("a disconnect cancelled a call:\n%s", seen)
	}
	c.contains(c.call("release", "{}"), "2")
}

func testGetStream(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	c.call("notify", `{"method":"notifications/early"}`)
	first := c.do(get, "")
	c.contains(first.event(), "notifications/early")
	second := c.do(get, "")
	if got := first.event(); got != "" {
		t.Errorf("the replaced stream got %s", got)
	}
	c.call("notify", `{"method":"notifications/tools/list_changed"}`)
	c.contains(second.event(), "list_changed")

	// A call's own stream carries the server's log, and its request.
	logged := c.do(post, toolCall("1", "notify", `{"method":"notifications/message"}`))
	c.contains(logged.event(), "notifications/message")
	c.contains(logged.event(), `"sent"`)
	asked := c.do(post, toolCall("2", "ask", `{"method":"roots/list"}`))
	id, _, _ := strings.Cut(strings.SplitN(asked.event(), `"id":`, 2)[1], ",")
	c.expect(c.do(post, `{"jsonrpc":"2.0","id":`+id+`,"result":{"roots":["mine"]}}`), 202)
	c.contains(asked.event(), `"id":2`, "mine")

	c.expect(c.do(http.MethodDelete, ""), 204)
	if got := second.event(); got != "" {
		t.Errorf("after the session's end: %s", got)
	}
}

func testHostileOutput(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	c.contains(c.call("noise", "{}"), "still here")
	c.contains(c.call("trickle", `{"text":"🙂漢"}`), "🙂漢")
	for _, size := range []int{65_000, 2 << 20, 20 << 20} {
		if got := len(c.call("big", fmt.Sprintf(`{"size":%d}`, size))); got != size {
			t.Errorf("a result of %d bytes arrived as %d", size, got)
		}
	}
	bystander := c.hold("7", "bystander")
	c.expect(c.do(post, toolCall("8", "big", fmt.Sprintf(`{"size":%d}`, 33<<20))), 200, `"id":8`, "larger than the limit")
	c.expect(c.do(post, toolCall("9", "raw", `{"line":"{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{\"n\":NaN}}"}`)), 200, `"id":9`, "not valid JSON")
	c.call("release", "{}")
	c.contains(bystander.event(), `"text":"bystander"`)

	live := s.live("")[0]
	harness.Until(t, "the log has stdout's noise and stderr", func() bool {
		log := must(s.config.Sandboxes.Logs(c.ctx, s.tenant.ID, live.ServerID))[0].Stderr
		return strings.Contains(log, "stdout: debug: hi\n") && strings.Contains(log, " red\n")
	})
	if live.Client != "raw 1" || live.Revision != newest || live.Requests != 9 {
		t.Errorf("the record is %+v", live)
	}
}

func testStalledClient(t *testing.T, s *stack) {
	c := s.client(t, func(config *gateway.Config) { config.StallTimeout = time.Second }).open(newest)
	const count = 600
	stalled := c.do(get, "")
	// The reply is behind 60 MB that nobody reads, so it comes only once that stream is dropped.
	c.call("notify", fmt.Sprintf(`{"method":"notifications/flood","count":%d,"size":100000}`, count))
	delivered := 0
	for stalled.event() != "" {
		delivered++
	}
	if delivered == 0 || delivered >= count {
		t.Errorf("the stalled stream got %d of %d messages", delivered, count)
	}
}

func testSessionLimits(t *testing.T, s *stack) {
	c := s.client(t, func(config *gateway.Config) { config.MaxSessionsPerKey, config.MaxSessionsPerTenant = 1, 2 })
	first := c.open(newest)
	first.call("received", "{}")
	c.expect(c.do(post, initialize(newest)), 429, "This key has 1")
	other := client{t, c.ctx, c.url, s.key(t, tenants.KeySpec{}), ""}
	other.open(newest).call("received", "{}")
	other.key = s.key(t, tenants.KeySpec{})
	c.expect(other.do(post, initialize(newest)), 429, "This tenant has 2")
	c.expect(first.do(http.MethodDelete, ""), 204)
	c.open(newest)
}

func testTimeoutsAndDelete(t *testing.T, s *stack) {
	def := probe.Definition("brief")
	def.Timeouts = spec.Timeouts{SleepSeconds: 60, IdleSeconds: 2, CallSeconds: 4}
	s.add(t, def)
	fresh := s.client(t, func(config *gateway.Config) { config.KeepAlive = 100 * time.Millisecond })
	fresh.url = strings.Replace(fresh.url, "/probe", "/brief", 1)

	c := fresh.open(newest)
	silent := c.do(get, "")
	// The call outlasts the idle limit without being reaped.
	c.contains(c.hold("1", "forever").event(), "-32001", "within 4s")
	harness.Until(t, "the server hears of the timeout", func() bool { return strings.Contains(c.call("received", "{}"), `"requestId":2`) })
	c.expect(silent, 200, ": keep-alive")
	c.expect(c.do(post, ping), 404)
	server := must(s.servers.Reader.Get(c.ctx, s.tenant.ID, "brief"))
	harness.Until(t, "the record says why", func() bool {
		return slices.ContainsFunc(must(s.config.Sandboxes.Logs(c.ctx, s.tenant.ID, server.ID)), func(r sandboxes.Record) bool {
			return r.EndReason == "The session was idle for 2s."
		})
	})

	held := fresh.open(newest).hold("1", "deleted")
	if err := s.servers.Editor.Delete(c.ctx, s.tenant.ID, "brief"); err != nil {
		t.Fatal(err)
	}
	c.contains(held.event(), `"error"`, "was deleted")
	c.expect(fresh.do(post, initialize(newest)), 404, "server_not_found")
}
