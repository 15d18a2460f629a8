package api

import (
	"github.com/gofiber/fiber/v2"

	"bulkhead/guardrail"
	"bulkhead/tenants"
	"bulkhead/web/visit"
)

// Tenant describes the caller's tenant.
type Tenant struct {
	driver     func() (name, reason string)
	guardrails *guardrail.Keeper
	teams      *tenants.Teams
	tenants    *tenants.Store
}

func (h Tenant) get(v *visit.Visit) error {
	driver, reason := h.driver()
	tenant, err := h.tenants.TenantByID(v.Context(), v.TenantID()) // A key remembers the name from before a change.
	if err != nil {
		return err
	}
	return v.JSON(fiber.Map{
		"id": tenant.ID, "slug": tenant.Slug, "name": tenant.Name, "created_at": tenant.CreatedAt.UTC(),
		"driver": driver, "driver_reason": reason,
	})
}

func (h Tenant) listMembers(v *visit.Visit) error {
	return v.Answer(whole(h.teams.Members(v.Context(), v.TenantID())))
}

func (h Tenant) getGuardrails(v *visit.Visit) error {
	state, err := h.guardrails.Read(v.Context())
	if err != nil {
		return err
	}
	return v.JSON(state.For(v.TenantID()))
}
