package web

import (
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/audit"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

// auditFilters are the parameters of a search, in the API and on the page.
var auditFilters = []string{"q", "kind", "server", "tool", "person", "key", "actor", "decision", "outcome", "since", "until"}

// wholeNumber reads a parameter that is 0 if it is absent.
func wholeNumber(c *fiber.Ctx, name string) (int64, error) {
	n, err := strconv.ParseUint(c.Query(name, "0"), 10, 63)
	if err != nil {
		return 0, fault.BadField(name, "%s must be a whole number from an earlier reply.", name)
	}
	return int64(n), nil
}

// timeBound reads since or until. A time with no zone, as the page's fields send it, is in UTC.
func timeBound(c *fiber.Ctx, name string) (time.Time, error) {
	text := strings.TrimSpace(c.Query(name))
	if text == "" {
		return time.Time{}, nil
	}
	if day, err := time.Parse(time.DateOnly, text); err == nil && name == "until" {
		return day.AddDate(0, 0, 1), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, views.MinuteLayout, views.SecondLayout} {
		if bound, err := time.Parse(layout, text); err == nil {
			return bound, nil
		}
	}
	return time.Time{}, fault.BadField(name, `%s must be a date or an RFC 3339 time, such as "2030-01-31" or "2030-01-31T12:00:00Z".`, name)
}

func auditQuery(c *fiber.Ctx) (q audit.Query, err error) {
	given := func(name string) string { return strings.TrimSpace(c.Query(name)) }
	q = audit.Query{
		Text: given("q"), Kind: audit.Kind(given("kind")), Server: given("server"), Tool: given("tool"), Person: given("person"), Key: given("key"),
		Actor: given("actor"), Decision: given("decision"), Outcome: given("outcome"), OldestFirst: given("after") != "",
	}
	if q.Since, err = timeBound(c, "since"); err != nil {
		return q, err
	}
	if q.Until, err = timeBound(c, "until"); err != nil {
		return q, err
	}
	if q.After, err = wholeNumber(c, "after"); err != nil {
		return q, err
	}
	cursor, err := wholeNumber(c, "cursor")
	if q.OldestFirst {
		q.After = max(q.After, cursor)
	} else {
		q.Before = cursor
	}
	return q, err
}

func (s *site) pageOfRecords(c *fiber.Ctx, limit int) (records []audit.Record, next string, err error) {
	v := visitOf(c)
	q, err := auditQuery(c)
	if err != nil {
		return nil, "", err
	}
	q.Limit = limit + 1
	if records, err = s.Audit.Search(v.Context(), v.tenantID(), q); len(records) > limit {
		records, next = records[:limit], strconv.FormatInt(records[limit-1].Seq, 10)
	}
	return records, next, err
}

func (s *site) apiAudit(c *fiber.Ctx) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	records, next, err := s.pageOfRecords(c, limit)
	if err != nil {
		return err
	}
	return sendList(c, records, next)
}

func (s *site) exportAudit(c *fiber.Ctx) error {
	v := visitOf(c)
	q, err := auditQuery(c)
	if err != nil {
		return err
	}
	out := stream{c: c, mediaType: "application/jsonl", filename: v.frame.Tenant.Slug + "-audit." + c.Query("format", "jsonl")}
	switch c.Query("format", "jsonl") {
	case "jsonl":
		return out.end(s.Audit.WriteJSONL(v.Context(), out, v.tenantID(), q))
	case "csv":
		out.mediaType = "text/csv; charset=utf-8"
		return out.end(s.Audit.WriteCSV(v.Context(), out, v.tenantID(), q))
	}
	return fault.BadField("format", `format must be "jsonl" or "csv".`)
}

type auditSettings struct {
	RetentionDays int `json:"retention_days"`
}

func (s *site) apiAuditSettings(c *fiber.Ctx) error {
	return sendTagged(c, auditSettings{s.Audit.RetentionDays(visitOf(c).tenantID())})
}

func (s *site) apiPutAuditSettings(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.smallBody()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	settings := auditSettings{s.Audit.RetentionDays(v.tenantID())}
	if err := v.checkUnchanged(settings); err != nil {
		return err
	}
	if err := decodeObject(body, &settings, map[string]string{"retention_days": "a whole number"}); err != nil {
		return err
	}
	if err := s.Audit.SetRetentionDays(v.tenantID(), settings.RetentionDays); err != nil {
		return err
	}
	return sendTagged(c, settings)
}

func (s *site) retentionValues(v *visit) map[string]string {
	return map[string]string{"retention_days": strconv.Itoa(s.Audit.RetentionDays(v.tenantID()))}
}

func (s *site) auditView(c *fiber.Ctx) views.AuditPage {
	v := visitOf(c)
	page := views.AuditPage{Filters: typed(v.URL.Query(), auditFilters...), Servers: s.serverNames(v), Live: c.Query("cursor") == ""}
	page.Retention, page.Now = editForm(s.retentionValues(v)), time.Now()
	for _, name := range []string{"since", "until"} {
		if bound, err := timeBound(c, name); err == nil && !bound.IsZero() {
			page.Filters.Values[name] = views.FieldTime(bound)
		}
	}
	var err error
	if page.People, page.Keys, err = s.Audit.Actors(v.Context(), v.tenantID()); err == nil {
		page.Records, page.Next, err = s.pageOfRecords(c, defaultPage)
	}
	if err != nil {
		page.Live, page.Failed = false, true
		s.refuse(c, &page.Filters, err)
	}
	return page
}

func (s *site) auditPage(c *fiber.Ctx) error {
	return render(c, views.Audit(visitOf(c).page(), s.auditView(c)))
}

func (s *site) auditRecordPage(c *fiber.Ctx) error {
	v := visitOf(c)
	missing := fault.New(fault.NotFound, "record_not_found", "This tenant has no such audit record. It may have expired.")
	seq, err := strconv.ParseUint(c.Params("seq"), 10, 62)
	if err != nil {
		return missing
	}
	records, err := s.Audit.Search(v.Context(), v.tenantID(), audit.Query{After: int64(seq) - 1, Before: int64(seq) + 1})
	if err != nil {
		return err
	}
	if len(records) == 0 {
		return missing
	}
	return render(c, views.AuditRecord(v.frame, records[0]))
}

func (s *site) saveRetention(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	if err = mergeEdits(values, s.retentionValues(v)); err == nil {
		days, _ := strconv.Atoi(values.Get("retention_days")) // 0 is refused.
		err = s.Audit.SetRetentionDays(v.tenantID(), days)
	}
	if err != nil {
		page := s.auditView(c)
		page.Retention = typed(values, "retention_days")
		s.refuse(c, &page.Retention, err)
		return render(c, views.Audit(v.frame, page))
	}
	return redirect(c, v.frame.Path("/audit?done=saved"))
}
