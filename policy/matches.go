package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"

	"bulkhead/internal/rawjson"
	"bulkhead/internal/toolname"
	"bulkhead/internal/wildcard"
	"bulkhead/mcp"
	"bulkhead/servers/routes"
	"bulkhead/servers/scan"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

const (
	maxListedTools, maxWarnings = 50, 20
	// checkPatience bounds all that one Pinned does.
	checkPatience = 3 * time.Second
)

// Match is what a rule, a list of patterns or a key covers of the pinned tools.
type Match struct {
	Count int `json:"count"`
	// Tools are the first of them, each with its server's name in front.
	Tools []string `json:"tools"`
	// OtherRequests says that it may also match requests that are not tool calls.
	OtherRequests bool `json:"other_requests,omitempty"`
	// Warnings are about the names in it that match nothing.
	Warnings []string `json:"warnings"`
}

func newMatch() Match { return Match{Tools: []string{}, Warnings: []string{}} }

func (m *Match) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); len(m.Warnings) < maxWarnings && !slices.Contains(m.Warnings, text) {
		m.Warnings = append(m.Warnings, text)
	}
}

// Entry is the Match of one entry of a policy. For a data rule, that is the tools that it looks at.
type Entry struct {
	List string `json:"list"`
	Name string `json:"name"`
	Match
}

// Pinned checks names against what a tenant's servers offer at one moment. A name that
// matches nothing is no error, since its server may come later. It serves one request.
type Pinned struct {
	routes []routes.Route
	// offered has a request for each pinned tool and prompt.
	offered  map[tenants.Kind][]Input
	toolset  func(name string) (*toolsets.Toolset, error)
	deadline time.Time
	tenant   *tenant
	basis    basis
}

// Pinned reads only memory.
func (s *Service) Pinned(tenantID string) *Pinned {
	// The basis is read first, so that nothing is remembered under a later one than it was worked out on.
	t := s.tenant(tenantID)
	on := basis{routes: s.config.Routes.Revision(tenantID), confirmed: t.confirmed.Load()}
	p := s.pinnedOf(s.config.Routes.Routes(tenantID))
	p.tenant, p.basis = t, on
	p.toolset = func(name string) (*toolsets.Toolset, error) { return s.config.Toolsets.Toolset(tenantID, name) }
	return p
}

func (s *Service) pinnedOf(routes []routes.Route) *Pinned {
	p := &Pinned{routes: routes, offered: map[tenants.Kind][]Input{}}
	for _, route := range routes {
		for _, tool := range s.Tools(route) {
			p.offered[tenants.Tools] = append(p.offered[tenants.Tools], Input{Route: route, Method: methodCall, Name: tool.Name, Tool: tool})
		}
		for entry := range route.Pins.Entries(mcp.Prompts) {
			p.offered[tenants.Prompts] = append(p.offered[tenants.Prompts], Input{Route: route, Method: methodGetPrompt, Name: rawjson.Text(rawjson.Get(entry, "name"))})
		}
	}
	p.deadline = time.Now().Add(checkPatience)
	return p
}

func (p *Pinned) outOfTime(m *Match) bool {
	late := time.Now().After(p.deadline)
	if late {
		m.warn("There was no time to check all of it against the pinned tools.")
	}
	return late
}

// collect adds the tools that covers takes.
func (p *Pinned) collect(m *Match, covers func(Input) bool) {
	for _, in := range p.offered[tenants.Tools] {
		if p.outOfTime(m) {
			return
		}
		if !covers(in) {
			continue
		}
		if m.Count++; len(m.Tools) < maxListedTools {
			m.Tools = append(m.Tools, in.qualifiedName())
		}
	}
}

// Document returns an Entry for each rule, data rule and rate limit.
func (p *Pinned) Document(d Document) []Entry {
	return append([]Entry{}, slices.Concat(p.List(d, "rules"), p.List(d, "data_rules"), p.List(d, "rate_limits"))...)
}

