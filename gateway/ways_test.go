package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/audit"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/policy"
)

// The servers of the tests of policy. "open" has a handshake and may reach the
// internet, and "vault" is stateless and private.
const open, vault = "open", "vault"

// policed returns a client of the server "open", under a policy that ends with the test.
func (s *stack) policed(t *testing.T, document policy.Document) *client {
	if _, err := s.servers.Routes.Route(s.tenant.ID, open); err != nil {
		reaching, private := probe.Policed(open, probe.Handshake), probe.Policed(vault, probe.Stateless)
		reaching.Egress.Allow, private.Private = []string{"nowhere.test:443"}, true
		s.add(t, reaching)
		s.add(t, private)
	}
	s.setPolicy(t, document)
	t.Cleanup(func() {
		s.setPolicy(t, policy.Document{Rules: []policy.Rule{}, DataRules: []policy.DataRule{}, RateLimits: []policy.RateLimit{}, ApprovalSeconds: policy.DefaultApprovalSeconds})
	})
	return s.client(t).at(open)
}

func (s *stack) setPolicy(t *testing.T, document policy.Document) {
	must(s.config.Policy.Save(context.WithoutCancel(t.Context()), s.tenant.ID, document, policy.AnyVersion, "test"))
}

func rule(name, when string, effect policy.Effect) policy.Rule {
	return policy.Rule{Name: name, When: when, Effect: effect}
}

// way is one of the routes by which a request can reach a server.
type way struct {
	peer
	// send returns once the gateway has the request, with a function that waits for the reply.
	send func(method, params string) (reply func() string)
	// prefix and uriPrefix are what its URL puts before a server's own names.
	prefix, uriPrefix string
}

func (w way) request(method, params string, parts ...string) string {
	w.t.Helper()
	reply := w.send(method, params)()
	w.contains(reply, parts...)
	return reply
}

func (w way) call(tool, args string, parts ...string) string {
	w.t.Helper()
	return w.request("tools/call", callOf(w.prefix+tool, args), parts...)
}

func (w way) read(uri string, parts ...string) string {
	w.t.Helper()
	return w.request("resources/read", fmt.Sprintf(`{"uri":%q}`, w.uriPrefix+uri), parts...)
}

// everyWay runs a test at the server's URL and at the tenant's, in each of the four
// ways that MCP's revisions carry a request.
func (c client) everyWay(server string, test func(way)) {
	for _, url := range []string{server, ""} {
		for _, carrier := range []string{"session", "stateless", "batch", "sse"} {
			c.t.Run(fmt.Sprintf("%s at %q", carrier, url), func(t *testing.T) {
				c := *c.at(url)
				c.t, c.ctx = t, harness.Context(t)
				w := c.way(carrier)
				if url == "" {
					w.prefix, w.uriPrefix = server+"__", server+"+"
				}
				test(w)
			})
		}
	}
}

func (c client) way(carrier string) (w way) {
	message := func(method, params string) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
	}
	// until skips what a stream has before the reply.
	until := func(events reply) func() string {
		return func() string {
			if !strings.HasPrefix(events.header.Get("Content-Type"), "text/event-stream") {
				return events.text()
			}
			for {
				if event := events.event(); event == "" || string(field(event, "id")) == "1" {
					return event
				}
			}
		}
	}
	switch carrier {
	case "session", "stateless":
		w.peer = c.peer(map[string]string{"session": newest, "stateless": stateless}[carrier])
		w.send = func(method, params string) func() string { return until(w.peer.send(method, params)) }
	case "batch":
		w.peer = c.peer("2025-03-26")
		w.send = func(method, params string) func() string {
			return until(w.do(post, `[{"jsonrpc":"2.0","id":2,"method":"ping"},`+message(method, params)+`]`))
		}
	default:
		events := c.do(get, "")
		base, _, _ := strings.Cut(c.url, "/mcp/")
		c.url = base + events.event()
		c.expect(c.do(post, initialize("2024-11-05")), http.StatusAccepted)
		events.event()
		w.peer = peer{client: &c}
		w.send = func(method, params string) func() string {
			c.expect(c.do(post, message(method, params)), http.StatusAccepted)
			return until(events)
		}
	}
	return w
}

// received returns all that has reached a server, as the server tells it.
func (s *stack) received(c *client, server string) string {
	c.t.Helper()
	return c.fresh(c.t, s).at(server).peer(newest).tool("received", "{}")
}

// newestRecord returns the tenant's last audit record.
func (s *stack) newestRecord(t *testing.T) audit.Record {
	return must(s.config.Audit.Search(t.Context(), s.tenant.ID, audit.Query{Limit: 1}))[0]
}

func (s *stack) recorded(t *testing.T, decision, rule, outcome string) audit.Record {
	t.Helper()
	r := s.newestRecord(t)
	if r.Decision != decision || r.Rule != rule || r.Outcome != outcome {
		t.Fatalf("the record is %+v, want %s by %q, %s", r, decision, rule, outcome)
	}
	return r
}
