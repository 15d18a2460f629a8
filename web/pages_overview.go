package web

import (
	"cmp"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

const maxOverviewAlerts = 5

// periods are the spans that the overview can show, as steps of a size.
var periods = map[string]struct {
	step  time.Duration
	steps int
}{"day": {time.Hour, 24}, "week": {6 * time.Hour, 28}, "month": {24 * time.Hour, 30}}

func (s *site) overviewPage(c *fiber.Ctx) (err error) {
	v := visitOf(c)
	page := views.TenantOverview{Period: cmp.Or(c.Query("period"), "day"), Live: s.Sandboxes.Live(v.tenantID(), "")}
	page.RetentionDays = s.Audit.RetentionDays(v.tenantID())
	period, known := periods[page.Period]
	if !known {
		return fault.BadField("period", "period must be day, week or month.")
	}
	if page.Activity, err = s.Audit.Activity(v.Context(), v.tenantID(), period.step, period.steps); err != nil {
		return err
	}
	if page.Alerts, err = s.Alerts.List(v.Context(), v.tenantID(), 0, maxOverviewAlerts); err != nil {
		return err
	}
	for cursor, more := "", true; more; more = cursor != "" {
		var servers []catalog.Server
		if servers, cursor, err = s.Catalog.List(v.Context(), v.tenantID(), cursor, catalog.MaxPage); err != nil {
			return err
		}
		page.Servers = append(page.Servers, servers...)
	}
	return render(c, views.Dashboard(v.page(), page))
}
