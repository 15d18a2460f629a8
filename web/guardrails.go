package web

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/views"
)

const guardrailsPath = "/operator/guardrails"

func blockValues(common guardrail.Common) map[string]string {
	return map[string]string{"egress_block": strings.Join(common.EgressBlock, "\n")}
}

func grantValues(slug string, grants guardrail.Grants) map[string]string {
	return map[string]string{"slug": slug, "private_ranges": strings.Join(grants.PrivateRanges, "\n"), "sandbox_api": checkbox(grants.SandboxAPI)}
}

func ruleValues(r policy.Rule) map[string]string {
	return map[string]string{"name": r.Name, "when": r.When, "effect": string(r.Effect), "applies_to": cmp.Or(r.AppliesTo, policy.ToTools)}
}

func ruleNamed(rules []policy.Rule, name string) int {
	return slices.IndexFunc(rules, func(r policy.Rule) bool { return r.Name == name })
}

func (s *site) apiGuardrails(c *fiber.Ctx) error {
	v := visitOf(c)
	state, err := s.Guardrails.Read(v.Context())
	if err != nil {
		return err
	}
	return c.JSON(state.For(v.tenantID()))
}

func (s *site) tenantGuardrailsPage(c *fiber.Ctx) error {
	v := visitOf(c)
	state, err := s.Guardrails.Read(v.Context())
	if err != nil {
		return err
	}
	return render(c, views.TenantGuardrails(v.page(), state.For(v.tenantID())))
}

func (s *site) guardrailsPage(c *fiber.Ctx) error {
	return s.renderGuardrails(c, views.GuardrailsPage{})
}

// renderGuardrails fills in the forms that were not just sent.
func (s *site) renderGuardrails(c *fiber.Ctx, page views.GuardrailsPage) (err error) {
	v := visitOf(c)
	if page.State, err = s.Guardrails.Read(v.Context()); err != nil {
		return err
	}
	if page.Egress.Err == nil {
		page.Egress = editForm(blockValues(page.State.Common))
	}
	if grants, found := page.State.Tenants[c.Query("tenant")]; found {
		page.Grant = editForm(grantValues(c.Query("tenant"), grants))
	}
	if i := ruleNamed(page.State.Rules, c.Query("rule")); i >= 0 {
		page.Rule = editForm(ruleValues(page.State.Rules[i]))
		page.Rule.Values["replaces"] = c.Query("rule")
	}
	v.frame.Address = guardrailsPath
	return render(c, views.Guardrails(v.page(), page))
}

// applyGuardrails puts a stored change in force before the reply, and logs who made it.
func (s *site) applyGuardrails(c *fiber.Ctx, about ...any) error {
	v := visitOf(c)
	s.Log.InfoContext(v.Context(), "The operator changed the guardrails", append([]any{"change", c.Route().Path, "by", v.person.Account.Email}, about...)...)
	return s.Guardrails.Apply(context.WithoutCancel(v.Context()))
}

// editGuardrails serves one of the page's forms. If save refuses, the form that it
// returns is shown again.
func (s *site) editGuardrails(save func(*fiber.Ctx, url.Values, *views.GuardrailsPage) (*views.Form, error)) fiber.Handler {
	return func(c *fiber.Ctx) error {
		values, err := visitOf(c).formUpTo(mediumBodyBytes)
		if err != nil {
			return err
		}
		var page views.GuardrailsPage
		if form, err := save(c, values, &page); err != nil {
			s.refuse(c, form, err)
			return s.renderGuardrails(c, page)
		}
		if err := s.applyGuardrails(c); err != nil {
			return err
		}
		return redirect(c, guardrailsPath+"?done=guardrails")
	}
}

func (s *site) saveEgressBlocks(c *fiber.Ctx, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	err := s.Guardrails.EditCommon(visitOf(c).Context(), func(common *guardrail.Common) error {
		err := mergeEdits(values, blockValues(*common))
		common.EgressBlock = splitRules(values.Get("egress_block"))
		return err
	})
	page.Egress = typed(values, "egress_block")
	return &page.Egress, err
}

// editRules removes, raises, edits or adds one rule.
func editRules(rules []policy.Rule, values url.Values) ([]policy.Rule, error) {
	name := cmp.Or(values.Get("remove"), values.Get("raise"), values.Get("replaces"))
	i := ruleNamed(rules, name)
	switch {
	case name != "" && i < 0 || values.Has("raise") && i < 1:
		values.Del("replaces")
		return rules, fault.New(fault.Conflict, "policy_changed", "The rules were changed after you opened this page, so nothing was done.")
	case name == "":
	case values.Has("remove"):
		return slices.Delete(rules, i, i+1), nil
	case values.Has("raise"):
		rules[i-1], rules[i] = rules[i], rules[i-1]
		return rules, nil
	default:
		if err := mergeEdits(values, ruleValues(rules[i])); err != nil {
			return rules, err
		}
	}
	rule := policy.Rule{Name: strings.TrimSpace(values.Get("name")), When: values.Get("when"), Effect: policy.Effect(values.Get("effect")), AppliesTo: values.Get("applies_to")}
	if other := ruleNamed(rules, rule.Name); other >= 0 && other != i {
		return rules, fault.BadField("name", "A rule with this name exists. Choose another name, or edit that one.")
	}
	if i < 0 {
		return append(rules, rule), nil
	}
	rules[i] = rule
	return rules, nil
}

func (s *site) saveOperatorRule(c *fiber.Ctx, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	err := s.Guardrails.EditCommon(visitOf(c).Context(), func(common *guardrail.Common) (err error) {
		common.Rules, err = editRules(common.Rules, values)
		return err
	})
	page.Rule = typed(values, "name", "when", "effect", "applies_to", "replaces")
	if fault.Is(err, fault.Invalid) { // Its field is rules.N.when, and the input is named when.
		beside := *fault.From(err)
		beside.Field = beside.Field[strings.LastIndex(beside.Field, ".")+1:]
		err = &beside
	}
	return &page.Rule, err
}

// saveGrants edits what the form was opened with. A blank form showed nothing, so it only adds.
func (s *site) saveGrants(c *fiber.Ctx, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	ctx := visitOf(c).Context()
	var grants guardrail.Grants
	tenant, err := s.Tenants.TenantBySlug(ctx, strings.TrimSpace(values.Get("slug")))
	if err == nil {
		err = s.Guardrails.EditGrants(ctx, tenant.ID, func(stored *guardrail.Grants) (err error) {
			if values.Get(views.SeenInput) != "" {
				err = mergeEdits(values, grantValues(tenant.Slug, *stored))
			} else {
				grants = *stored
			}
			grants.PrivateRanges = append(grants.PrivateRanges, splitRules(values.Get("private_ranges"))...)
			grants.SandboxAPI = grants.SandboxAPI || values.Get("sandbox_api") != ""
			*stored = grants
			return err
		})
	}
	page.Grant = typed(values, "slug", "private_ranges", "sandbox_api")
	if err == nil {
		s.recordForTenant(c, tenant.ID, "", fmt.Sprintf("Private ranges: %q. Sandbox API under the approved list: %t.", grants.PrivateRanges, grants.SandboxAPI))
	}
	return &page.Grant, err
}
