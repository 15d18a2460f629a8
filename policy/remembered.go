package policy

import (
	"fmt"
	"strings"
	"time"

	"bulkhead/tenants"
)

// basis names all that a rule's Match depends on, beside the rule.
type basis struct {
	routes    int
	confirmed *map[toolID]confirmationRow
	// runningCode lists the tools that run code, which can change while the routes stay as they are.
	runningCode string
}

// remembered is what a tenant's rules matched when they were last listed. It is never changed.
type remembered struct {
	basis
	matches map[string]Match
}

// rules works out only the matches that the last list lacked, since each takes a compilation and a run for each tool.
func (p *Pinned) rules(rules []Rule) (entries []Entry) {
	var runningCode strings.Builder
	for _, in := range p.offered[tenants.Tools] {
		if in.Route.RunsCode(in.Name) {
			runningCode.WriteString(in.qualifiedName() + "\n")
		}
	}
	p.basis.runningCode = runningCode.String()
	var earlier map[string]Match
	if last := p.tenant.matched.Load(); last != nil && last.basis == p.basis {
		earlier = last.matches
	}
	whole := map[string]Match{}
	for _, r := range rules {
		key := fmt.Sprintf("%q", r)
		m, known := earlier[key]
		if !known {
			m = p.rule(r)
		}
		if entries = append(entries, Entry{"rules", r.Name, m}); known || time.Now().Before(p.deadline) {
			whole[key] = m
		}
	}
	p.tenant.matched.Store(&remembered{p.basis, whole})
	return entries
}
