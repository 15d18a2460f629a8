package gateway_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/revisions"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

// peer is a client of either era, which declares elicitation.
type peer struct {
	*client
	stateless bool
	// label is its Bulkhead-Session, and capabilities what it declares if stateless.
	label, capabilities string
}

// at returns a copy of the client for another server, or with "" for the tenant's URL.
func (c client) at(server string) *client {
	base, _, _ := strings.Cut(c.url, "/mcp/")
	c.url, c.session = strings.TrimSuffix(base+"/mcp/acme/"+server, "/"), ""
	return &c
}

// fresh returns a copy of the client for another test, with a key of its own.
func (c client) fresh(t *testing.T, s *stack) *client {
	c.t, c.ctx, c.key = t, harness.Context(t), s.key(t, tenants.KeySpec{})
	return &c
}

func (c client) peer(revision string) peer {
	c.t.Helper()
	if revision == stateless {
		return peer{client: &c, stateless: true}
	}
	c.session = ""
	opened := c.do(post, strings.Replace(initialize(revision), "{}", `{"elicitation":{}}`, 1))
	c.session = opened.header.Get("Mcp-Session-Id")
	c.expect(opened, http.StatusOK, `"protocolVersion":"`+revision+`"`, `"serverInfo"`)
	c.expect(c.do(post, `{"jsonrpc":"2.0","method":"notifications/initialized"}`), http.StatusAccepted)
	return peer{client: &c}
}

// send makes a request with the id 1, as every other does.
func (p peer) send(method, params string, headers ...string) reply {
	p.t.Helper()
	body := rawjson.Parse(rawjson.Value(params))
	if p.stateless {
		body = body.Set(rawjson.Quote(stateless), "_meta", revisions.MetaRevision).
			Set(rawjson.Value(cmp.Or(p.capabilities, `{"elicitation":{}}`)), "_meta", revisions.MetaCapabilities)
		name := revisions.EncodeHeader(rawjson.Text(body.Get(revisions.NameField(method))))
		headers = append([]string{"Mcp-Protocol-Version", stateless, "Mcp-Method", method, "Mcp-Name", name, "Bulkhead-Session", p.label}, headers...)
	}
	return p.do(post, fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, []byte(body.Value())), headers...)
}

// ask returns the reply to a request, which must have the given parts.
func (p peer) ask(method, params string, parts ...string) string {
	p.t.Helper()
	body := p.send(method, params, "Accept", "application/json").text()
	p.contains(body, parts...)
	return body
}

func callOf(tool, args string) string { return fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, args) }

// tool returns the text of a call that must succeed.
func (p peer) tool(name, args string) string {
	p.t.Helper()
	content := rawjson.Elements(field(p.ask("tools/call", callOf(name, args), `"content"`), "result", "content"))
	return rawjson.Text(rawjson.Get(content[0], "text"))
}

func (p peer) is(got, want string) {
	p.t.Helper()
	if got != want {
		p.t.Fatalf("got %.500q, want %q", got, want)
	}
}

func (p peer) lacks(text string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			p.t.Fatalf("%.1500q has %q", text, part)
		}
	}
}

func field(message string, path ...string) rawjson.Value {
	return rawjson.Get(rawjson.Value(message), path...)
}

// holding starts a call that waits for "release", with a token that every other has too.
func (p peer) holding(label string) reply {
	p.t.Helper()
	held := p.send("tools/call", fmt.Sprintf(`{"name":"hold","arguments":{"label":%q},"_meta":{"progressToken":"same"}}`, label))
	p.contains(held.event(), `"progressToken":"same"`, `"message":"`+label+`"`)
	return held
}

// elicit calls a tool that asks twice, accepts and then declines, and returns the reply.
func (p peer) elicit(tool string) string {
	p.t.Helper()
	call := callOf(tool, `{"label":"sure?"}`)
	if p.stateless {
		body := p.ask("tools/call", call)
		for _, action := range []string{"accept", "decline"} {
			p.contains(body, `"input_required"`, "sure?")
			retry := rawjson.Parse(rawjson.Value(call)).Set(field(body, "result", "requestState"), "requestState").
				Set(rawjson.Quote(action), "inputResponses", rawjson.Parse(field(body, "result", "inputRequests"))[0].Name, "action")
			body = p.ask("tools/call", string(retry.Value()))
		}
		return body
	}
	events := p.send("tools/call", call)
	for _, action := range []string{"accept", "decline"} {
		question := events.event()
		p.contains(question, "elicitation/create", "sure?")
		p.expect(p.do(post, answer(question, action)), http.StatusAccepted)
	}
	return events.event()
}

func answer(question, action string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"action":%q}}`, []byte(field(question, "id")), action)
}

// watching returns the stream that has list changes, and updates of a resource.
func (p peer) watching(uri string) reply {
	p.t.Helper()
	if !p.stateless {
		p.ask("resources/subscribe", fmt.Sprintf(`{"uri":%q}`, uri), `"result"`)
		return p.do(get, "")
	}
	events := p.send("subscriptions/listen", fmt.Sprintf(`{"notifications":{"toolsListChanged":true,"resourceSubscriptions":[%q]}}`, uri))
	p.contains(events.event(), "acknowledged", uri, `subscriptionId":1`)
	return events
}

// states counts a server's live sandboxes.
func (s *stack) states(server string) (running, asleep int) {
	for _, record := range s.live("") {
		if record.Server == server && record.State == sandboxes.Running {
			running++
		} else if record.Server == server {
			asleep++
		}
	}
	return running, asleep
}

func (s *stack) until(t *testing.T, server string, running, asleep int) {
	t.Helper()
	harness.Until(t, fmt.Sprintf("%s has %d sandboxes running and %d asleep", server, running, asleep), func() bool {
		r, a := s.states(server)
		return r == running && a == asleep
	})
}

func (s *stack) expect(t *testing.T, server string, running, asleep int) {
	t.Helper()
	if r, a := s.states(server); r != running || a != asleep {
		t.Fatalf("%s has %d sandboxes running and %d asleep, want %d and %d", server, r, a, running, asleep)
	}
}
