package operator

import (
	"bulkhead/views"
	"bulkhead/web/visit"
)

func (h inventoryPages) unhostedPage(v *visit.Visit) error {
	found, err := h.inventory.Computers.Unhosted(v.Context(), v.Query("tenant"))
	if err != nil {
		return err
	}
	return v.Render(views.Unhosted(v.Frame, found))
}

func (h inventoryPages) listUnhosted(v *visit.Visit) error {
	found, err := h.inventory.Computers.Unhosted(v.Context(), v.Query("tenant"))
	return v.Answer(map[string]any{"items": found}, err)
}
