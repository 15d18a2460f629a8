package policy

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"bulkhead/catalog"
	"bulkhead/internal/inorder"
	"bulkhead/internal/rawjson"
	"bulkhead/servers/routes"
)

// published is a tool of one of the catalog's servers, as a call to it begins.
type published struct {
	Input
	// arguments has the JSON type of each.
	arguments map[string]struct{ Type string }
}

func (p published) String() string { return p.Route.Name + " " + p.Name }

// publishedTools reads what the catalog's releases answered to tools/list, cut down to
// names, hints and the types of arguments.
func publishedTools(t *testing.T) (tools []published) {
	var recorded map[string]struct {
		Version string
		Tools   []json.RawMessage
	}
	text, err := os.ReadFile("testdata/published.json")
	if err != nil || json.Unmarshal(text, &recorded) != nil {
		t.Fatal("the recorded lists can't be read:", err)
	}
	for _, entry := range catalog.Builtin() {
		def := entry.Definition
		server, found := recorded[entry.ID]
		if delete(recorded, entry.ID); found && server.Version != def.Source.Version {
			t.Errorf("the catalog has %s %s, so record its tools again", entry.ID, def.Source.Version)
		}
		for _, tool := range server.Tools {
			var listed struct {
				Name        string
				Annotations json.RawMessage
				InputSchema struct {
					Properties map[string]struct{ Type string }
				}
			}
			if err := json.Unmarshal(tool, &listed); err != nil {
				t.Fatal(err)
			}
			tools = append(tools, published{Input{
				Route:  routes.Route{Name: def.Name, Private: def.Private, ReachesInternet: len(def.Egress.Allow) > 0},
				Method: methodCall, Name: listed.Name, Tool: Tool{annotations: newHints(rawjson.Value(listed.Annotations))},
			}, listed.InputSchema.Properties})
		}
	}
	if len(recorded) > 0 {
		t.Fatalf("the catalog lacks %d of the recorded servers", len(recorded))
	}
	return tools
}

// confines checks that a call passes with every place inside, and not with any one outside.
func confines(t *testing.T, p *Policy, tool published, places []string, inside, outside string) {
	t.Helper()
	for _, stray := range append([]string{""}, places...) {
		args := map[string]any{}
		for _, name := range places {
			value := map[bool]string{false: inside, true: outside}[name == stray]
			if args[name] = value; tool.arguments[name].Type == "array" {
				args[name] = []string{inside, value}
			}
		}
		tool.Args, _ = json.Marshal(args)
		if got := p.Decide(tool.Input); (got.Effect == Deny) != (stray != "") || got.Failure != "" {
			t.Errorf("%s with %s: %+v", tool, tool.Args, got)
		}
	}
}

func TestEveryTemplateOnPublishedServers(t *testing.T) {
	is := func(t *testing.T, p *Policy, tool published, matches bool) {
		t.Helper()
		if got := p.Decide(tool.Input); (got.Rule != "") != matches || got.Failure != "" {
			t.Errorf("%s: %+v, and it should match: %t", tool, got, matches)
		}
	}
	among := func(tool published, names string) bool { return slices.Contains(strings.Fields(names), tool.Name) }
	online := func(tool published) bool {
		return slices.Contains([]string{"fetch", "exa", "firecrawl", "tavily"}, tool.Route.Name)
	}
	checks := map[string]func(*testing.T, *Policy, published){
		"not-read-only": func(t *testing.T, p *Policy, tool published) {
			is(t, p, tool, true) // Whatever its server claims.
			tool.Tool.Confirmed = true
			is(t, p, tool, false)
		},
		"runs-code": func(t *testing.T, p *Policy, tool published) { is(t, p, tool, among(tool, "run_command")) },
		"private-data": func(t *testing.T, p *Policy, tool published) {
			is(t, p, tool, false)
			tool.SessionReadPrivate = true
			is(t, p, tool, online(tool))
		},
		"private-data-by-key": func(t *testing.T, p *Policy, tool published) {
			is(t, p, tool, false)
			tool.KeyReadPrivate = true
			is(t, p, tool, online(tool))
		},
		"outside-folder": func(t *testing.T, p *Policy, tool published) {
			// Any argument of that server's is a path, unless it is known not to be.
			var places []string
			for name := range inorder.Map(tool.arguments) {
				if tool.Route.Name == "filesystem" && !slices.Contains(strings.Fields("head tail content edits dryRun sortBy pattern excludePatterns"), name) {
					places = append(places, name)
				}
			}
			confines(t, p, tool, places, "/data/a", "/data/../etc/passwd")
		},
		"outside-domain": func(t *testing.T, p *Policy, tool published) {
			var places []string
			for name, argument := range inorder.Map(tool.arguments) {
				named := strings.Contains(strings.ToLower(name), "url") || name == "webhook" || name == "page" || name == "pages"
				if named && (argument.Type == "string" || argument.Type == "array") {
					places = append(places, name)
				}
			}
			confines(t, p, tool, places, "https://docs.example.com/a", "https://example.com.other.test/")
		},
		"destructive": func(t *testing.T, p *Policy, tool published) {
			is(t, p, tool, among(tool, `write_file edit_file move_file delete_entities delete_observations delete_relations
				firecrawl_interact_stop firecrawl_monitor_update firecrawl_monitor_delete`))
		},
		"trusted-key": func(t *testing.T, p *Policy, tool published) {
			tool.Key.ID, tool.Key.Name = "another", "the ID of the key"
			is(t, p, tool, false)
			tool.Key.ID = "the ID of the key"
			is(t, p, tool, true)
		},
		"default-deny": func(t *testing.T, p *Policy, tool published) { is(t, p, tool, true) },
	}
	tools := publishedTools(t)
	for _, template := range Templates {
		t.Run(template.Rule.Name, func(t *testing.T) {
			check, p := checks[template.Rule.Name], compiled(t, Document{Rules: []Rule{template.Rule}})
			if check == nil {
				t.Fatal("this template has no check")
			}
			for _, tool := range tools {
				check(t, p, tool)
			}
		})
	}
}
