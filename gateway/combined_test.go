package gateway_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/probe"
	"bulkhead/internal/rawjson"
	"bulkhead/tenants"
)

func toolNames(reply string) (names []string) {
	for _, tool := range rawjson.Elements(field(reply, "result", "tools")) {
		names = append(names, rawjson.Text(rawjson.Get(tool, "name")))
	}
	return names
}

func testOneURLForAll(t *testing.T, s *stack) {
	old, recent := s.features(t, probe.Handshake, "session"), s.features(t, probe.Stateless, "session")
	must(s.servers.Editor.Create(t.Context(), s.tenant.ID, probe.Node("broken", "process.exit(1)")))
	for _, revision := range []string{newest, stateless} {
		t.Run(revision, func(t *testing.T) {
			c := s.client(t).at("")
			c.key = s.key(t, tenants.KeySpec{Servers: []string{old, recent, "broken"}})
			c.expect(c.do(post, initialize(newest)), 200, "# Server "+old, "# Server "+recent, "Count first.")
			p := c.peer(revision)
			listed := p.ask("tools/list", "{}", `"readOnlyHint":true`, `"x-unknown"`)
			names := toolNames(listed)
			for _, name := range names {
				if !regexp.MustCompile(`^(handshake|stateless)-session__[a-zA-Z0-9_-]{1,45}$`).MatchString(name) {
					t.Errorf("a tool is named %q", name)
				}
			}
			if len(slices.Compact(slices.Sorted(slices.Values(names)))) != 30 {
				t.Errorf("both pages of both servers make 30 tools, not %v", names)
			}
			p.ask("prompts/list", "{}", old+"__greet", recent+"__greet")
			p.ask("resources/list", "{}", old+"+note://a", recent+"+note://a")
			p.ask("resources/templates/list", "{}", old+"+note://{name}")
			p.ask("tools/call", callOf("probe__echo", `{"text":"hi"}`), "There is no tool")
			p.ask("resources/read", `{"uri":"probe+note://a"}`, "There is no resource")
			p.ask("tools/call", callOf("broken__any", "{}"), `Server \"broken\"`)
			s.expect(t, old, 0, 0)

			p.is(p.tool(names[13], "{}")+p.tool(names[14], "{}"), "oddlong")
			s.expect(t, old, 1, 0)
			s.expect(t, recent, 0, 0)
			p.ask("tools/call", callOf(old+"__odd name/🙂", "{}"), "There is no tool")
			for _, server := range []string{old, recent} {
				era, _, _ := strings.Cut(server, "-")
				p.contains(p.elicit(server+"__ask"), "accept,decline")
				p.ask("prompts/get", `{"name":"`+server+`__greet"}`, "prompt greet")
				p.ask("tools/call", callOf(server+"__link", "{}"), `"uri":"`+server+`+note://a"`)
				p.ask("resources/read", `{"uri":"`+server+`+note://b"}`, era+" note", `"uri":"`+server+`+note://b"`)
				p.ask("completion/complete", `{"ref":{"type":"ref/resource","uri":"`+server+`+note://{name}"}}`, `["note://{name}"]`)
				if p.stateless == (server == recent) {
					p.ask("tools/call", `{"name":"`+server+`__task","task":{}}`, `"taskId":"`+server+`__0"`)
					p.ask("tasks/get", `{"taskId":"`+server+`__0"}`, "completed")
				}
			}
			p.ask("resources/read", `{"uri":"note://a"}`, "There is no resource")

			changes := p.watching(recent + "+note://a")
			p.tool(recent+"__touch", `{"uri":"note://a"}`)
			for event := ""; !strings.Contains(event, `"uri":"`+recent+`+note://a"`); {
				if event = changes.event(); event == "" {
					t.Fatal("the update never came")
				}
			}
			p.tool(recent+"__grow", "{}")
			p.contains(changes.event(), "tools/list_changed")

			t.Log("A server that stops answering is stood in for by its pins.")
			p.tool(old+"__hang", "{}")
			if after := toolNames(p.ask("tools/list", "{}")); !slices.Equal(after, append(names, recent+"__grown")) {
				t.Errorf("the tools became %v", after)
			}
			p.is(p.tool(recent+"__grown", "{}"), "new")
		})
	}
	c := s.client(t)
	c.url = strings.Replace(c.at("").url, "acme", "other", 1)
	c.expect(c.do(post, initialize(newest)), 404, "tenant_not_found")
}