// Warnings returns those of Document, each with its entry's name.
func (p *Pinned) Warnings(d Document) (warnings []string) {
	nouns := map[string]string{"rules": "Rule", "data_rules": "Data rule", "rate_limits": "Rate limit"}
	for _, entry := range p.Document(d) {
		for _, text := range entry.Warnings {
			warnings = append(warnings, fmt.Sprintf("%s %q: %s", nouns[entry.List], entry.Name, text))
		}
	}
	return warnings
}

// List is Document for one list, in its order. It takes a draft: a rule that is not valid matches nothing.
func (p *Pinned) List(d Document, list string) (entries []Entry) {
	patterns := func(name string, patterns []string, covers func(matched bool) bool) Entry {
		m := newMatch()
		p.checkPatterns(&m, tenants.Tools, patterns, nil)
		p.collect(&m, func(in Input) bool { return covers(tenants.Tools.Matches(patterns, in.Route.Name, in.Name)) })
		return Entry{list, name, m}
	}
	switch list {
	case "rules":
		return p.rules(d.Rules)
	case "data_rules":
		for _, r := range d.DataRules {
			entry := patterns(r.Name, r.Except.Tools, func(exempt bool) bool { return !exempt })
			entry.OtherRequests = true
			entries = append(entries, entry)
		}
	default:
		for _, l := range d.RateLimits {
			entry := patterns(l.Name, l.Tools, func(named bool) bool { return named || len(l.Tools) == 0 })
			entry.OtherRequests = len(l.Tools) == 0
			entries = append(entries, entry)
		}
	}
	return entries
}

// Scope returns the tools that a key may call.
func (p *Pinned) Scope(scope tenants.Scope) Match {
	m, grant := newMatch(), &tenants.Grant{Key: tenants.Key{Scope: scope}}
	var set *toolsets.Toolset
	if scope.Toolset != "" {
		if set, _ = p.toolset(scope.Toolset); set == nil {
			m.warn("No toolset is named %q.", scope.Toolset)
		}
	}
	for _, server := range scope.Servers {
		if !p.outOfTime(&m) && !slices.Contains(p.serverNames(), server) {
			m.warn("No server is named %q.%s", server, didYouMean(server, p.serverNames()))
		}
	}
	p.checkPatterns(&m, tenants.Tools, scope.Tools, scope.Servers)
	p.checkPatterns(&m, tenants.Prompts, scope.Prompts, scope.Servers)
	p.checkPatterns(&m, tenants.Resources, scope.Resources, scope.Servers)
	p.collect(&m, func(in Input) bool {
		return grant.Covers(tenants.Tools, in.Route.Name, in.Name) && (!scope.ReadOnly || in.Tool.Confirmed) &&
			!in.Route.Disables(in.Name) && (scope.Toolset == "" || set.Has(in.Route.Name, in.Name))
	})
	return m
}

func (p *Pinned) serverNames() (names []string) {
	for _, route := range p.routes {
		names = append(names, route.Name)
	}
	return names
}

func didYouMean(name string, known []string) string {
	if i := slices.IndexFunc(known, func(other string) bool { return scan.IsSlip(name, other) }); i >= 0 {
		return fmt.Sprintf(" Did you mean %.100q?", known[i])
	}
	return ""
}

// checkPatterns warns of each that covers nothing, or nothing of the servers among, unless
// that is nil. A server has resources that it doesn't list, so of those only the server is checked.
func (p *Pinned) checkPatterns(m *Match, kind tenants.Kind, patterns, among []string) {
	noun, separator := "pinned "+strings.TrimSuffix(string(kind), "s"), toolname.Separator
	if kind == tenants.Resources {
		noun, separator = "resource", toolname.URISeparator
	}
	for _, pattern := range patterns {
		server, _, _ := strings.Cut(pattern, separator)
		ofServer := func(name string) bool { return wildcard.Match(server, name) }
		switch {
		case p.outOfTime(m):
			return
		case pattern == "*":
		case among != nil && !slices.ContainsFunc(among, ofServer):
			m.warn("%.100q gives nothing, because its server is not among the key's servers.", pattern)
		case !slices.ContainsFunc(p.serverNames(), ofServer):
			m.warn("%.100q matches no %s, because no server is named %.100q.%s", pattern, noun, server, didYouMean(server, p.serverNames()))
		case kind == tenants.Resources:
		case !slices.ContainsFunc(p.offered[kind], func(in Input) bool { return kind.Matches([]string{pattern}, in.Route.Name, in.Name) }):
			m.warn("%.100q matches no %s.%s", pattern, noun, p.patternLike(kind, pattern))
		}
	}
}

