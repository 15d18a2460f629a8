package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

const invoicesPerPage = 12

func (s *site) usageView(c *fiber.Ctx) (page views.UsagePage, err error) {
	v := visitOf(c)
	if page.Report, err = s.usage(c); err != nil {
		return page, err
	}
	page.Current, page.Account, page.Stripe = billing.MonthOf(s.Billing.Now()), s.Billing.Account(v.tenantID()), s.Payments != nil
	page.InUse = s.inUse(v.tenantID(), page.Account)
	page.Budget = editForm(budgetValues(page.Account))
	if page.Stripe {
		if page.Offers, err = s.Billing.List(v.Context()); err != nil {
			return page, err
		}
		page.Offers = slices.DeleteFunc(page.Offers, func(p billing.Plan) bool {
			return len(p.Stripe.IDs()) == 0 || page.Account.Subscribed && p.Name == page.Account.Plan.Name
		})
	}
	page.Invoices, page.Next, err = s.pageOfInvoices(c, invoicesPerPage)
	return page, err
}

func budgetValues(account billing.Account) map[string]string {
	values := map[string]string{"amount": "", "hard_stop": checkbox(account.Budget.HardStop)}
	if account.Budget.Amount > 0 {
		values["amount"] = account.Budget.Currency.Decimal(account.Budget.Amount)
	}
	return values
}

func (s *site) usagePage(c *fiber.Ctx) error {
	page, err := s.usageView(c)
	if err != nil {
		return err
	}
	return render(c, views.Usage(visitOf(c).page(), page))
}

// money reads a form's amount, which is 0 if it is empty.
func money(currency billing.Currency, field, text string) (int64, error) {
	amount, ok := currency.Parse(cmp.Or(strings.TrimSpace(text), "0"))
	if !ok {
		return 0, fault.BadField(field, "Write an amount such as %s, with no more decimals than that.", currency.Decimal(1250))
	}
	return amount, nil
}

func (s *site) saveBudget(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	account := s.Billing.Account(v.tenantID())
	err = mergeEdits(values, budgetValues(account))
	budget := billing.Budget{HardStop: values.Get("hard_stop") != ""}
	if err == nil {
		budget.Amount, err = money(account.Budget.Currency, "amount", values.Get("amount"))
	}
	if err == nil {
		err = s.Billing.SetBudget(v.Context(), v.tenantID(), budget)
	}
	if err == nil {
		return redirect(c, v.frame.Path("/usage?done=saved"))
	}
	page, pageErr := s.usageView(c)
	if pageErr != nil {
		return pageErr
	}
	page.Budget, v.frame.Address = typed(values, "amount", "hard_stop"), v.frame.Path("/usage")
	s.refuse(c, &page.Budget, err)
	return render(c, views.Usage(v.frame, page))
}

// toStripe asks Stripe for something, and sends the person on. It is for htmx, because
// the content security policy lets no form's redirect leave this host.
func (s *site) toStripe(c *fiber.Ctx, address func(v *visit, back string) (string, error)) error {
	if s.Payments == nil {
		return errNoStripe
	}
	v := visitOf(c)
	to, err := address(v, s.origin(v)+v.frame.Path("/usage"))
	if fault.Is(err, fault.BadGateway) {
		s.Log.Error("A request to Stripe failed", "tenant", v.tenantID(), "error", err)
	}
	if err != nil {
		return err
	}
	return redirect(c, to)
}

func (s *site) checkout(c *fiber.Ctx) error {
	return s.toStripe(c, func(v *visit, back string) (string, error) {
		v.changesNothing = true
		return s.Payments.Checkout(v.Context(), v.frame.Tenant, c.Params("plan"), back)
	})
}

func (s *site) portal(c *fiber.Ctx) error {
	return s.toStripe(c, func(v *visit, back string) (string, error) {
		v.changesNothing = true
		return s.Payments.Portal(v.Context(), v.tenantID(), back)
	})
}

func (s *site) switchPlan(c *fiber.Ctx) error {
	return s.toStripe(c, func(v *visit, _ string) (string, error) {
		return v.frame.Path("/usage?done=switched"), s.Payments.Switch(v.Context(), v.tenantID(), c.Params("plan"))
	})
}
