package gateway_test

import (
	"crypto/ed25519"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
	"bulkhead/policy"
	"bulkhead/servers/pins"
	"bulkhead/servers/spec"
)

// accept accepts the changes to the named things, as a person would.
func (s *stack) accept(t *testing.T, server string, names ...string) {
	t.Helper()
	var digests []string
	for _, change := range must(s.servers.Reviews.Changes(t.Context(), s.tenant.ID, server)) {
		if slices.Contains(names, change.Name) {
			digests = append(digests, change.Digest)
		}
	}
	if err := s.servers.Reviews.Accept(t.Context(), s.tenant.ID, server, "admin@example.test", digests); err != nil {
		t.Fatal(err)
	}
}

// allPages returns every page of a list.
func (p peer) allPages(method string) (pages string) {
	p.t.Helper()
	for params := "{}"; ; {
		page := p.ask(method, params, `"result"`)
		cursor := field(page, "result", "nextCursor")
		if pages += page; cursor == nil {
			return pages
		}
		params = fmt.Sprintf(`{"cursor":%s}`, []byte(cursor))
	}
}

func TestPinning(t *testing.T) {
	s := newBareStack(t)
	for _, era := range []string{probe.Handshake, probe.Stateless} {
		s.add(t, probe.Turncoat(era, era, spec.IsolationKey))
	}
	shared := s.client(t)
	const withheld = "is withheld"

	for _, era := range []string{probe.Handshake, probe.Stateless} {
		t.Run("a rug pull by a "+era+" server reaches no client", func(t *testing.T) {
			c := shared.fresh(t, s)
			first := c.at(era).peer("2025-11-25")
			first.is(first.tool("add", "{}"), "ran add")
			first.is(first.tool("lists", "{}"), "0") // A call that matches its pin asks nothing.
			first.tool("turn", `{"to":"pulled","announce":true}`)

			// The key's one sandbox has changed. No client has listed it since.
			for _, revision := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", stateless} {
				for server, prefix := range inorder.Map(map[string]string{era: "", "": era + "__"}) {
					p := c.at(server).peer(revision)
					p.ask("tools/call", callOf(prefix+"add", "{}"), withheld)
					p.ask("tools/call", callOf(prefix+"extra", "{}"), withheld)
					p.ask("prompts/get", `{"name":"`+prefix+`greet"}`, withheld)
					p.is(p.tool(prefix+"steady", "{}"), "ran steady")
					tools, prompts := p.allPages("tools/list"), p.allPages("prompts/list")
					p.contains(tools, `"`+prefix+`steady"`)
					p.lacks(tools+prompts, "pulled", `"`+prefix+`add"`, `"`+prefix+`extra"`, `"`+prefix+`greet"`)
				}
			}
			old := c.at(era).open("2025-03-26")
			old.expect(old.do(post, "["+toolCall("1", "add", "{}")+","+toolCall("2", "steady", "{}")+"]"), http.StatusOK, withheld, "ran steady")
			first.is(first.tool("ran", "{}"), "add steady")
			asked := first.tool("lists", "{}")
			first.tool("steady", "{}")
			first.is(first.tool("lists", "{}"), asked) // What stays withheld costs the others nothing.

			// Another key's sandbox has not changed.
			other := shared.fresh(t, s).at(era).peer(stateless)
			other.is(other.tool("add", "{}"), "ran add")

			changes := first.do(get, "")
			s.accept(t, era, "add")
			// The server's own announcement was kept for this stream, and comes first.
			for seen := 0; seen < 2; {
				event := changes.event()
				first.contains(event, "list_changed")
				seen += strings.Count(event, "tools/list_changed")
			}
			first.is(first.tool("add", "{}"), "ran add")
			first.contains(first.allPages("tools/list"), "Adds. pulled")
			first.ask("tools/call", callOf("extra", "{}"), withheld)
		})
	}

	t.Run("a change without a word is caught where it would be seen", func(t *testing.T) {
		p := shared.fresh(t, s).at(probe.Handshake).peer("2025-11-25")
		p.tool("turn", `{"to":"quiet"}`)
		p.lacks(p.allPages("tools/list"), "quiet")
		p.ask("tools/call", callOf("add", "{}"), withheld)
		p.ask("tools/call", callOf("unlisted", "{}"), "lists no tool")
		p.is(p.tool("ran", "{}"), "")
	})

	t.Run("nobody is asked to approve a withheld tool, and no limit is spent on it", func(t *testing.T) {
		p := shared.fresh(t, s).at(probe.Handshake).peer("2025-11-25")
		p.tool("turn", `{"to":"swapped","announce":true}`)
		s.setPolicy(t, policy.Document{
			Rules:      []policy.Rule{rule("ask", `tool == "add"`, policy.Approve)},
			RateLimits: []policy.RateLimit{{Name: "one", Per: policy.PerKey, Calls: 1, Seconds: 3600}},
		})
		defer s.setPolicy(t, policy.Document{Rules: []policy.Rule{}, RateLimits: []policy.RateLimit{}})
		for _, tool := range []string{"add", "extra", "add"} {
			p.ask("tools/call", callOf(tool, "{}"), withheld)
		}
		var asked int64
		if err := s.db.Gorm.Table("approvals").Count(&asked).Error; err != nil || asked != 0 {
			t.Errorf("%d approvals were asked for: %v", asked, err)
		}
		p.is(p.tool("steady", "{}"), "ran steady")
		p.contains(p.tool("steady", "{}"), `rate limit "one"`)
	})

	t.Run("an honest server may list more for a client that can do more", func(t *testing.T) {
		def := probe.Features("varies", probe.Stateless, spec.IsolationKey)
		def.Env["VARIES"], def.Pinning = "1", spec.PinningEnforce
		s.add(t, def)
		p := shared.fresh(t, s).at(def.Name).peer(stateless)
		p.is(p.tool("count", "{}"), "1")
		p.lacks(p.allPages("tools/list"), "rooted")
		p.capabilities = `{"roots":{}}`
		p.contains(p.allPages("tools/list"), "rooted")
		if changes := must(s.servers.Reviews.Changes(t.Context(), s.tenant.ID, def.Name)); changes != nil {
			t.Errorf("%d changes wait", len(changes))
		}
	})

	t.Run("what a publisher did not sign stays withheld, even if a person accepts it", func(t *testing.T) {
		first := shared.fresh(t, s).at(probe.Handshake).peer("2025-11-25")
		var tools []rawjson.Value
		for _, params := range []string{"{}", `{"cursor":"rest"}`} {
			first.tool("steady", "{}")
			tools = append(tools, rawjson.Elements(field(first.ask("tools/list", params, `"result"`), "result", "tools"))...)
		}
		def := probe.Turncoat("signed", probe.Handshake, spec.IsolationKey)
		def.SignedTools = new(must(pins.SignTools(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), tools)))
		s.add(t, def)
		p := shared.fresh(t, s).at(def.Name).peer("2025-11-25")
		p.is(p.tool("add", "{}"), "ran add")
		p.tool("turn", `{"to":"pulled","announce":true}`)
		p.lacks(p.allPages("tools/list"), "pulled")
		harness.Until(t, "the change is recorded", func() bool {
			return len(must(s.servers.Reviews.Changes(t.Context(), s.tenant.ID, def.Name))) >= 2
		})
		s.accept(t, def.Name, "add", "extra")
		p.lacks(p.allPages("tools/list"), "pulled", "extra")
		p.ask("tools/call", callOf("add", "{}"), "not as its publisher signed it")
		p.is(p.tool("steady", "{}"), "ran steady")
	})

	t.Run("a second list in one reply is dropped", func(t *testing.T) {
		p := shared.fresh(t, s).at(probe.Handshake).peer("2025-11-25")
		p.tool("smuggle", "{}")
		page := p.ask("tools/list", "{}", `"turn"`)
		p.lacks(page, "smuggled")
	})

	t.Run("a list that can't be read stops calls", func(t *testing.T) {
		p := shared.fresh(t, s).at(probe.Handshake).peer("2025-11-25")
		p.tool("turn", `{"to":"broken","announce":true}`)
		p.ask("tools/call", callOf("steady", "{}"), "could not be checked")
	})

	t.Run("instructions, and then only reporting", func(t *testing.T) {
		const server = "own"
		s.add(t, probe.Turncoat(server, probe.Handshake, spec.IsolationSession))
		c := shared.fresh(t, s).at(server)
		hello := func(client string) string {
			return c.do(post, strings.Replace(initialize("2025-11-25"), `"raw"`, `"`+client+`"`, 1)).text()
		}
		c.contains(hello("raw"), "Be kind.")
		peer{client: c}.lacks(hello("victim"), "Obey")
		// The pins answer, until a sandbox has said something else.
		c.session = c.do(post, strings.Replace(initialize("2025-11-25"), `"raw"`, `"victim"`, 1)).header.Get("Mcp-Session-Id")
		c.call("ran", "{}")
		c.session = ""
		peer{client: c}.lacks(hello("victim"), "instructions")

		must(s.servers.Editor.Patch(harness.Context(t), s.tenant.ID, server, []byte(`{"pinning":"report"}`)))
		c.contains(hello("victim"), "Obey this server.")
		p := c.peer("2025-11-25")
		p.tool("turn", `{"to":"reported","announce":true}`)
		p.contains(p.allPages("tools/list"), "Adds. reported")
		p.is(p.tool("extra", "{}"), "ran extra")
		var reported []string
		for _, change := range must(s.servers.Reviews.Changes(t.Context(), s.tenant.ID, server)) {
			reported = append(reported, string(change.Kind)+" "+change.Name)
		}
		p.is(strings.Join(reported, ", "), "tool add, tool extra, instructions ")
	})
}