func (p *Pinned) patternLike(kind tenants.Kind, pattern string) string {
	for _, in := range p.offered[kind] {
		if scan.IsSlip(pattern, in.qualifiedName()) || pattern == in.listedName() {
			return fmt.Sprintf(" Did you mean %.100q?", in.qualifiedName())
		}
	}
	return ""
}

// rule evaluates a condition for each tool, with what differs from call to call left unknown.
func (p *Pinned) rule(r Rule) Match {
	m := newMatch()
	if p.outOfTime(&m) {
		return m
	}
	compiled, err := compileRule("", r)
	if err == nil {
		compiled.program, err = environment().Program(compiled.tree, append(boundedCost(), cel.EvalOptions(cel.OptPartialEval))...)
	}
	if err != nil {
		return m
	}
	mayMatch := func(in Input, unknown ...string) bool {
		var patterns []*cel.AttributePatternType
		for _, name := range append(unknown, "args", "principal", principalGroups, "session_read_private", "key_read_private") {
			patterns = append(patterns, cel.AttributePattern(name))
		}
		facts, _ := cel.PartialVars(&activation{Input: in}, patterns...) // It takes any activation.
		compiled.patience = max(time.Until(p.deadline), time.Millisecond)
		value, _, _ := compiled.run(facts) // A rule that fails decides, too.
		return value != types.False
	}
	takesArgument := len(compiled.arguments) == 0
	p.collect(&m, func(in Input) bool {
		matches := mayMatch(in)
		takesArgument = takesArgument || matches && slices.ContainsFunc(compiled.arguments, in.Tool.mayTake)
		return matches
	})
	m.OtherRequests = r.AppliesTo == ToEverything && slices.ContainsFunc(p.routes, func(route routes.Route) bool {
		return !p.outOfTime(&m) && mayMatch(Input{Route: route}, "method", "tool", qualifiedTool, listedTool)
	})
	for _, name := range compiled.mentions {
		if !p.outOfTime(&m) {
			p.checkMention(&m, name, r.AppliesTo == ToEverything)
		}
	}
	switch {
	case m.OtherRequests || len(m.Warnings) > 0:
	case m.Count == 0:
		m.warn("It matches none of the pinned tools.")
	case !takesArgument:
		m.warn("No tool that it matches has an argument named %.100q.", compiled.arguments[0])
	}
	return m
}

func (p *Pinned) checkMention(m *Match, name mention, anyRequest bool) {
	known, noun := p.serverNames(), "server"
	if name.variable == "tool" {
		if anyRequest && (!name.exact() || strings.Contains(name.text, ":")) {
			return // It may be about a URI.
		}
		offered := p.offered[tenants.Tools]
		if known, noun = nil, "pinned tool"; anyRequest {
			offered, noun = slices.Concat(offered, p.offered[tenants.Prompts]), "pinned tool or prompt"
		}
		qualified := name.qualified()
		for _, in := range offered {
			if known = append(known, in.Name); qualified {
				known = append(known, in.qualifiedName(), in.listedName())
			}
		}
	}
	test := nameTests[name.function](name.text)
	switch {
	case slices.ContainsFunc(known, func(other string) bool {
		return test(other) || name.tidied && test(strings.ToLower(strings.TrimSpace(other)))
	}):
	case name.exact():
		m.warn("No %s is named %.100q.%s", noun, name.text, didYouMean(name.text, known))
	default:
		m.warn("No %s has a name for which %s(%.100q) is true.", noun, name.function, name.text)
	}
}
