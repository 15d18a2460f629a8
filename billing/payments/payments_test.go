package payments

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/tenants"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const back = "https://b.test/usage"

// rig is one tenant, the plans team and large, and a clock that starts on 1 April 2027.
type rig struct {
	*Service
	t      *testing.T
	fake   *standIn
	books  *billing.Service
	store  *tenants.Store
	tenant tenants.Tenant
	clock  atomic.Int64
}

func april(day int) time.Time { return time.Date(2027, 4, day, 0, 0, 0, 0, time.UTC) }

func newRig(t *testing.T) *rig {
	t.Parallel()
	db := pgtest.New(t)
	spec, err := specification()
	must(t, err)
	r := &rig{t: t, store: tenants.NewStore(db.Gorm, nil)}
	t.Cleanup(r.store.Close)
	r.fake = &standIn{t: t, spec: spec, customers: map[string]string{}, last: map[string]url.Values{}, events: map[string]url.Values{}, saved: map[string]answer{}}
	api := httptest.NewServer(r.fake)
	t.Cleanup(api.Close)
	r.clock.Store(april(1).Unix())
	r.books, err = billing.Open(t.Context(), billing.Config{DB: db.Pool, DataDir: t.TempDir(), Now: func() time.Time { return time.Unix(r.clock.Load(), 0) }})
	must(t, err)
	t.Cleanup(r.books.Close)
	r.Service = New(Config{DB: db.Pool, Billing: r.books, Key: "sk_test_123", WebhookSecret: "whsec_1", URL: api.URL})
	r.tenant, err = r.store.CreateTenant(t.Context(), "acme", "")
	must(t, err)
	r.put("team", 3000, 1000)
	r.put("large", 6000, 1000)
	return r
}

func (r *rig) put(name string, fee, included int64) {
	_, err := r.books.Put(r.t.Context(), billing.Plan{
		Name: name, Pricing: billing.Pricing{MonthlyFee: fee, Prices: map[string]billing.Price{"tool_calls": {Included: included, Price: 1}}},
		Stripe: billing.StripePrices{Fee: "price_" + name, Usage: []string{"price_calls"}},
	})
	must(r.t, err)
}

func (r *rig) restartWith(key string) {
	config := r.config
	config.Key = key
	r.Service = New(config)
}

func (r *rig) use(calls int64) {
	at := time.Unix(r.clock.Add(1), 0)
	must(r.t, billing.Append(r.t.Context(), r.config.DB, at.String(), []billing.Entry{{User: billing.User{TenantID: r.tenant.ID}, At: at, Usage: billing.Usage{billing.ToolCalls: calls, billing.Egress: 9}}}))
	r.clock.Add(1)
}

func (r *rig) sent(route string) (form url.Values) {
	r.fake.locked(func() { form = r.fake.last[route] })
	return form
}

func (r *rig) deliver(kind, secret string, signedAt time.Time) error {
	body := fmt.Appendf(nil, `{"id":"evt_1","object":"event","type":%q,"data":{"object":{"customer":%q,"status":"active"}}}`, kind, r.sent("POST /v1/checkout/sessions").Get("customer"))
	return r.Receive(r.t.Context(), body, stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: body, Secret: secret, Timestamp: signedAt}).Header)
}

// after gives the last customer of Checkout a subscription, and delivers events.
func (r *rig) after(status, price, want string, kinds ...string) {
	r.t.Helper()
	customer := r.sent("POST /v1/checkout/sessions").Get("customer")
	r.fake.locked(func() {
		r.fake.subscriber, r.fake.status, r.fake.prices, r.fake.periodStart = customer, status, []string{price, "price_calls"}, r.clock.Load()
	})
	for _, kind := range kinds {
		must(r.t, r.deliver(kind, "whsec_1", time.Now()))
	}
	r.wantPlan(want)
}

