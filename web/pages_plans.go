package web

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/views"
)

func (s *site) plansPage(c *fiber.Ctx) error {
	v, page := visitOf(c), views.PlansPage{Current: billing.MonthOf(s.Billing.Now()), Stripe: s.Payments != nil}
	latest, err := s.Billing.LastInvoiced(v.Context())
	if err != nil {
		return err
	}
	if page.Month, err = billing.ParseMonth(c.Query("month", latest.String())); err != nil {
		return err
	}
	if page.Plans, err = s.Billing.List(v.Context()); err != nil {
		return err
	}
	if page.Invoices, err = s.Billing.InvoicesOf(v.Context(), page.Month); err != nil {
		return err
	}
	if c.Query("format") == "csv" {
		return sendInvoices(c, "invoices-"+page.Month.String()+".csv", page.Invoices...)
	}
	return render(c, views.Plans(v.page(), page))
}

func (s *site) planPage(c *fiber.Ctx) error {
	v := visitOf(c)
	plans, err := s.Billing.List(v.Context())
	if err != nil {
		return err
	}
	plan := billing.Plan{Pricing: billing.Pricing{Currency: "usd"}}
	for _, other := range plans {
		plan.Currency = cmp.Or(other.Currency, plan.Currency)
	}
	if i := slices.IndexFunc(plans, func(p billing.Plan) bool { return p.Name == c.Query("name") }); i >= 0 {
		return render(c, views.PlanForm(v.page(), editForm(planForm(plans[i]).Values)))
	}
	return render(c, views.PlanForm(v.page(), planForm(plan)))
}

func planForm(plan billing.Plan) views.Form {
	values := map[string]string{
		"name": plan.Name, "currency": string(plan.Currency), "monthly_fee": plan.Currency.Decimal(plan.MonthlyFee), "default": "",
		"stripe": plan.Stripe.Fee, "stripe.usage": strings.Join(plan.Stripe.Usage, " "),
	}
	if plan.Default {
		values["default"] = "on"
	}
	for _, m := range billing.Meters {
		field := "prices." + m.String()
		values[field+".included"], values[field+".price"], values[field+".per"] = "", "", ""
		if price, priced := plan.Prices[m.String()]; priced {
			values[field+".included"], values[field+".price"], values[field+".per"] = fmt.Sprint(price.Included), plan.Currency.Decimal(price.Price), fmt.Sprint(price.Per)
		}
	}
	for _, limit := range plan.Limits.All() {
		if values["limits."+limit.Name] = ""; *limit.Value != nil {
			values["limits."+limit.Name] = strconv.Itoa(**limit.Value)
		}
	}
	return views.Form{Values: values}
}

func planOf(values url.Values) (plan billing.Plan, err error) {
	text := func(field string) string { return strings.TrimSpace(values.Get(field)) }
	number := func(field string) int64 {
		n, bad := strconv.ParseInt(cmp.Or(text(field), "0"), 10, 64)
		if bad != nil && err == nil {
			err = fault.BadField(field, "Write a whole number, or nothing.")
		}
		return n
	}
	amount := func(field string) int64 {
		n, bad := money(plan.Currency, field, text(field))
		err = cmp.Or(err, bad)
		return n
	}
	plan = billing.Plan{Name: text("name"), Default: text("default") != "", Stripe: billing.StripePrices{Fee: text("stripe"), Usage: strings.Fields(text("stripe.usage"))}}
	plan.Currency, plan.Prices = billing.Currency(text("currency")), map[string]billing.Price{}
	plan.MonthlyFee = amount("monthly_fee")
	for _, m := range billing.Meters {
		if field := "prices." + m.String(); text(field+".price")+text(field+".included") != "" {
			plan.Prices[m.String()] = billing.Price{Included: number(field + ".included"), Price: amount(field + ".price"), Per: number(field + ".per")}
		}
	}
	for _, limit := range plan.Limits.All() {
		if field := "limits." + limit.Name; text(field) != "" {
			*limit.Value = new(int(number(field)))
		}
	}
	return plan, err
}

func (s *site) savePlan(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	plan, err := s.Billing.Edit(v.Context(), strings.TrimSpace(values.Get("name")), func(stored *billing.Plan) (_ billing.Plan, err error) {
		switch edits := values.Get(views.SeenInput) != ""; {
		case stored != nil && edits:
			err = mergeEdits(values, planForm(*stored).Values)
		case stored != nil:
			taken := fault.New(fault.Conflict, "plan_exists", "A plan named %q exists. Choose another name, or edit that one from the list.", stored.Name)
			taken.Field, err = "name", taken
		case edits:
			values.Del(views.SeenInput)
			err = fault.New(fault.Conflict, "changed_meanwhile", "This plan was deleted after you opened the page, so nothing was saved. Save again to add it.")
		}
		plan, unreadable := planOf(values)
		return plan, cmp.Or(err, unreadable)
	})
	if err != nil {
		form := typed(values, slices.Collect(maps.Keys(planForm(billing.Plan{}).Values))...)
		s.refuse(c, &form, err)
		return render(c, views.PlanForm(v.frame, form))
	}
	s.Log.Info("The operator saved a plan", "plan", plan.Name, "by", v.person.Account.Email)
	return redirect(c, "/operator/billing?done=saved")
}

func (s *site) deletePlan(c *fiber.Ctx) error {
	if err := s.Billing.Delete(visitOf(c).Context(), c.Params("plan")); err != nil {
		return err
	}
	return redirect(c, "/operator/billing?done=saved")
}

func (s *site) assignPlan(c *fiber.Ctx) error {
	v := visitOf(c)
	values, err := v.form()
	if err != nil {
		return err
	}
	defer s.edits.lock(v.tenantID())()
	if err := mergeEdits(values, map[string]string{"plan": s.Billing.Account(v.tenantID()).Assigned}); err != nil {
		return reloadInstead(err)
	}
	if err := s.Billing.Assign(v.Context(), v.tenantID(), values.Get("plan")); err != nil {
		return err
	}
	return redirect(c, "/operator?done=saved")
}
