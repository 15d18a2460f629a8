package web

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"bulkhead/billing"
	"bulkhead/billing/payments"
	"bulkhead/internal/inorder"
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
	api.get("/api/v1/budget").want(200, `{"amount":1050,"hard_stop":false,"currency":"usd"}`)
	browser.post("/t/acme/checkout/team").want(404, "takes no payments")
}

// The package payments checks what is sent to Stripe. This checks the way there.
func TestStripeIsReachedFromThePageAndHeardOnlyIfSigned(t *testing.T) {
	var subscriptions atomic.Value
	subscriptions.Store("")
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if price := r.PostFormValue("items[1][price]"); price != "" {
			subscriptions.Store(strings.Replace(subscriptions.Load().(string), "price_1", price, 1))
		}
		_, _ = fmt.Fprintf(w, `{"id":"cus_1","url":"https://stripe.test/pay","data":[%s]}`, subscriptions.Load())
	}))
	defer api.Close()
	f := newFixture(t)
	f.Payments = payments.New(payments.Config{DB: f.db.Pool, Billing: f.Billing, Key: "sk_test_1", WebhookSecret: "whsec_1", URL: api.URL})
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
	subscriptions.Store(`{"id":"sub_1","status":"active","items":{"data":[{"id":"si_1","price":{"id":"price_1"}}]}}`)
	const event = `{"object":"event","type":"customer.subscription.updated","data":{"object":{"customer":"cus_1"}}}`
	for secret, status := range inorder.Map(map[string]int{"whsec_1": 204, "whsec_2": 400}) {
		signed := stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: []byte(event), Secret: secret})
		f.anonymous().with("Stripe-Signature", signed.Header).do(http.MethodPost, "/stripe/webhook", event).want(status)
	}
	_, err = f.Billing.Put(t.Context(), billing.Plan{Name: "large", Stripe: billing.StripePrices{Fee: "price_2"}})
	must(t, err)
	browser.get("/t/acme/usage").want(200, `hx-post="/t/acme/subscription/large"`).lacks("/subscription/team").lacks("/checkout/")
	browser.post("/t/acme/subscription/large").leadsTo("/t/acme/usage?done=switched")
	browser.get("/t/acme/usage").want(200, "Plan: large")
}

func TestABudgetHasACurrencyOnEveryPlan(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	api.do(http.MethodPut, "/api/v1/budget", `{"amount":500}`).want(200, `"currency":"usd"`)
	_, err := f.Billing.Put(t.Context(), billing.Plan{Name: "team", Pricing: billing.Pricing{Currency: "jpy"}})
	must(t, err)
	browser.get("/t/acme/usage").want(200, "Plan: unlimited", "A month, in JPY", "0 JPY of 500 JPY", `value="500"`)
	browser.post("/t/acme/budget", "amount", "700").want(303)
	api.do(http.MethodPut, "/api/v1/budget", api.get("/api/v1/budget").want(200, `"amount":700,`).Body.String()).want(200, `"currency":"jpy"`)
	api.do(http.MethodPut, "/api/v1/budget", `{"amount":9,"currency":"usd"}`).want(422, "bills in jpy")
}

func TestThePageShowsTheFiguresThatWerePriced(t *testing.T) {
	f := newFixture(t)
	browser, _, acme := f.owner("acme")
	_, err := f.db.Pool.Exec(t.Context(), `INSERT INTO invoices VALUES (1, $1, '2026-04-01', '{"number":1,"month":"2026-04","currency":"usd","total":141130,"lines":[
		{"item":"monthly_fee","quantity":0.3541666666666667,"price":49900,"per":1,"amount":17673},
		{"item":"gib_seconds","quantity":12346.678,"included":1,"price":10,"per":1,"amount":123457}]}')`, acme.ID)
	must(t, err)
	browser.get("/t/acme/invoices/1").want(200, ">0.3541666666666667<", "176.73 USD", ">12,346.678<")
}

func TestADeletedTenantsInvoiceIsShownBeforeAndKeptAfter(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	owner, api, acme := f.owner("acme")
	stranger, _, _ := f.owner("other")
	viewer := f.invited(owner, "viewer@example.com", tenants.RoleViewer)
	_, err := f.Billing.Put(t.Context(), billing.Plan{Name: "team", Pricing: billing.Pricing{MonthlyFee: 49900, Prices: map[string]billing.Price{"tool_calls": {Price: 50}}}})
	must(t, errors.Join(err, f.Billing.Assign(t.Context(), acme.ID, "team")))
	must(t, billing.Append(t.Context(), f.db.Pool, "calls", []billing.Entry{{User: billing.User{TenantID: acme.ID}, At: time.Now(), Usage: billing.Usage{billing.ToolCalls: 40}}}))
	var usage billing.Report
	api.get("/api/v1/usage").want(200).into(&usage)
	total := usage.Currency.Format(usage.Cost)

	owner.get("/t/acme/team").want(200, `href="/t/acme/delete"`)
	owner.get("/t/acme/delete").want(200, "20.00 USD", total)
	operator.get("/operator/tenants/acme/delete").want(200, total)
	owner.post("/t/acme/delete", "slug", "acne").want(422, "type its name", total)
	owner.get("/account/invoices/1").want(404)
	owner.post("/t/acme/delete", "slug", "acme").leadsTo("/account/invoices/1?done=erased")
	owner.get("/account").want(200, `href="/account/invoices/1"`, total)
	operator.get("/operator/billing").want(200, `href="/operator/invoices/1"`)
	for path, reader := range inorder.Map(map[string]client{"/account/invoices/1": owner, "/operator/invoices/1": operator}) {
		reader.get(path).want(200, "(acme)", total, `href="`+path+`/csv"`)
		reader.get(path+"/csv").want(200, ",acme,tool_calls,")
	}
	operator.get("/operator/invoices/2").want(404, "no invoice")
	_, err = f.Accounts.CreateTenant(t.Context(), f.accountOf("other@example.com"), "acme", "")
	must(t, err)
	stranger.get("/t/acme/invoices/1").want(404)
	for _, other := range []client{stranger, viewer} {
		other.get("/account").want(200).lacks("/account/invoices")
		other.get("/account/invoices/1").want(404)
		other.get("/account/invoices/1/csv").want(404)
		other.get("/operator/invoices/1").want(403)
	}
}

