package dashboard

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/servers"
	"bulkhead/servers/spec"
	"bulkhead/servers/traffic"
	"bulkhead/views"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// rulesSeen tells one set of rules from another, since an edit to them makes no new version.
func rulesSeen(rules spec.Egress) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", rules.Allow, rules.Block)))
}

type networkPages struct {
	editor  *servers.Editor
	reader  *servers.Reader
	traffic *traffic.Totals
}

func (h networkPages) network(v *visit.Visit) (page views.NetworkPage, err error) {
	server, err := h.reader.Summary(v.Context(), v.TenantID(), v.Params("server"))
	if err != nil {
		return page, err
	}
	page.Server, page.Seen = *server, rulesSeen(server.Egress)
	page.Form.Values = map[string]string{"egress.allow": strings.Join(server.Egress.Allow, "\n"), "egress.block": strings.Join(server.Egress.Block, "\n")}
	page.Traffic, err = h.traffic.Of(v.TenantID(), server.Name)
	return page, err
}

func (h networkPages) networkPage(v *visit.Visit) error {
	page, err := h.network(v)
	if err != nil {
		return err
	}
	return v.Render(views.Network(v.Page(), page))
}

func (h networkPages) saveRules(v *visit.Visit) error {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	if err != nil {
		return err
	}
	server, refusal := h.editor.EditEgress(v.Context(), v.TenantID(), v.Params("server"), func(old spec.Egress) (spec.Egress, error) {
		if values.Get("seen") != rulesSeen(old) {
			return old, fault.New(fault.Conflict, "server_changed", "The rules were changed after you opened this page, so nothing was saved. Reload to see that change, or save again to replace it.")
		}
		return spec.Egress{Allow: forms.SplitRules(values.Get("egress.allow")), Block: forms.SplitRules(values.Get("egress.block"))}, nil
	})
	if refusal == nil {
		return v.Redirect(v.Frame.ServerPath(server.Name, "/network?done=rules"))
	}
	page, err := h.network(v)
	if err != nil {
		return err
	}
	page.Form = forms.Typed(values, "egress.allow", "egress.block")
	v.Refuse(&page.Form, forms.BesideInput(refusal))
	return v.Render(views.Network(v.Frame, page))
}

func (h networkPages) allowHost(v *visit.Visit) error {
	values, err := v.ReadForm()
	if err != nil {
		return err
	}
	server, err := h.editor.Allow(v.Context(), v.TenantID(), v.Params("server"), values.Get("target"))
	if err != nil {
		return err
	}
	if server.Status == spec.Building { // Its first page has the log.
		return v.Redirect(v.Frame.ServerPath(server.Name, "?done=allowed"))
	}
	return v.Redirect(v.Frame.ServerPath(server.Name, "/network?done=allowed"))
}
