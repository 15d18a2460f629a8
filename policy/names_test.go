package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

func TestAToolHasTheNameThatClientsShow(t *testing.T) {
	calls := [][2]string{{"bank", "transfer"}, {"bank", "balance"}, {"mail", "transfer"}, {"hub", "bank__transfer"}, {"bank", "a.b"}}
	for when, want := range inorder.Map(map[string]string{
		`tool == "transfer"`:                      "x-x--",
		`tool == "bank__transfer"`:                "x--x-",
		`"bank__transfer" == tool`:                "x--x-",
		`tool != "bank__transfer"`:                "-xx-x",
		`tool in ["bank__transfer", "balance"]`:   "xx-x-",
		`!(tool in {"mail__transfer": 1})`:        "xx-xx",
		`tool.startsWith("bank__")`:               "xx-xx",
		`tool.endsWith("__transfer")`:             "x-xx-",
		`tool.lowerAscii() == "bank__balance"`:    "-x---",
		`glob(tool, "*__bal*")`:                   "-x---",
		`tool.matches("^(bank|mail)__t")`:         "x-xx-",
		`tool.contains("__")`:                     "---x-",
		`glob(tool, "*__*")`:                      "---x-",
		`server == "hub" && tool == "bank__a.b"`:  "-----",
		`tool == "bank__a.b"`:                     "----x",
		`tool == "bank__a_b-x2e7336dc8eba"`:       "----x",
		`[1].exists(n, tool == "mail__transfer")`: "--x--",
	}) {
		p, got := compiled(t, holdWhen(when)), ""
		for _, call := range calls {
			got += map[Effect]string{Approve: "x", Allow: "-", Deny: "!"}[p.Decide(Input{Route: routes.Route{Name: call[0]}, Method: methodCall, Name: call[1]}).Effect]
		}
		if got != want {
			t.Errorf("%s matches %s, want %s", when, got, want)
		}
	}
	for when, want := range inorder.Map(map[string]string{`true && tool in ["a__b", nope]`: "column 26", `true && tool.matches("a__(")`: "column 22"}) {
		if _, err := compile(defaultDocument().with(holdWhen(when)), &Policy{}); err == nil || !strings.Contains(fault.From(err).Message, want) {
			t.Errorf("%s: %v", when, err)
		}
	}
}

func TestWhatARuleMatches(t *testing.T) {
	route := func(name string, tools ...string) routes.Route {
		lists := pins.Lists{"prompts": {json.RawMessage(`{"name":"greet"}`)}}
		for _, tool := range tools {
			lists["tools"] = append(lists["tools"], json.RawMessage(tool))
		}
		return routes.Route{Name: name, Pins: &pins.Pins{Handshake: &pins.Offer{Lists: lists}}}
	}
	s := inMemory(t, nil)
	routes := []routes.Route{
		route("bank", `{"name":"balance","inputSchema":{"properties":{}}}`, `{"name":"transfer","inputSchema":{"properties":{"amount":{}}},"annotations":{"destructiveHint":true}}`),
		route("filesystem", `{"name":"move_file","inputSchema":{"properties":{"source":{}}}}`), {Name: "building"},
	}
	for _, c := range []struct{ when, appliesTo, tools, warning string }{
		{`tool == "bank__transfer" && args.amount > 5`, "", "bank__transfer", ""},
		{`args.amount > 5 && principal.name == "ci" && server == "bank"`, "", "bank__balance bank__transfer", ""},
		{`server == "bank" && has(args.amout)`, "", "bank__balance bank__transfer", `has an argument named "amout"`},
		{`server == "filesystem" && tool == "transfer"`, "", "", "none of the pinned tools"},
		{`tool == "balance" || tool == "bank__tranfser"`, "", "bank__balance", `Did you mean "bank__transfer"?`},
		{`tool == "balance" || tool.startsWith("delete_")`, "", "bank__balance", `startsWith("delete_")`},
		{`server in ["Bank"]`, "", "", `No server is named "Bank". Did you mean "bank"?`},
		{`server == "building"`, "", "", "none of the pinned tools"},
		{`tool == "greet"`, "", "", `No pinned tool is named "greet"`},
		{`tool == "greet" || tool == "note://a"`, ToEverything, "", ""},
		{`tool == "gret"`, ToEverything, "", `Did you mean "greet"?`},
		{`has(annotations.destructiveHint) && annotations.destructiveHint`, "", "bank__transfer", ""},
		{outsideFolder, "", "filesystem__move_file", ""},
		{outsideDomain, "", "bank__balance bank__transfer filesystem__move_file", `has an argument named "url"`},
	} {
		m := s.pinnedOf(routes).rule(Rule{Name: "r", When: c.when, Effect: Deny, AppliesTo: c.appliesTo})
		if warnings := strings.Join(m.Warnings, " "); strings.Join(m.Tools, " ") != c.tools || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%s: %+v", c.when, m)
		}
	}
}

func TestThePathTemplateFailsClosed(t *testing.T) {
	p := compiled(t, Document{Rules: []Rule{{Name: "r", When: outsideFolder, Effect: Deny}}})
	for _, args := range []string{`{"paths":"/etc"}`, `{"paths":[["/etc"]]}`, `{"Paths":["/etc"]}`, `{"source":"/data/a","Destination":"/etc"}`, `{"path":"etc"}`, `{"path":null}`} {
		in := callWith(args)
		if in.Route.Name = "filesystem"; p.Decide(in).Effect != Deny {
			t.Errorf("%s passes", args)
		}
	}
}
