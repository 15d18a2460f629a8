package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"bulkhead/audit"
	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

const guardrailsPath = "/operator/guardrails"

func blockValues(common guardrail.Common) map[string]string {
	return map[string]string{"egress_block": strings.Join(common.EgressBlock, "\n")}
}

func boundaryValues(common guardrail.Common) map[string]string {
	return map[string]string{"boundary": string(common.Boundary)}
}

func grantValues(slug string, grants guardrail.Grants) map[string]string {
	return map[string]string{"slug": slug, "private_ranges": strings.Join(grants.PrivateRanges, "\n"), "sandbox_api": forms.Checkbox(grants.SandboxAPI)}
}

func ruleValues(r policy.Rule) map[string]string {
	return map[string]string{"name": r.Name, "when": r.When, "effect": string(r.Effect), "applies_to": cmp.Or(r.AppliesTo, policy.ToTools)}
}

func ruleNamed(rules []policy.Rule, name string) int {
	return slices.IndexFunc(rules, func(r policy.Rule) bool { return r.Name == name })
}

type guardrailPages struct {
	audit      *audit.Trail
	guardrails *guardrail.Keeper
	tenants    *tenants.Store
}

func (h guardrailPages) guardrailsPage(v *visit.Visit) error {
	return h.renderGuardrails(v, views.GuardrailsPage{})
}

// renderGuardrails fills in the forms that were not just sent.
func (h guardrailPages) renderGuardrails(v *visit.Visit, page views.GuardrailsPage) (err error) {
	if page.State, err = h.guardrails.Read(v.Context()); err != nil {
		return err
	}
	if page.Egress.Err == nil {
		page.Egress = forms.Edit(blockValues(page.State.Common))
	}
	if page.Boundary.Err == nil {
		page.Boundary = forms.Edit(boundaryValues(page.State.Common))
	}
	if grants, found := page.State.Tenants[v.Query("tenant")]; found {
		page.Grant = forms.Edit(grantValues(v.Query("tenant"), grants))
	}
	if i := ruleNamed(page.State.Rules, v.Query("rule")); i >= 0 {
		page.Rule = forms.Edit(ruleValues(page.State.Rules[i]))
		page.Rule.Values["replaces"] = v.Query("rule")
	}
	v.Frame.Address = guardrailsPath
	return v.Render(views.Guardrails(v.Page(), page))
}

// applyGuardrails puts a stored change in force before the reply, and logs who made it.
func applyGuardrails(keeper *guardrail.Keeper, v *visit.Visit, about ...any) error {
	v.Log.InfoContext(v.Context(), "The operator changed the guardrails", append([]any{"change", v.Route().Path, "by", v.By()}, about...)...)
	return keeper.ApplyEverywhere(context.WithoutCancel(v.Context()))
}

// editGuardrails serves one of the page's forms. If save refuses, the form that it
// returns is shown again.
func (h guardrailPages) editGuardrails(save func(*visit.Visit, url.Values, *views.GuardrailsPage) (*views.Form, error)) visit.Handler {
	return func(v *visit.Visit) error {
		values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
		if err != nil {
			return err
		}
		var page views.GuardrailsPage
		if form, err := save(v, values, &page); err != nil {
			v.Refuse(form, err)
			return h.renderGuardrails(v, page)
		}
		if err := applyGuardrails(h.guardrails, v); err != nil {
			return err
		}
		return v.Redirect(guardrailsPath + "?done=guardrails")
	}
}

func (h guardrailPages) saveEgressBlocks(v *visit.Visit, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	err := h.guardrails.EditCommon(v.Context(), func(common *guardrail.Common) error {
		err := forms.Merge(values, blockValues(*common))
		common.EgressBlock = forms.SplitRules(values.Get("egress_block"))
		return err
	})
	page.Egress = forms.Typed(values, "egress_block")
	return &page.Egress, err
}

func (h guardrailPages) saveBoundary(v *visit.Visit, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	err := h.guardrails.EditCommon(v.Context(), func(common *guardrail.Common) error {
		err := forms.Merge(values, boundaryValues(*common))
		common.Boundary = spec.Boundary(values.Get("boundary"))
		return err
	})
	page.Boundary = forms.Typed(values, "boundary")
	return &page.Boundary, err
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
		if err := forms.Merge(values, ruleValues(rules[i])); err != nil {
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

func (h guardrailPages) saveOperatorRule(v *visit.Visit, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	err := h.guardrails.EditCommon(v.Context(), func(common *guardrail.Common) (err error) {
		common.Rules, err = editRules(common.Rules, values)
		return err
	})
	page.Rule = forms.Typed(values, "name", "when", "effect", "applies_to", "replaces")
	if fault.Is(err, fault.Invalid) { // Its field is rules.N.when, and the input is named when.
		beside := *fault.From(err)
		beside.Field = beside.Field[strings.LastIndex(beside.Field, ".")+1:]
		err = &beside
	}
	return &page.Rule, err
}

// saveGrants edits what the form was opened with. A blank form showed nothing, so it only adds.
func (h guardrailPages) saveGrants(v *visit.Visit, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	ctx := v.Context()
	var grants guardrail.Grants
	tenant, err := h.tenants.TenantBySlug(ctx, strings.TrimSpace(values.Get("slug")))
	if err == nil {
		err = h.guardrails.EditGrants(ctx, tenant.ID, func(stored *guardrail.Grants) (err error) {
			if values.Get(views.SeenInput) != "" {
				err = forms.Merge(values, grantValues(tenant.Slug, *stored))
			} else {
				grants = *stored
			}
			grants.PrivateRanges = append(grants.PrivateRanges, forms.SplitRules(values.Get("private_ranges"))...)
			grants.SandboxAPI = grants.SandboxAPI || values.Get("sandbox_api") != ""
			*stored = grants
			return err
		})
	}
	page.Grant = forms.Typed(values, "slug", "private_ranges", "sandbox_api")
	if err == nil {
		recordForTenant(h.audit, v, tenant.ID, "", describeGrants(grants))
	}
	return &page.Grant, err
}

func describeGrants(grants guardrail.Grants) string {
	return fmt.Sprintf("Private ranges: %q. Sandbox API under the approved list: %t.", grants.PrivateRanges, grants.SandboxAPI)
}
