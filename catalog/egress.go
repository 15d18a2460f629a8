package catalog

import (
	"context"
	"fmt"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/runtime/sandbox"
)

// MaxRules bounds each list of rules.
const MaxRules = 1000

// Egress is where a server and its builds may connect. Block wins over Allow.
type Egress struct {
	Allow []string `json:"allow"`
	Block []string `json:"block"`
}

// access is what the runtime's rules for a server are made from. It is a stored format.
type access struct {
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

// normal has empty lists for nil ones, so that equal rules encode alike.
func (e Egress) normal() Egress {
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

// EditEgress changes a server's rules, for its running sandboxes too. If its build
// had failed, it is tried again.
func (s *Service) EditEgress(ctx context.Context, tenantID, name string, revise func(Egress) (Egress, error)) (*Server, error) {
	return s.edit(ctx, tenantID, name, func(def Definition) (_ Definition, err error) {
		if def.Egress, err = revise(def.Egress); err != nil {
			return def, err
		}
		return def, def.Validate()
	})
}

// Allow adds a rule for exactly one host:port.
func (s *Service) Allow(ctx context.Context, tenantID, name, target string) (*Server, error) {
	return s.EditEgress(ctx, tenantID, name, func(e Egress) (Egress, error) {
		to, ok := netrule.ParseTarget(target)
		if !ok {
			return e, fault.BadField("target", "%.300q is not one host and port.", target)
		}
		if !e.Lists(target) {
			e.Allow = append(e.Allow, to.String())
		}
		return e, nil
	})
}

// rules are what all sandboxes of a server follow. The serving version and the
// newest each need their secrets, and one that neither names is brokered no more.
func (s *Service) rules(tenantID string, now access, serving []Binding) sandbox.Egress {
	rules := sandbox.Egress{Allow: now.Egress.Allow, Block: now.Egress.Block}
	for _, binding := range slices.Concat(now.Secrets, serving) {
		secret, found := s.secret(tenantID, binding.Secret)
		if found && !secret.Expose && !slices.ContainsFunc(rules.Credentials, func(c sandbox.Credential) bool { return c.Secret == secret.Name }) {
			rules.Credentials = append(rules.Credentials, sandbox.Credential{Secret: secret.Name, Placeholder: secret.Placeholder, Hosts: secret.Hosts})
		}
	}
	return rules
}
