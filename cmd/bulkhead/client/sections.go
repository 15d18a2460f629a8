package client

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bulkhead/billing"
	"bulkhead/guardrail"
	"bulkhead/policy"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

// The sections of a file, in the order in which they are applied and exported.
var (
	// installationSections are applied before the tenants.
	installationSections = []section{plans.section(), commonGuardrails.section(), blocks.section(), publishedSection}
	// ownSections are those that a tenant's admin key may apply. The policy is first, so that no new server is ever served without it.
	ownSections = []section{policySection, browserAccess.section(), sets.section(), serversSection}
	// tenantSections are those of each of an installation's tenants.
	tenantSections = slices.Concat([]section{tenantGuardrails.section(), members.section(), groups.section()}, ownSections)
)

var plans = collection[billing.Plan]{
	name: "plans", noun: "plan", path: "/operator/plans", deleteLast: true,
	id:      func(p billing.Plan) string { return p.Name },
	tidy:    (*billing.Plan).Tidy,
	builtIn: billing.Unlimited,
}

var commonGuardrails = document[commonRails]{
	name: "guardrails", path: "/operator/guardrails",
	tidy: func(r *commonRails) error {
		return (&guardrail.Common{EgressBlock: r.EgressBlock, Rules: r.Rules, Boundary: *cmp.Or(r.Boundary, new(spec.Boundary))}).Check()
	},
}

type commonRails struct {
	EgressBlock       []string       `json:"egress_block,omitzero"`
	Rules             []policy.Rule  `json:"rules,omitzero"`
	Boundary          *spec.Boundary `json:"boundary,omitzero"`
	RequireProvenance *bool          `json:"require_provenance,omitzero"`
}

type block struct {
	Package string `json:"package"`
	Reason  string `json:"reason,omitempty"`
}

var blocks = collection[block]{
	name: "blocks", noun: "block of", path: "/operator/blocks",
	id:   func(b block) string { return b.Package },
	body: func(b block) any { return map[string]string{"reason": b.Reason} },
	tidy: func(b *block) error {
		key, err := inventory.ParseBlock(b.Package)
		b.Package, b.Reason = key.Spec(), strings.TrimSpace(b.Reason)
		return err
	},
}

type grants struct {
	PrivateRanges []string `json:"private_ranges,omitzero"`
	SandboxAPI    *bool    `json:"sandbox_api,omitzero"`
}

var tenantGuardrails = document[grants]{
	name: "guardrails", path: "/operator/tenants/{tenant}/guardrails", blank: grants{[]string{}, new(false)},
	tidy: func(g *grants) (err error) {
		if g.PrivateRanges != nil {
			g.PrivateRanges, err = guardrail.ParseRanges(g.PrivateRanges)
		}
		return err
	},
}

type origins struct {
	Origins []string `json:"origins,omitzero"`
}

var browserAccess = document[origins]{
	name: "browser_access", path: "/browser-access", blank: origins{[]string{}},
	tidy: func(o *origins) (err error) {
		if o.Origins != nil {
			o.Origins, err = tenants.TidyOrigins(o.Origins)
		}
		return err
	},
}

type toolset struct {
	Name string `json:"name"`
	toolsets.Spec
}

var sets = collection[toolset]{
	name: "toolsets", noun: "toolset", path: "/toolsets",
	id:   func(t toolset) string { return t.Name },
	body: func(t toolset) any { return t.Spec },
	tidy: func(t *toolset) error {
		checked, err := toolsets.New(t.Name, t.Spec)
		if err == nil {
			t.Spec = checked.Spec
		}
		return err
	},
}

type member struct {
	Email string             `json:"email"`
	Role  tenants.MemberRole `json:"role"`
	Vouch bool               `json:"vouch,omitzero"`
}

var members = collection[member]{
	name: "members", noun: "member", path: "/operator/tenants/{tenant}/members",
	id:     func(m member) string { return m.Email },
	body:   func(m member) any { return map[string]any{"role": m.Role, "vouch": m.Vouch} },
	stored: func(m member) member { return member{Email: m.Email, Role: m.Role} },
	tidy: func(m *member) error {
		m.Email = strings.ToLower(strings.TrimSpace(m.Email))
		return cmp.Or(tenants.CheckPerson("email", m.Email), checkRole(m.Role))
	},
}

var groups = collection[tenants.GroupRole]{
	name: "groups", noun: "role of the group", path: "/operator/tenants/{tenant}/groups",
	id:   func(g tenants.GroupRole) string { return g.Name },
	body: func(g tenants.GroupRole) any { return map[string]any{"role": g.Role} },
	tidy: func(g *tenants.GroupRole) error {
		if g.Name = strings.TrimSpace(g.Name); g.Role == tenants.RoleOwner {
			return errors.New("no group makes owners")
		}
		return cmp.Or(tenants.CheckGroup("name", g.Name), checkRole(g.Role))
	},
}

func checkRole(role tenants.MemberRole) error {
	if !slices.Contains(tenants.MemberRoles, role) {
		return fmt.Errorf("the role %.40q is not one of %v", role, tenants.MemberRoles)
	}
	return nil
}
