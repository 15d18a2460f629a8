package operator

import (
	"cmp"

	"bulkhead/guardrail"
	"bulkhead/policy"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
	"bulkhead/web/api"
	"bulkhead/web/visit"
)

func (h guardrailPages) getGuardrails(v *visit.Visit) error {
	return v.Answer(h.guardrails.Read(v.Context()))
}

func (h guardrailPages) putGuardrails(v *visit.Visit) error {
	var request struct {
		EgressBlock       *[]string      `json:"egress_block"`
		Rules             *[]policy.Rule `json:"rules"`
		Boundary          *spec.Boundary `json:"boundary"`
		RequireProvenance *bool          `json:"require_provenance"`
	}
	err := api.ReadObject(v, visit.MediumBodyBytes, &request, map[string]string{"egress_block": "a list of strings", "boundary": "a string", "require_provenance": "true or false", "rules": `a list of objects with the strings "name", "when" and "effect"`})
	if err == nil {
		err = h.guardrails.EditCommon(v.Context(), func(c *guardrail.Common) error {
			c.EgressBlock, c.Rules = *cmp.Or(request.EgressBlock, &c.EgressBlock), *cmp.Or(request.Rules, &c.Rules)
			c.Boundary, c.RequireProvenance = *cmp.Or(request.Boundary, &c.Boundary), *cmp.Or(request.RequireProvenance, &c.RequireProvenance)
			return nil
		})
	}
	if err == nil {
		err = applyGuardrails(h.guardrails, v)
	}
	if err != nil {
		return err
	}
	return h.getGuardrails(v)
}

func (h guardrailPages) getGrants(v *visit.Visit) error {
	state, err := h.guardrails.Read(v.Context())
	grants := state.Tenants[v.Frame.Tenant.Slug]
	grants.PrivateRanges = api.OrEmpty(grants.PrivateRanges)
	return v.Answer(grants, err)
}

func (h guardrailPages) putGrants(v *visit.Visit) error {
	var request struct {
		PrivateRanges *[]string `json:"private_ranges"`
		SandboxAPI    *bool     `json:"sandbox_api"`
	}
	err := api.ReadObject(v, visit.MaxBodyBytes, &request, map[string]string{"private_ranges": "a list of strings", "sandbox_api": "true or false"})
	if err == nil {
		err = h.guardrails.EditGrants(v.Context(), v.TenantID(), func(g *guardrail.Grants) error {
			g.PrivateRanges, g.SandboxAPI = *cmp.Or(request.PrivateRanges, &g.PrivateRanges), *cmp.Or(request.SandboxAPI, &g.SandboxAPI)
			v.ChangeDetail = describeGrants(*g)
			return nil
		})
	}
	if err == nil {
		err = applyGuardrails(h.guardrails, v)
	}
	if err != nil {
		return err
	}
	return h.getGrants(v)
}

// BlockReply is a block, with its package as requests name it.
type BlockReply struct {
	Package string `json:"package"`
	Reason  string `json:"reason"`
}

func (h inventoryPages) listBlocks(v *visit.Visit) error {
	state, err := h.guardrails.Read(v.Context())
	var blocks []BlockReply
	for _, b := range state.Blocks {
		blocks = append(blocks, BlockReply{b.Spec(), b.Reason})
	}
	return api.SendWhole(v, blocks, err)
}

func (h inventoryPages) putBlock(v *visit.Visit) error {
	var request struct {
		Reason string `json:"reason"`
	}
	named, err := pathText(v, "package")
	if err := cmp.Or(err, api.ReadObject(v, visit.MaxBodyBytes, &request, map[string]string{"reason": "a string"})); err != nil {
		return err
	}
	var key inventory.Key
	var stopped int
	if key, stopped, err = h.block(v, named, request.Reason); err != nil {
		return err
	}
	return v.JSON(map[string]any{"package": key.Spec(), "servers_stopped": stopped})
}

func (h inventoryPages) deleteBlock(v *visit.Visit) error {
	named, err := pathText(v, "package")
	if err != nil {
		return err
	}
	return h.unblock(v, named)
}
