package dashboard

import (
	"cmp"
	"time"

	"bulkhead/alert"
	"bulkhead/audit"
	"bulkhead/internal/fault"
	"bulkhead/sandboxes"
	"bulkhead/servers"
	"bulkhead/views"
	"bulkhead/web/visit"
)

const maxOverviewAlerts = 5

// periods are the spans that the overview can show, as steps of a size.
var periods = map[string]struct {
	step  time.Duration
	steps int
}{"day": {time.Hour, 24}, "week": {6 * time.Hour, 28}, "month": {24 * time.Hour, 30}}

type overviewPages struct {
	alerts    *alert.Service
	audit     *audit.Trail
	reader    *servers.Reader
	sandboxes *sandboxes.Registry
}

func (h overviewPages) overviewPage(v *visit.Visit) (err error) {
	page := views.TenantOverview{Period: cmp.Or(v.Query("period"), "day")}
	if page.Live, err = h.sandboxes.Live(v.Context(), v.TenantID(), ""); err != nil {
		return err
	}
	page.RetentionDays = h.audit.RetentionDays(v.TenantID())
	period, known := periods[page.Period]
	if !known {
		return fault.BadField("period", "period must be day, week or month.")
	}
	if page.Activity, err = h.audit.Activity(v.Context(), v.TenantID(), period.step, period.steps); err != nil {
		return err
	}
	if page.Alerts, err = h.alerts.List(v.Context(), v.TenantID(), 0, maxOverviewAlerts); err != nil {
		return err
	}
	if page.Servers, err = allServers(v, h.reader); err != nil {
		return err
	}
	return v.Render(views.Dashboard(v.Page(), page))
}

func allServers(v *visit.Visit, reader *servers.Reader) (all []servers.Server, err error) {
	for cursor, more := "", true; more; more = cursor != "" {
		var listed []servers.Server
		if listed, cursor, err = reader.List(v.Context(), v.TenantID(), cursor, servers.MaxPage); err != nil {
			return nil, err
		}
		all = append(all, listed...)
	}
	return all, nil
}
