package spec

import (
	"fmt"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
)

// MaxRules bounds each list of rules.
const MaxRules = 1000

// Egress is where a server and its builds may connect. Block wins over Allow.
type Egress struct {
	Allow []string `json:"allow"`
	Block []string `json:"block"`
}

// Access is what the runtime's rules for a server are made from. It is a stored format.
type Access struct {
	Egress  Egress    `json:"egress"`
	Secrets []Binding `json:"secrets,omitempty"`
	// Logins are the secrets that only its builds use.
	Logins []string `json:"logins,omitempty"`
}

func (e Egress) validate() error {
	for _, list := range []struct {
		field string
		rules []string
		parse func(string) (netrule.Rule, error)
	}{{"egress.allow", e.Allow, netrule.Parse}, {"egress.block", e.Block, netrule.ParseBlock}} {
		if len(list.rules) > MaxRules {
			return fault.BadField(list.field, "%s may have at most %d rules.", list.field, MaxRules)
		}
		for i, text := range list.rules {
			if _, err := list.parse(text); err != nil {
				return fault.BadField(fmt.Sprintf("%s.%d", list.field, i), "The rule %.300q %v.", text, err)
			}
		}
	}
	return nil
}

// Normal has empty lists for nil ones, so that equal rules encode alike.
func (e Egress) Normal() Egress {
	return Egress{append([]string{}, e.Allow...), append([]string{}, e.Block...)}
}

// OpenInternet returns the rules that allow any public host.
func (e Egress) OpenInternet() []string {
	return slices.DeleteFunc(slices.Clone(e.Allow), func(text string) bool {
		rule, err := netrule.Parse(text)
		return err != nil || rule.Kind != netrule.Internet && (rule.Kind != netrule.Range || rule.Prefix.Bits() > 0)
	})
}

// Lists reports whether a rule other than *:port allows target, a host:port.
func (e Egress) Lists(target string) bool {
	to, ok := netrule.ParseTarget(target)
	return ok && slices.ContainsFunc(netrule.ParseList(e.Allow), func(r netrule.Rule) bool { return r.Kind != netrule.Internet && r.Matches(to) })
}
