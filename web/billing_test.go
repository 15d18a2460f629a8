package web

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/tenants"
)

// invoice puts a tenant on a plan, and issues its invoice so far.
func (f *fixture) invoice(tenant tenants.Tenant, plan string) {
	ctx := f.t.Context()
	_, err := f.Billing.Put(ctx, billing.Plan{Name: plan, Pricing: billing.Pricing{MonthlyFee: 100}, Stripe: billing.StripePrices{Fee: "price_1"}})
	must(f.t, errors.Join(err, f.Billing.Assign(ctx, tenant.ID, plan), f.Billing.IssueLast(ctx, tenant.ID)))
}

func TestBudgetsAndMonthsAreChecked(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	f.invoice(acme, "team")
	api.do(http.MethodPut, "/api/v1/budget", `{"amount":1.5}`).want(422, "whole number")
	api.do(http.MethodPut, "/api/v1/budget", `{"hard_stop":true}`).want(422, "needs an amount")
	api.get("/api/v1/usage?month=12").want(422, "such as 2026-12")
	api.get("/api/v1/invoices/x").want(404, "invoice_not_found")
	browser.post("/t/acme/budget", "amount", "ten").want(422, `value="ten"`, "such as 12.50")
	browser.post("/t/acme/budget", "amount", "10.5").leadsTo("/t/acme/usage?done=saved")
	api.get("/api/v1/budget").want(200, `{"amount":1050,"hard_stop":false}`)
	browser.post("/t/acme/checkout/team").want(404, "takes no payments")
}

// The package payments checks what is sent to Stripe. This checks the way there.
func TestStripeIsReachedFromThePageAndHeardOnlyIfSigned(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"id":"cus_1","url":"https://stripe.test/pay","data":[]}`)
	}))
	defer api.Close()
	f := newFixture(t)
	f.Payments = payments.New(t.Context(), payments.Config{DB: f.db.Pool, Billing: f.Billing, Key: "sk_test_1", WebhookSecret: "whsec_1", URL: api.URL, ReportEvery: time.Hour})
	defer f.Payments.Close()
	var err error
	f.handler, err = New(f.Config)
	must(t, err)
	browser, _, acme := f.owner("acme")
	f.invoice(acme, "team")
	browser.get("/t/acme/usage").want(200, `hx-post="/t/acme/checkout/team"`).lacks("/portal")
	for _, path := range []string{"/t/acme/checkout/team", "/t/acme/portal"} {
		if to := browser.with("HX-Request", "true").post(path).want(204).Header().Get("HX-Redirect"); to != "https://stripe.test/pay" {
			t.Errorf("%s leads to %q", path, to)
		}
	}
	const event = `{"object":"event","type":"customer.subscription.updated","data":{"object":{"customer":"cus_1"}}}`
	for secret, status := range map[string]int{"whsec_1": 204, "whsec_2": 400} {
		signed := stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: []byte(event), Secret: secret})
		f.anonymous().with("Stripe-Signature", signed.Header).do(http.MethodPost, "/stripe/webhook", event).want(status)
	}
}