func (f *fixture) accountOf(email string) (id string) {
	must(f.t, f.db.Pool.QueryRow(f.t.Context(), `SELECT id::text FROM accounts WHERE email = $1`, email).Scan(&id))
	return id
}

// Nothing that it used afterwards would be on any invoice.
func TestATenantWithItsLastInvoiceIsNotResumed(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	_, _, acme := f.owner("acme")
	operator.post("/operator/tenants/acme/suspend").want(303)
	operator.post("/operator/tenants/acme/resume").want(303)
	operator.post("/operator/tenants/acme/suspend").want(303)
	f.invoice(acme, "team")
	operator.post("/operator/tenants/acme/resume").want(409, "Delete it again")
	operator.post("/operator/tenants/acme/delete", "slug", "acme").want(303)
}

func TestDefaultsBendToThePlan(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	limit := func(warm, memoryMB int) {
		_, err := f.Billing.Put(t.Context(), billing.Plan{Name: "small", Limits: billing.Limits{WarmPool: &warm, MemoryMB: &memoryMB}})
		must(t, errors.Join(err, f.Billing.Assign(t.Context(), acme.ID, "small")))
	}
	post := func(path, body string) reply { return api.do(http.MethodPost, "/api/v1"+path, body) }
	own := func(name, more string) string { return `{"name":"` + name + `","source":` + testSource + more + `}` }
	const clientFile = `{"mcpServers":{"client":{"command":"npx","args":["some-server"]}}}`
	limit(0, 200)
	post("/catalog/time/install", `{"name":"entry"}`).want(202)
	browser.post("/t/acme/catalog/time", "name", "entry-form").want(303)
	post("/servers", own("rest", "")).want(202)
	post("/servers", own("partly", `,"limits":{"cpus":2},"pool":{"min":0,"warm":null}`)).want(202)
	post("/imports?dry_run=true", clientFile).want(200, `"warm":0`, `"memory_mb":200`)
	post("/imports", clientFile).want(202).lacks("was not added")
	post("/imports", own("own", `,"limits":{"cpus":2}`)).want(202).lacks("was not added")
	browser.memoryForm().save("name", "form").want(303)
	post("/servers", own("reset", `,"limits":{"memory_mb":100}`)).want(202, `"memory_mb":100`)
	api.do(http.MethodPatch, "/api/v1/servers/reset", `{"pool":null,"limits":{"memory_mb":null}}`).lacks("quota_exceeded")
	post("/servers", `{"name":"moved","source":{"type":"remote","url":"https://mcp.example.com/mcp"}}`).want(202)
	api.do(http.MethodPatch, "/api/v1/servers/moved", `{"transport":{"type":"stdio"},"source":{"type":"npm","package":"some-server","url":null}}`).lacks("quota_exceeded")
	for _, name := range []string{"moved", "entry", "entry-form", "rest", "partly", "client", "own", "form", "reset"} {
		api.get("/api/v1/servers/"+name).want(200, `"warm":0`, `"memory_mb":200`)
	}

	t.Log("A value that was given is refused, even if it is the usual default.")
	for more, refusal := range inorder.Map(map[string]string{`,"pool":{"warm":1}`: "warm_pool to 0", `,"pool":{"min":1}`: "warm_pool to 0", `,"limits":{"memory_mb":512}`: "memory_mb to 200"}) {
		post("/servers", own("given", more)).want(403, refusal)
		post("/imports", own("given", more)).want(202, "was not added", refusal)
	}
	api.do(http.MethodPatch, "/api/v1/servers/rest", `{"limits":{"memory_mb":512}}`).want(403, "memory_mb to 200")
	form := browser.memoryForm()
	form.save("pool.warm", "1").want(403, "warm_pool to 0")
	form.save("limits.memory_mb", "512").want(403, "memory_mb to 200")

	t.Log("A default takes the room that is left, and a lower limit blocks no other edit.")
	limit(1, 4096)
	post("/servers", own("first", "")).want(202, `"warm":1`, `"memory_mb":512`)
	post("/servers", own("second", "")).want(202, `"warm":0`)
	limit(0, 200)
	api.do(http.MethodPatch, "/api/v1/servers/first", `{"timeouts":{"call_seconds":9}}`).lacks("quota_exceeded")
	api.get("/api/v1/servers/first").want(200, `"warm":1`, `"memory_mb":512`, `"call_seconds":9`)
}
