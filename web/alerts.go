package web

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/alert"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

func (s *site) pageOfAlerts(c *fiber.Ctx, limit int) (items []alert.Item, next string, err error) {
	v := visitOf(c)
	before, err := wholeNumber(c, "cursor")
	if err != nil {
		return nil, "", err
	}
	if items, err = s.Alerts.List(v.Context(), v.tenantID(), before, limit+1); len(items) > limit {
		items, next = items[:limit], strconv.FormatInt(items[limit-1].ID, 10)
	}
	return items, next, err
}

func (s *site) apiListAlerts(c *fiber.Ctx) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	items, next, err := s.pageOfAlerts(c, limit)
	if err != nil {
		return err
	}
	return sendList(c, items, next)
}

func (s *site) apiGetWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	webhook, err := s.Alerts.Webhook(v.Context(), v.tenantID())
	if err != nil {
		return err
	}
	return c.JSON(webhook)
}

func (s *site) setWebhook(v *visit, address string) (alert.Webhook, error) {
	webhook, err := s.Alerts.SetWebhook(v.Context(), v.tenantID(), strings.TrimSpace(address))
	v.changeDetail = "Alerts go to " + webhook.Host + "."
	return webhook, err
}

func (s *site) apiPutWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.smallBody()
	if err != nil {
		return err
	}
	var request struct {
		URL string `json:"url"`
	}
	if err := decodeObject(body, &request, map[string]string{"url": "a string"}); err != nil {
		return err
	}
	webhook, err := s.setWebhook(v, request.URL)
	if err != nil {
		return err
	}
	return c.JSON(webhook)
}

func (s *site) apiDeleteWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	c.Status(http.StatusNoContent)
	return s.Alerts.DeleteWebhook(v.Context(), v.tenantID())
}

func (s *site) apiTestWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	v.changesNothing = true
	c.Status(http.StatusAccepted)
	return s.Alerts.Test(v.Context(), v.tenantID())
}

func (s *site) alertsView(c *fiber.Ctx) (page views.AlertsPage, err error) {
	v := visitOf(c)
	page.Cursor, page.Form.Values = c.Query("cursor"), map[string]string{"url": ""}
	if page.Webhook, err = s.Alerts.Webhook(v.Context(), v.tenantID()); err != nil && !fault.Is(err, fault.NotFound) {
		return page, err
	}
	page.Items, page.Next, err = s.pageOfAlerts(c, defaultPage)
	return page, err
}

func (s *site) alertsPage(c *fiber.Ctx) error {
	page, err := s.alertsView(c)
	if err != nil {
		return err
	}
	return render(c, views.Alerts(visitOf(c).page(), page))
}

// countAlerts puts the number of unread alerts on a tenant's pages.
func (s *site) countAlerts(c *fiber.Ctx) (err error) {
	v := visitOf(c)
	if v.frame.Unread, err = s.Alerts.Unread(v.Context(), v.tenantID()); err != nil {
		return err
	}
	return c.Next()
}

func (s *site) readAlerts(c *fiber.Ctx) error {
	v := visitOf(c)
	v.changesNothing = true
	upTo, err := wholeNumber(c, "up_to")
	if err == nil {
		err = s.Alerts.MarkRead(v.Context(), v.tenantID(), upTo)
	}
	if err != nil {
		return err
	}
	return redirect(c, v.frame.Path("/alerts"))
}

func (s *site) saveWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	page, err := s.alertsView(c)
	if err != nil {
		return err
	}
	var webhook alert.Webhook
	// The page knows a webhook only by its host.
	if seen := values.Get(views.SeenInput); seen != "" && seen != views.Digest("host", page.Webhook.Host) {
		err = fault.New(fault.Conflict, "changed_meanwhile", "The webhook was changed after you opened the page, so nothing was saved. Save again to replace it.")
	} else {
		webhook, err = s.setWebhook(v, values.Get("url"))
	}
	if err != nil {
		page.Form = typed(values, "url")
		s.refuse(c, &page.Form, err)
	} else {
		page.Webhook = webhook
	}
	// No redirect: the secret would have to be readable to survive one.
	v.frame.Address = v.frame.Path("/alerts")
	return render(c, views.Alerts(v.frame, page))
}

func (s *site) testWebhook(c *fiber.Ctx) error {
	if err := s.apiTestWebhook(c); err != nil {
		return err
	}
	return redirect(c, visitOf(c).frame.Path("/alerts"))
}

func (s *site) deleteWebhook(c *fiber.Ctx) error {
	if err := s.apiDeleteWebhook(c); err != nil {
		return err
	}
	return redirect(c, visitOf(c).frame.Path("/alerts?done=saved"))
}
