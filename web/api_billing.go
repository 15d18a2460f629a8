package web

import (
	"net/http"
	"strconv"

	"github.com/gofiber/fiber/v2"

	"bulkhead/billing"
	"bulkhead/internal/fault"
)

func (s *site) usage(c *fiber.Ctx) (billing.Report, error) {
	month, err := billing.ParseMonth(c.Query("month", billing.MonthOf(s.Billing.Now()).String()))
	if err != nil {
		return billing.Report{}, err
	}
	return s.Billing.Report(visitOf(c).Context(), visitOf(c).tenantID(), month)
}

func (s *site) apiUsage(c *fiber.Ctx) error {
	report, err := s.usage(c)
	if err != nil {
		return err
	}
	return c.JSON(report)
}

type planReply struct {
	Name string `json:"name"`
	billing.Pricing
	Limits billing.Limits `json:"limits"`
	// InUse is by the limit's name.
	InUse   map[string]int `json:"in_use"`
	Stopped bool           `json:"stopped"`
}

func (s *site) inUse(tenantID string, account billing.Account) map[string]int {
	fleet := s.Catalog.Fleet(tenantID)
	return map[string]int{"sandboxes": account.InUse.Sandboxes, "memory_mb": account.InUse.MemoryMB, "servers": fleet.Servers, "warm_pool": fleet.WarmPool}
}

func (s *site) apiPlan(c *fiber.Ctx) error {
	tenantID := visitOf(c).tenantID()
	account := s.Billing.Account(tenantID)
	return c.JSON(planReply{account.Plan.Name, account.Plan.Pricing, account.Plan.Limits, s.inUse(tenantID, account), account.Stopped})
}

func (s *site) apiBudget(c *fiber.Ctx) error {
	return sendTagged(c, s.Billing.Account(visitOf(c).tenantID()).Budget)
}

func (s *site) apiPutBudget(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.smallBody()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	budget := s.Billing.Account(v.tenantID()).Budget
	if err := v.checkUnchanged(budget); err != nil {
		return err
	}
	if err := decodeObject(body, &budget, map[string]string{"amount": "a whole number of cents", "hard_stop": "true or false", "currency": "a currency's code"}); err != nil {
		return err
	}
	if budget.Amount == 0 && !fieldsIn(body)("hard_stop") {
		budget.HardStop = false // There is nothing left to stop at.
	}
	if err := s.Billing.SetBudget(v.Context(), v.tenantID(), budget); err != nil {
		return err
	}
	budget.Currency = s.Billing.Account(v.tenantID()).Budget.Currency
	return sendTagged(c, budget)
}

func (s *site) pageOfInvoices(c *fiber.Ctx, limit int) (invoices []billing.Invoice, next string, err error) {
	before, err := wholeNumber(c, "cursor")
	if err != nil {
		return nil, "", err
	}
	if invoices, err = s.Billing.Invoices(visitOf(c).Context(), visitOf(c).tenantID(), before, limit+1); len(invoices) > limit {
		invoices, next = invoices[:limit], strconv.FormatInt(invoices[limit-1].Number, 10)
	}
	return invoices, next, err
}

func (s *site) apiListInvoices(c *fiber.Ctx) error {
	limit, err := pageSize(c)
	if err != nil {
		return err
	}
	invoices, next, err := s.pageOfInvoices(c, limit)
	if err != nil {
		return err
	}
	return sendList(c, invoices, next)
}

func (s *site) requireStripe(c *fiber.Ctx) error {
	if s.Payments == nil {
		return errNoStripe
	}
	return c.Next()
}

var errNoStripe = fault.New(fault.NotFound, "stripe_not_set_up", "This installation takes no payments.")

func (s *site) stripeWebhook(c *fiber.Ctx) error {
	v := visitOf(c)
	body, err := v.receive(mediumBodyBytes) // It is parsed only if Stripe signed it.
	if err != nil {
		return err
	}
	c.Status(http.StatusNoContent)
	return s.Payments.Receive(v.Context(), body, v.Header.Get("Stripe-Signature"))
}