func (r *rig) wantPlan(want string) {
	r.t.Helper()
	if got := r.books.Account(r.tenant.ID).Plan.Name; got != want {
		r.t.Fatalf("the plan is %s, want %s", got, want)
	}
}

func (r *rig) subscribe() {
	r.t.Helper()
	_, err := r.Checkout(r.t.Context(), r.tenant, "team", back)
	must(r.t, err)
	r.after("active", "price_team", "team", "checkout.session.completed")
}

// charge has Stripe make an invoice by its own prices. Each amount is for the period from a time.
func (r *rig) charge(status string, amounts map[time.Time]int64) {
	in := &standInInvoice{status: status}
	for from, amount := range inorder.Map(amounts) {
		in.lines = append(in.lines, object{"amount": amount, "period": object{"start": from.Unix()}, "parent": object{"subscription_item_details": object{}}})
	}
	r.fake.locked(func() { r.fake.invoices = append(r.fake.invoices, in) })
}

// endMonth returns what Usage showed for April, once that has its invoice.
func (r *rig) endMonth() int64 {
	shown, err := r.books.Report(r.t.Context(), r.tenant.ID, billing.MonthOf(april(1)))
	must(r.t, err)
	r.clock.Store(april(31).Add(20 * time.Minute).Unix())
	other, err := r.store.CreateTenant(r.t.Context(), "other", "")
	must(r.t, err)
	must(r.t, r.books.IssueLast(r.t.Context(), other.ID)) // It issues all that are due.
	return shown.Cost
}

func (r *rig) wantCharged(totals ...int64) {
	r.t.Helper()
	must(r.t, r.Report(r.t.Context()))
	must(r.t, r.Report(r.t.Context()))
	if got := r.fake.totals(); !slices.Equal(got, totals) {
		r.t.Fatalf("Stripe's invoices are for %v, want %v", got, totals)
	}
}

func byMonth(event url.Values) string {
	at, _ := strconv.ParseInt(event.Get("timestamp"), 10, 64)
	return billing.MonthOf(time.Unix(at, 0)).String()
}

func byCustomer(event url.Values) string { return event.Get("payload[stripe_customer_id]") }

func TestSubscribingUsingAndLeaving(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.clock.Store(april(30).Unix())
	r.use(1000) // Before it subscribes.

	if _, err := r.Checkout(ctx, r.tenant, billing.Unlimited, back); !fault.Is(err, fault.NotFound) {
		t.Errorf("a plan that is not for sale: %v", err)
	}
	address, err := r.Checkout(ctx, r.tenant, "team", back)
	must(t, err)
	if sent := r.sent("POST /v1/checkout/sessions"); address == "" || sent.Has("line_items[0][quantity]") || sent.Get("line_items[1][price]") != "price_team" || sent.Get("line_items[1][quantity]") != "1" {
		t.Errorf("Checkout sent %v, and got %q", sent, address)
	}
	r.after("incomplete", "price_team", billing.Unlimited, "customer.subscription.created")
	r.after("active", "price_team", billing.Unlimited)
	if r.deliver("checkout.session.completed", "whsec_2", time.Now()) == nil || r.deliver("checkout.session.completed", "whsec_1", time.Now().Add(-time.Hour)) == nil {
		t.Error("a forged or replayed event was taken")
	}
	r.after("active", "price_team", billing.Unlimited, "charge.succeeded")
	r.after("active", "price_team", "team", "checkout.session.completed", "checkout.session.completed", "customer.subscription.deleted")
	if _, err := r.Checkout(ctx, r.tenant, "large", back); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second subscription: %v", err)
	}
	if address, err := r.Portal(ctx, r.tenant.ID, back); address == "" {
		t.Errorf("the portal: %v", err)
	}

	r.use(7)
	r.after("past_due", "price_large", "large", "customer.subscription.updated")
	r.use(20)
	must(t, r.Report(ctx))
	r.clock.Add(24 * 3600)
	r.use(300)
	must(t, r.Report(ctx))
	must(t, r.Report(ctx))
	r.after("", "", billing.Unlimited, "customer.subscription.deleted", "customer.subscription.created")
	r.use(5000)
	r.after("active", "price_team", "team", "customer.subscription.created")
	r.use(4)
	must(t, r.Leave(ctx, r.tenant.ID))
	if got := r.fake.metered(byMonth) + r.fake.metered(byCustomer); got != "map[bulkhead_tool_calls 2027-04:27 bulkhead_tool_calls 2027-05:304]map[bulkhead_tool_calls cus_0:331]" || r.fake.status != "canceled" {
		t.Errorf("Stripe has %s, and the subscription is %q", got, r.fake.status)
	}
}

