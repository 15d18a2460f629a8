package dashboard

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/policy"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// readBuilder offers what the pins have, and drops a choice that the one before it no longer allows.
func (h policyPages) readBuilder(v *visit.Visit, values url.Values) views.RuleBuilder {
	b := views.RuleBuilder{Form: forms.Typed(values, "build.value", "build.effect")}
	c := &b.Condition
	for _, route := range h.routes.Routes(v.TenantID()) {
		if b.Servers = append(b.Servers, route.Name); route.Name != values.Get("build.server") {
			continue
		}
		c.Server = route.Name
		for _, tool := range h.policy.Tools(route) {
			if b.Tools = append(b.Tools, tool.Name); tool.Name == values.Get("build.tool") {
				c.Tool = tool.Name
				b.ChooseArgument(tool.Schema, values.Get("build.argument"))
			}
		}
	}
	if c.Argument != "" {
		chosen := slices.IndexFunc(b.Comparisons, func(each policy.Comparison) bool { return each.Name == values.Get("build.comparison") })
		c.Comparison, c.Value = b.Comparisons[max(chosen, 0)], strings.TrimSpace(values.Get("build.value"))
	}
	b.Values["build.server"], b.Values["build.tool"], b.Values["build.argument"], b.Values["build.comparison"] = c.Server, c.Tool, c.Argument, c.Comparison.Name
	var err error
	if c.Server != "" {
		b.CEL, err = c.CEL()
	} else {
		err = fault.BadField("server", "Choose a server to begin.")
	}
	if err != nil {
		b.Err = fault.From(err)
	}
	return b
}

// builtRow is the builder's rule, under a name that none of rows has.
func builtRow(b views.RuleBuilder, rows []row) row {
	base := plaintext.Head(strings.Join(strings.Fields(b.Condition.Server+" "+b.Condition.Tool+" "+b.Condition.Argument), "-"), 50)
	name := base
	for n := 2; slices.ContainsFunc(rows, func(r row) bool { return r["name"] == name }); n++ {
		name = fmt.Sprint(base, "-", n)
	}
	return row{"name": name, "when": b.CEL, "effect": cmp.Or(b.Values["build.effect"], string(policy.Deny))}
}

// tryBuilt says what the form's rules would change of recent calls, with the builder's as the last.
func (h policyPages) tryBuilt(v *visit.Visit, b *views.RuleBuilder, rows []row) {
	if b.CEL == "" {
		return
	}
	replay, err := h.policy.Replay(v.Context(), v.TenantID(), ruleList.document(append(slices.Clone(rows), builtRow(*b, rows))))
	if b.Replay = &replay; err != nil {
		b.Replay, b.Err = nil, fault.New(fault.Invalid, "not_tried", "It can't be tried on recent calls yet. %s", v.Explain(err).Message)
	}
}
