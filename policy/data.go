package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/internal/wildcard"
	"bulkhead/policy/detect"
	"bulkhead/tenants"
)

// Direction is the way that data is going.
type Direction int

// The directions.
const (
	ToServer Direction = iota
	ToClient
)

// directions are the words for them in a document, and then the word for both.
var directions = []string{"arguments", "results", "both"}

// Action is what a data rule does about a match.
type Action string

// The actions.
const (
	Log    Action = "log"
	Redact Action = "redact"
	Block  Action = "block"
)

// actions are in order of strength.
var actions = []Action{Log, Redact, Block}

const maxExceptValues = 100

// DataRule acts on one class of sensitive data. Where several apply to a match,
// the strongest action counts.
type DataRule struct {
	Name string `json:"name"`
	// Direction is "arguments", "results" or "both".
	Direction string       `json:"direction"`
	Class     detect.Class `json:"class"`
	Action    Action       `json:"action"`
	Except    Exemptions   `json:"except,omitzero"`
}

// Exemptions are what a data rule leaves alone. Any one of them is enough.
type Exemptions struct {
	Detectors []string `json:"detectors,omitempty"`
	// Tools are patterns, as in a key. One for all of a server's tools exempts the whole server.
	Tools []string `json:"tools,omitempty"`
	// Values are patterns for the matched text, such as "*@example.com".
	Values []string `json:"values,omitempty"`
}

func (r DataRule) check(field string) error {
	err := cmp.Or(
		oneOf(field+".direction", r.Direction, directions...), oneOf(field+".class", r.Class, detect.Classes...), oneOf(field+".action", r.Action, actions...),
		tenants.Tools.CheckPatterns(field+".except.tools", r.Except.Tools),
	)
	for i, name := range r.Except.Detectors {
		if !slices.ContainsFunc(detect.Of(r.Class), func(d *detect.Detector) bool { return d.Name == name }) {
			return cmp.Or[error](err, fault.BadField(fmt.Sprint(field, ".except.detectors.", i), "The class %s has no detector %.60q. The Policy page lists them, and so does the audit record of a match.", r.Class, name))
		}
	}
	if len(r.Except.Values) > maxExceptValues || slices.ContainsFunc(r.Except.Values, func(v string) bool { return len(v) > tenants.MaxPatternBytes }) {
		return fault.BadField(field+".except.values", "A rule may exempt up to %d values, of up to %d bytes each.", maxExceptValues, tenants.MaxPatternBytes)
	}
	return err
}

// scanner is the data rules of one direction, strongest first.
type scanner struct {
	rules   []DataRule
	classes []detect.Class
}

func compileDataRules(rules []DataRule) (scanners [2]*scanner, err error) {
	for i, r := range rules {
		if err := r.check(fmt.Sprint("data_rules.", i)); err != nil {
			return scanners, err
		}
	}
	rules = slices.Clone(rules)
	slices.SortStableFunc(rules, func(a, b DataRule) int { return slices.Index(actions, b.Action) - slices.Index(actions, a.Action) })
	for direction := range scanners {
		s := &scanner{}
		for _, r := range rules {
			if r.Direction == directions[direction] || r.Direction == "both" {
				s.rules, s.classes = append(s.rules, r), append(s.classes, r.Class)
			}
		}
		if s.rules != nil {
			scanners[direction] = s
		}
	}
	return scanners, nil
}

// Finding is one detector's matches under one rule. It never holds what was matched.
type Finding struct {
	Direction Direction
	Rule      string
	Detector  string
	Action    Action
	Count     int
}

// Findings are those of one call.
type Findings []Finding

// Blocked returns the first finding that blocks, if any.
func (f Findings) Blocked() (Finding, bool) {
	if i := slices.IndexFunc(f, func(found Finding) bool { return found.Action == Block }); i >= 0 {
		return f[i], true
	}
	return Finding{}, false
}

func (f Findings) String() string {
	parts := make([]string, len(f))
	for i, found := range f {
		did := map[Action]string{Log: "logged", Redact: "redacted", Block: "blocked"}[found.Action]
		parts[i] = fmt.Sprintf("Data rule %q %s %s ×%d in the %s.", found.Rule, did, found.Detector, found.Count, directions[found.Direction])
	}
	return strings.Join(parts, " ")
}

// Scans reports whether any data rule looks in a direction.
func (p *Policy) Scans(direction Direction) bool { return p.scanners[direction] != nil }

// Scan applies the data rules to a JSON value that is going to or from a server,
// and adds to findings. tool is "" if the value belongs to none. What is to be
// redacted or blocked is not in the value that it returns.
func (p *Policy) Scan(direction Direction, server, tool string, value rawjson.Value, findings *Findings) (_ rawjson.Value, changed bool) {
	s := p.scanners[direction]
	if s == nil {
		return value, false
	}
	var rules []DataRule
	chosen := false
	return detect.JSON(value, s.classes, func(d *detect.Detector, match string) bool {
		if !chosen {
			rules, chosen = slices.DeleteFunc(slices.Clone(s.rules), func(r DataRule) bool { return tenants.Tools.Matches(r.Except.Tools, server, tool) }), true
		}
		i := slices.IndexFunc(rules, func(r DataRule) bool {
			return r.Class == d.Class && !slices.Contains(r.Except.Detectors, d.Name) &&
				!slices.ContainsFunc(r.Except.Values, func(pattern string) bool { return wildcard.Match(pattern, match) })
		})
		if i < 0 {
			return false
		}
		at := slices.IndexFunc(*findings, func(f Finding) bool {
			return f.Direction == direction && f.Rule == rules[i].Name && f.Detector == d.Name
		})
		if at < 0 {
			at, *findings = len(*findings), append(*findings, Finding{direction, rules[i].Name, d.Name, rules[i].Action, 0})
		}
		(*findings)[at].Count++
		return rules[i].Action != Log
	})
}

var secretClasses = []detect.Class{detect.Credential, detect.PrivateKey}

// Mask returns arguments as they may be kept: without credentials and private keys,
// whatever the rules say, and without what a rule found and only logged.
func Mask(args rawjson.Value, findings Findings) rawjson.Value {
	classes := secretClasses
	if len(findings) > 0 {
		classes = detect.Classes
	}
	masked, _ := detect.JSON(args, classes, func(d *detect.Detector, _ string) bool {
		return slices.Contains(secretClasses, d.Class) || slices.ContainsFunc(findings, func(f Finding) bool { return f.Direction == ToServer && f.Detector == d.Name })
	})
	return masked
}