func TestStripeChargesWhatUsageShowed(t *testing.T) {
	r, may := newRig(t), april(31)
	r.subscribe()
	r.charge("paid", map[time.Time]int64{april(1): 3000})
	r.use(900)
	r.clock.Store(april(16).Unix())
	r.put("team", 2000, 3000) // Stripe's prices stay as they were.
	r.use(1300)
	must(t, r.Report(t.Context()))
	r.use(5) // This is too late for the draft.
	if shown := r.endMonth(); shown != 2500+205 {
		t.Fatalf("Usage showed %d", shown)
	}
	r.wantCharged(3000) // Stripe has not ended its month yet.
	r.fake.locked(func() { r.fake.periodStart, r.fake.breaks, r.fake.afterWork = may.Unix(), "/v1/invoiceitems", true })
	r.charge("draft", map[time.Time]int64{april(1): 1200, may: 3000})
	if r.Report(t.Context()) == nil {
		t.Error("a correction that Stripe did not confirm passed")
	}
	r.fake.locked(func() { r.fake.breaks = "" })
	r.wantCharged(3000, 2705-3000+3000)
	if got := r.fake.metered(byMonth); got != "map[bulkhead_tool_calls 2027-04:2200]" {
		t.Errorf("Stripe would add to its draft: %s", got)
	}

	t.Log("What Stripe adds as it finalizes the draft is given back.")
	r.fake.locked(func() {
		draft := r.fake.invoices[1]
		draft.status, draft.lines = "paid", append(draft.lines, object{"amount": int64(7), "period": object{"start": april(1).Unix()}, "parent": object{"subscription_item_details": object{}}})
	})
	r.wantCharged(3000, 2712, -7)
}

func TestStripeChargesADeletedTenantItsLastInvoice(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.subscribe()
	r.charge("paid", map[time.Time]int64{april(1): 3000})
	r.use(1250)
	must(t, r.Leave(ctx, r.tenant.ID))
	must(t, r.books.IssueLast(ctx, r.tenant.ID))
	must(t, r.store.DeleteTenant(ctx, r.tenant.ID))
	r.wantCharged(3000, 250)
	if made, ended := r.sent("POST /v1/invoices"), r.sent("DELETE /v1/subscriptions/sub_1"); ended.Get("prorate") == "true" || made.Get("default_payment_method") != "pm_1" || made.Get("auto_advance") != "true" {
		t.Errorf("the subscription was ended with %v, and the invoice made with %v", ended, made)
	}
}

func TestATrialAtStripeStaysFree(t *testing.T) {
	r := newRig(t)
	r.subscribe()
	r.endMonth()
	r.fake.locked(func() { r.fake.trialEnd, r.fake.periodStart = april(15).Unix(), april(31).Unix() })
	r.charge("draft", map[time.Time]int64{april(31): 3000})
	r.wantCharged(3000)
}

