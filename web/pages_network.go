package web

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"

	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

func splitRules(text string) []string {
	return orEmpty(strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }))
}

// rulesSeen tells one set of rules from another, since an edit to them makes no new version.
func rulesSeen(rules catalog.Egress) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", rules.Allow, rules.Block)))
}

func (s *site) network(c *fiber.Ctx) (page views.NetworkPage, err error) {
	server, err := s.summary(c)
	if err != nil {
		return page, err
	}
	page.Server, page.Seen = *server, rulesSeen(server.Egress)
	page.Form.Values = map[string]string{"egress.allow": strings.Join(server.Egress.Allow, "\n"), "egress.block": strings.Join(server.Egress.Block, "\n")}
	page.Traffic, err = s.Catalog.Traffic(visitOf(c).tenantID(), server.Name)
	return page, err
}

func (s *site) networkPage(c *fiber.Ctx) error {
	page, err := s.network(c)
	if err != nil {
		return err
	}
	return render(c, views.Network(visitOf(c).page(), page))
}

// blockedHosts answers the poll of a server's first page.
func (s *site) blockedHosts(c *fiber.Ctx) error {
	page, err := s.network(c)
	if err != nil {
		return err
	}
	return render(c, views.WaitingHosts(visitOf(c).frame, page.Server, page.Traffic))
}

func (s *site) saveRules(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.formUpTo(mediumBodyBytes)
	if err != nil {
		return err
	}
	server, refusal := s.Catalog.EditEgress(v.Context(), v.tenantID(), c.Params("server"), func(old catalog.Egress) (catalog.Egress, error) {
		if values.Get("seen") != rulesSeen(old) {
			return old, fault.New(fault.Conflict, "server_changed", "The rules were changed after you opened this page, so nothing was saved. Reload to see that change, or save again to replace it.")
		}
		return catalog.Egress{Allow: splitRules(values.Get("egress.allow")), Block: splitRules(values.Get("egress.block"))}, nil
	})
	if refusal == nil {
		return redirect(c, v.frame.ServerPath(server.Name, "/network?done=rules"))
	}
	page, err := s.network(c)
	if err != nil {
		return err
	}
	page.Form = typed(values, "egress.allow", "egress.block")
	s.refuse(c, &page.Form, besideInput(refusal))
	return render(c, views.Network(v.frame, page))
}

func (s *site) allowHost(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	server, err := s.Catalog.Allow(v.Context(), v.tenantID(), c.Params("server"), values.Get("target"))
	if err != nil {
		return err
	}
	if server.Status == catalog.Building { // Its first page has the log.
		return redirect(c, v.frame.ServerPath(server.Name, "?done=allowed"))
	}
	return redirect(c, v.frame.ServerPath(server.Name, "/network?done=allowed"))
}
