package operator

import (
	"net/url"

	"bulkhead/guardrail"
	"bulkhead/views"
	"bulkhead/web/visit"
)

func (h guardrailPages) saveProvenance(v *visit.Visit, values url.Values, page *views.GuardrailsPage) (*views.Form, error) {
	return &page.Provenance, h.guardrails.EditCommon(v.Context(), func(common *guardrail.Common) error {
		common.RequireProvenance = values.Has("require_provenance")
		return nil
	})
}