func TestACustomerOfAnotherModeIsNotUsed(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.subscribe()
	r.use(50)
	r.restartWith("sk_live_123")
	must(t, r.Report(ctx))
	r.wantPlan(billing.Unlimited)
	if _, err := r.Portal(ctx, r.tenant.ID, back); !fault.Is(err, fault.Conflict) {
		t.Errorf("the portal of a test customer: %v", err)
	}
	r.subscribe()
	r.use(3)
	must(t, r.Report(ctx))
	if got := r.fake.metered(byCustomer); got != "map[bulkhead_tool_calls cus_1:3]" {
		t.Errorf("Stripe has %s", got)
	}

	t.Log("A start with the test key by mistake loses no live customer.")
	r.restartWith("sk_test_123")
	must(t, r.Report(ctx))
	r.wantPlan(billing.Unlimited)
	r.restartWith("sk_live_123")
	must(t, r.Report(ctx))
	r.wantPlan("team")
	if got := r.fake.metered(byCustomer); !strings.Contains(got, "cus_1:3]") {
		t.Errorf("Stripe has %s", got)
	}
	r.restartWith("sk_live_ofAnotherAccount")
	must(t, r.Leave(ctx, r.tenant.ID))
}

func TestASavedErrorIsNotReplayed(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.fake.locked(func() { r.fake.breaks = "/v1/customers" })
	if _, err := r.Checkout(ctx, r.tenant, "team", back); !fault.Is(err, fault.BadGateway) {
		t.Errorf("while Stripe fails: %v", err)
	}
	r.fake.locked(func() { r.fake.breaks = "" })
	r.subscribe()
	for _, afterWork := range []bool{false, true} {
		r.use(7)
		r.fake.locked(func() { r.fake.breaks, r.fake.afterWork = "/v1/billing/meter_events", afterWork })
		if r.Report(ctx) == nil {
			t.Error("a report that Stripe did not confirm passed")
		}
		r.fake.locked(func() { r.fake.breaks = "" })
		must(t, r.Report(ctx))
	}
	if got := r.fake.metered(byCustomer); got != "map[bulkhead_tool_calls cus_0:14]" {
		t.Errorf("Stripe has %s", got)
	}
}

func TestAHangingStripeIsReportedSoon(t *testing.T) {
	r := newRig(t)
	r.subscribe()
	r.use(1)
	r.fake.locked(func() { r.fake.hangs = true })
	ctx, cancel := context.WithTimeout(t.Context(), 14*time.Second)
	defer cancel()
	results := make(chan error)
	go func() { _ = r.Report(ctx) }() // It may have the tenant's turn.
	go func() { _, err := r.Checkout(ctx, r.tenant, "large", back); results <- err }()
	go func() { _, err := r.Portal(ctx, r.tenant.ID, back); results <- err }()
	for range 2 {
		if err := <-results; ctx.Err() != nil || !strings.Contains(fault.From(err).Message, "Stripe did not answer") {
			t.Errorf("the caller got %v, with its own patience at %v", err, ctx.Err())
		}
	}
}

func TestSwitchingKeepsOneSubscription(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	if err := r.Switch(ctx, r.tenant.ID, "large"); !fault.Is(err, fault.Conflict) {
		t.Errorf("with no subscription: %v", err)
	}
	r.subscribe()
	if err := r.Switch(ctx, r.tenant.ID, billing.Unlimited); !fault.Is(err, fault.NotFound) {
		t.Errorf("to a plan that is not for sale: %v", err)
	}
	for range 2 {
		must(t, r.Switch(ctx, r.tenant.ID, "large"))
		r.wantPlan("large")
	}
	if sent := r.sent("POST /v1/subscriptions/sub_1"); !slices.Equal(r.fake.prices, []string{"price_calls", "price_large"}) || sent.Get("items[1][quantity]") != "1" {
		t.Errorf("the subscription has %v after %v", r.fake.prices, sent)
	}
}

func TestAmountsAreInStripesUnit(t *testing.T) {
	for currency, want := range inorder.Map(map[billing.Currency]int64{"usd": 1200, "jpy": 12, "kwd": 12000, "isk": 1200, "idr": 1200}) {
		amount, _ := currency.Parse("12")
		if got := (due{Currency: currency, Amount: amount}).atStripe(); got != want {
			t.Errorf("12 %s is sent as %d", currency, got)
		}
	}
}
