package gateway_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
)

// pairs runs a test with a client of each era and a server of each.
func pairs(t *testing.T, s *stack, isolation string, test func(t *testing.T, c *client, revision, server string)) {
	for _, era := range []string{probe.Handshake, probe.Stateless} {
		server := s.features(t, era, isolation)
		for _, revision := range []string{newest, stateless} {
			t.Run(revision+" to "+era, func(t *testing.T) { test(t, s.client(t).at(server), revision, server) })
		}
	}
}

func testEveryFeatureInEveryPair(t *testing.T, s *stack) {
	pairs(t, s, "session", func(t *testing.T, c *client, revision, _ string) {
		p := c.peer(revision)
		missing := "-32602"
		if p.stateless {
			p.ask("server/discover", "{}", "Count first.", `"2026-07-28"`, `"name":"features"`, `"resultType":"complete"`, `"ttlMs"`)
			p.expect(p.send("ping", "{}"), http.StatusNotFound, "-32601")
		} else {
			p.ask("ping", "{}", `"result":{}`)
			p.ask("logging/setLevel", `{"level":"warning"}`, `"result":{}`)
			missing = `"error"`
		}
		p.is(p.tool("count", "{}")+p.tool("count", "{}"), "12")
		p.ask("tools/list", "{}", `"nextCursor":"10"`)
		p.ask("tools/list", `{"cursor":"10"}`, "longlong", `"x-unknown"`)
		p.ask("prompts/get", `{"name":"greet"}`, "prompt greet")
		p.ask("resources/read", `{"uri":"note://a"}`, " note")
		p.ask("resources/read", `{"uri":"other://a"}`, missing, "no such note")
		p.ask("completion/complete", `{"ref":{"type":"ref/prompt","name":"greet"}}`, `["greet"]`)
		p.contains(p.elicit("ask"), "accept,decline")

		logged := p.send("tools/call", `{"name":"log","arguments":{"level":"error"},"_meta":{"io.modelcontextprotocol/logLevel":"warning"}}`)
		p.contains(logged.event(), "logged at error")
		changes := p.watching("note://a")
		p.is(p.tool("touch", `{"uri":"note://a"}`), "true")
		p.contains(changes.event(), "resources/updated", "note://a")
		p.tool("grow", "{}")
		p.contains(changes.event(), "tools/list_changed")

		// Hanging up is how a stateless client cancels.
		leaver, leaving := p, *p.client
		var leave context.CancelFunc
		leaver.client = &leaving
		leaving.ctx, leave = context.WithCancel(p.ctx)
		leaver.holding("left")
		if leave(); !p.stateless {
			p.expect(p.do(post, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1,"reason":"the client is gone"}}`), 202)
		}
		harness.Until(t, "the server hears of it", func() bool { return strings.Contains(p.tool("received", "{}"), "the client is gone") })
		p.ask("tools/call", `{"name":"count","arguments":{"n":12345678901234567890.10},"x-new":1e400}`, `"3"`)
		p.contains(p.tool("received", "{}"), `{"n":12345678901234567890.10},"x-new":1e400`)
	})
}

func testStatelessRules(t *testing.T, s *stack) {
	p := s.client(t).at(s.features(t, probe.Handshake, "session")).peer(stateless)
	count := callOf("count", "{}")
	for _, wrong := range [][]string{{"Mcp-Name", "received"}, {"Mcp-Method", "tools/list"}, {"Mcp-Protocol-Version", newest}} {
		p.expect(p.send("tools/call", count, wrong...), 400, "-32020", `"id":1`)
	}
	region := callOf("region", `{"region":"漢"}`)
	p.expect(p.send("tools/call", region), 400, "Mcp-Param-Region")
	p.expect(p.send("tools/call", region, "Mcp-Param-Region", "west"), 400, "-32020")
	p.expect(p.send("tools/call", region, "Mcp-Param-Region", "=?base64?5ryi?="), 200, "漢")
	p.expect(p.send("tools/call", count, "Bulkhead-Session", strings.Repeat("x", 257)), 400, "at most 256")
	p.expect(p.send("tools/call", `{"name":"received","Name":"count"}`), 200, "must be spelled")
	p.expect(p.do(post, `{"jsonrpc":"2.0","method":"tools/call","params":`+count+`}`, "Mcp-Protocol-Version", stateless), 202)
	p.expect(p.do(get, "", "Mcp-Protocol-Version", stateless), 405)
	p.is(p.tool("count", "{}"), "1")
	p.lacks(p.send("tools/call", callOf("log", `{"level":"error"}`)).text(), "logged")

	// A requestState is good once, for the same request, from the same conversation.
	first := p.ask("tools/call", callOf("ask", `{"label":"a"}`), "input_required")
	retry := func(as peer, label string, parts ...string) {
		t.Helper()
		params := rawjson.Parse(rawjson.Value(callOf("ask", `{"label":"`+label+`"}`))).Set(field(first, "result", "requestState"), "requestState")
		as.ask("tools/call", string(params.Set(rawjson.Quote("accept"), "inputResponses", "input-1", "action").Value()), parts...)
	}
	stranger := p
	stranger.label = "another"
	retry(stranger, "a", "-32602")
	retry(p, "b", "-32602")
	retry(p, "a", "input_required", "input-2")
	if r := s.newestRecord(t); !r.Continues || r.Sandbox == "" {
		t.Errorf("a request that only brought an answer would be billed as a call: %+v", r)
	}
	retry(p, "a", "-32602")

	p.capabilities = "{}"
	p.contains(p.tool("ask", `{"label":"a"}`), "does not support elicitation/create")
	old := p.at(s.features(t, probe.Stateless, "session")).open(newest)
	p.expect(old.do(post, toolCall("1", "ask", "{}")), 200, "this client does not support")
}

func testHTTPAndSSE(t *testing.T, s *stack) {
	c := s.client(t).at(s.features(t, probe.Stateless, "session"))
	base, _, _ := strings.Cut(c.url, "/mcp")
	byHost := strings.Replace(base, "127.0.0.1", "stateless-session--acme.bulkhead.localhost", 1)
	for url, tool := range inorder.Map(map[string]string{c.url: "ask", c.url + "/sse": "ask", byHost + "/sse": "ask", c.at("").url: "stateless-session__ask"}) {
		official := mcp.NewClient(&mcp.Implementation{Name: "old", Version: "1"}, &mcp.ClientOptions{
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "decline"}, nil
			},
		})
		transport := &mcp.SSEClientTransport{Endpoint: url, HTTPClient: instance.HTTPClient(c.key)}
		session := must(official.Connect(c.ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: "2024-11-05"}))
		c.contains(session.InitializeResult().ProtocolVersion+harness.Call(t, session, tool, map[string]any{"label": "x"}), "2024-11-05decline,decline")
		s.expect(t, "stateless-session", 1, 0)
		_ = session.Close()
		s.until(t, "stateless-session", 0, 0)
	}

	events := c.at("probe").do(get, "")
	poster := *c
	poster.url = base + events.event()
	c.expect(poster.fresh(t, s).do(post, initialize("2024-11-05")), 404, "session_not_found")
	c.expect(poster.do(post, ping), 202)
	c.contains(events.event(), "Send initialize first")
	c.expect(poster.do(post, initialize("2024-11-05")), 202)
	c.contains(events.event(), `"name":"probe"`)
}

// eventID returns the id of a stream's next event.
func (r reply) eventID() string {
	for {
		line, err := r.body.ReadString('\n')
		if id, ok := strings.CutPrefix(line, "id: "); ok || err != nil {
			return strings.TrimSpace(id)
		}
	}
}

func testResumption(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	leaver := *c
	var leave context.CancelFunc
	leaver.ctx, leave = context.WithCancel(c.ctx)
	// The call says nothing, so its first event is there only to be resumed from.
	primed := leaver.do(post, toolCall(`"slow"`, "hold", `{"text":"kept"}`)).eventID()
	leave()
	c.call("release", "{}")
	c.expect(c.open(newest).do(get, "", "Last-Event-ID", primed), 400, "can't be resumed")
	c.expect(c.do(get, "", "Last-Event-ID", primed), 200, `"id":"slow"`, `"text":"kept"`)

	first := c.do(get, "")
	c.call("notify", `{"method":"notifications/counted","count":3}`)
	resumed := c.do(get, "", "Last-Event-ID", first.eventID())
	c.contains(resumed.event(), `"n":1`)
	last := resumed.eventID()
	c.contains(resumed.event(), `"n":2`)

	// Only the newest 256 are kept, and the reply above is one of them.
	c.call("notify", `{"method":"notifications/counted","count":300}`)
	for !strings.Contains(resumed.event(), `"n":299`) {
		if c.ctx.Err() != nil {
			t.Fatal("the stream ended early")
		}
	}
	c.contains(c.do(get, "", "Last-Event-ID", last).event(), `"n":45`)
}
