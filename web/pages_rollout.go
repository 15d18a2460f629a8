package web

import (
	"fmt"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/alert"
	"bulkhead/catalog"
	"bulkhead/views"
)

func (s *site) prepareRollout(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	p, err := s.namedPackage(v)
	if err != nil {
		return err
	}
	id, err := s.Catalog.PrepareRollout(v.Context(), p.Key, strings.TrimSpace(values.Get("to")))
	if err != nil {
		form := typed(values, "to")
		s.refuse(c, &form, err)
		v.frame.Address = views.PackagePath(p.Key)
		return render(c, views.Package(v.frame, p, form))
	}
	return redirect(c, "/operator/upgrades/"+id)
}

func (s *site) rolloutPage(c *fiber.Ctx) error { return s.renderRollout(c, views.RolloutPage{}) }

func (s *site) renderRollout(c *fiber.Ctx, page views.RolloutPage) (err error) {
	v := visitOf(c)
	if page.Rollout, err = s.Catalog.Rollout(v.Context(), c.Params("id")); err == nil {
		page.Members, err = s.Catalog.Members(v.Context(), page.Rollout)
	}
	if err != nil {
		return err
	}
	v.frame.Address = "/operator/upgrades/" + page.ID
	return render(c, views.Rollout(v.page(), page))
}

// moveServers rolls an upgrade out, or back.
func (s *site) moveServers(forward bool) fiber.Handler {
	return func(c *fiber.Ctx) error {
		v := visitOf(c)
		values, err := v.formUpTo(mediumBodyBytes)
		if err != nil {
			return err
		}
		r, err := s.Catalog.Rollout(v.Context(), c.Params("id"))
		if err != nil {
			return err
		}
		var moved []catalog.Member
		from, to := r.FromVersion, r.ToVersion
		if forward {
			moved, err = s.Catalog.RollOut(v.Context(), r.ID, v.person.Account.Email, values["server"])
		} else {
			moved, err = s.Catalog.RollBack(v.Context(), r.ID, values["upgraded"])
			from, to = to, from
		}
		for _, m := range moved {
			text := fmt.Sprintf("The operator is moving server %q from %s %s to %s.", m.Server, r.Package, from, to)
			s.recordForTenant(c, m.TenantID, m.Server, text)
			s.Alerts.Raise(m.TenantID, alert.Alert{Kind: alert.KindUpgraded, Subject: m.Server, Text: text, Path: "/servers/" + m.Server})
		}
		if err != nil {
			var page views.RolloutPage
			s.refuse(c, &page.Form, err)
			return s.renderRollout(c, page)
		}
		return redirect(c, "/operator/upgrades/"+r.ID)
	}
}
