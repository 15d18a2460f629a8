package web

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/gateway/guardrail"
	"bulkhead/gateway/policy"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

const guardrailsPath = "/operator/guardrails"

var ruleInputs = []string{"name", "when", "effect", "applies_to"}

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
		page.Egress.Values = map[string]string{"egress_block": strings.Join(page.State.EgressBlock, "\n")}
	}
	if grants, found := page.State.Tenants[c.Query("tenant")]; found {
		page.Grant.Values = map[string]string{"slug": c.Query("tenant"), "private_ranges": strings.Join(grants.PrivateRanges, "\n"), "sandbox_api": map[bool]string{true: "on"}[grants.SandboxAPI]}
	}
	if i := c.QueryInt("rule", -1); i >= 0 && i < len(page.State.Rules) {
		r := page.State.Rules[i]
		page.Rule.Values = map[string]string{"name": r.Name, "when": r.When, "effect": string(r.Effect), "applies_to": r.AppliesTo}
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
	page.Egress = typed(values, "egress_block")
	return &page.Egress, s.Guardrails.EditCommon(visitOf(c).Context(), func(common *guardrail.Common) error {
		common.EgressBlock = splitRules(values.Get("egress_block"))
		return nil
	})
}

func (s *site) saveOperatorRule(c *fiber.Ctx, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	page.Rule = typed(values, ruleInputs...)
	err := s.Guardrails.EditCommon(visitOf(c).Context(), func(common *guardrail.Common) error {
		rule := policy.Rule{Name: strings.TrimSpace(values.Get("name")), When: values.Get("when"), Effect: policy.Effect(values.Get("effect")), AppliesTo: values.Get("applies_to")}
		name := cmp.Or(values.Get("remove"), values.Get("raise"), rule.Name)
		switch i := slices.IndexFunc(common.Rules, func(r policy.Rule) bool { return r.Name == name }); {
		case values.Has("remove") && i >= 0:
			common.Rules = slices.Delete(common.Rules, i, i+1)
		case values.Has("raise") && i > 0:
			common.Rules[i-1], common.Rules[i] = common.Rules[i], common.Rules[i-1]
		case values.Has("remove") || values.Has("raise"):
			return fault.New(fault.Conflict, "policy_changed", "The rules were changed after you opened this page, so nothing was done.")
		case i >= 0:
			common.Rules[i] = rule
		default:
			common.Rules = append(common.Rules, rule)
		}
		return nil
	})
	if fault.Is(err, fault.Invalid) { // Its field is rules.N.when, and the input is named when.
		beside := *fault.From(err)
		beside.Field = beside.Field[strings.LastIndex(beside.Field, ".")+1:]
		err = &beside
	}
	return &page.Rule, err
}

func (s *site) saveGrants(c *fiber.Ctx, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	ctx := visitOf(c).Context()
	page.Grant = typed(values, "slug", "private_ranges", "sandbox_api")
	grants := guardrail.Grants{PrivateRanges: splitRules(values.Get("private_ranges")), SandboxAPI: values.Has("sandbox_api")}
	tenant, err := s.Tenants.TenantBySlug(ctx, strings.TrimSpace(values.Get("slug")))
	if err == nil {
		err = s.Guardrails.EditGrants(ctx, tenant.ID, func(old *guardrail.Grants) error {
			*old = grants
			return nil
		})
	}
	if err == nil {
		s.recordForTenant(c, tenant.ID, "", fmt.Sprintf("Private ranges: %q. Sandbox API under the approved list: %t.", grants.PrivateRanges, grants.SandboxAPI))
	}
	return &page.Grant, err
}
