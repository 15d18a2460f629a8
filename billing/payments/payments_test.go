package payments

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"
	"github.com/stripe/stripe-mock/embedded"
	mock "github.com/stripe/stripe-mock/server"

	"bulkhead/billing"
	"bulkhead/internal/fault"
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

// standIn has Stripe's own mock check each request against the API's specification and
// answer it. It adds what that lacks: one subscription, and meters that remember.
type standIn struct {
	t    *testing.T
	spec *mock.StubServer

	mu            sync.Mutex
	status, price string
	last          map[string]url.Values // by path
	events        map[string]url.Values // by idempotency key
	loseReplies   bool
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	r.Body, s.last[r.URL.Path] = io.NopCloser(bytes.NewReader(body)), form
	checked := httptest.NewRecorder()
	s.spec.HandleRequest(checked, r)
	var reply map[string]any
	if json.Unmarshal(checked.Body.Bytes(), &reply) != nil || checked.Code != http.StatusOK {
		s.t.Errorf("%s %s breaks the specification: %s", r.Method, r.URL, checked.Body)
		return
	}
	switch {
	case r.URL.Path == "/v1/subscriptions" && s.status == "":
		reply["data"] = []any{}
	case r.URL.Path == "/v1/subscriptions":
		subscription := reply["data"].([]any)[0].(map[string]any)
		subscription["status"] = s.status
		subscription["items"].(map[string]any)["data"] = []any{map[string]any{"price": map[string]any{"id": s.price}}, map[string]any{"price": map[string]any{"id": "price_calls"}}}
	case r.Method == http.MethodDelete:
		s.status = ""
	case r.URL.Path == "/v1/billing/meter_events":
		if s.events[r.Header.Get("Idempotency-Key")] = form; s.loseReplies {
			w.Header().Set("Stripe-Should-Retry", "false")
			http.Error(w, "{}", http.StatusBadGateway)
			return
		}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *standIn) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func TestSubscribingUsingAndLeaving(t *testing.T) {
	db, ctx := pgtest.New(t), t.Context()
	spec, err := mock.LoadSpec(embedded.OpenAPISpec, "")
	must(t, err)
	fixtures, err := mock.LoadFixtures(embedded.OpenAPIFixtures, "")
	must(t, err)
	fake := &standIn{t: t, last: map[string]url.Values{}, events: map[string]url.Values{}}
	fake.spec, err = mock.NewStubServer(fixtures, spec, false, false)
	must(t, err)
	api := httptest.NewServer(fake)
	defer api.Close()

	var clock atomic.Int64
	clock.Store(time.Date(2027, 1, 31, 12, 0, 0, 0, time.UTC).Unix())
	books, err := billing.Open(ctx, billing.Config{DB: db.Pool, DataDir: t.TempDir(), Now: func() time.Time { return time.Unix(clock.Load(), 0) }})
	must(t, err)
	defer books.Close()
	s := New(ctx, Config{DB: db.Pool, Billing: books, Key: "sk_test_123", WebhookSecret: "whsec_1", URL: api.URL, ReportEvery: time.Hour})
	defer s.Close()
	store := tenants.NewStore(db.Gorm, nil)
	defer store.Close()
	tenant, err := store.CreateTenant(ctx, "acme", "")
	must(t, err)
	for _, name := range []string{"team", "large"} {
		_, err = books.Put(ctx, billing.Plan{
			Name: name, Pricing: billing.Pricing{Prices: map[string]billing.Price{"tool_calls": {Price: 1}}}, Stripe: billing.StripePrices{Fee: "price_" + name, Usage: []string{"price_calls"}},
		})
		must(t, err)
	}
	use := func(calls int64) {
		at := time.Unix(clock.Add(1), 0)
		must(t, billing.Append(ctx, db.Pool, at.String(), []billing.Entry{{User: billing.User{TenantID: tenant.ID}, At: at, Usage: billing.Usage{billing.ToolCalls: calls, billing.Egress: 9}}}))
		clock.Add(1)
	}
	use(1000) // Before it subscribes.

	if _, err := s.Checkout(ctx, tenant, billing.Unlimited, "https://b.test/usage"); !fault.Is(err, fault.NotFound) {
		t.Errorf("a plan that is not for sale: %v", err)
	}
	address, err := s.Checkout(ctx, tenant, "team", "https://b.test/usage")
	must(t, err)
	var sent url.Values
	fake.locked(func() { sent = fake.last["/v1/checkout/sessions"] })
	customer := sent.Get("customer")
	if address == "" || sent.Has("line_items[0][quantity]") || sent.Get("line_items[1][price]") != "price_team" || sent.Get("line_items[1][quantity]") != "1" {
		t.Errorf("Checkout sent %v, and got %q", sent, address)
	}

	deliver := func(kind, secret string, signedAt time.Time) error {
		body := fmt.Appendf(nil, `{"id":"evt_1","object":"event","type":%q,"data":{"object":{"customer":%q,"status":"active"}}}`, kind, customer)
		return s.Receive(ctx, body, stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: body, Secret: secret, Timestamp: signedAt}).Header)
	}
	after := func(status, price, want string, kinds ...string) {
		t.Helper()
		fake.locked(func() { fake.status, fake.price = status, price })
		for _, kind := range kinds {
			must(t, deliver(kind, "whsec_1", time.Now()))
		}
		if got := books.Account(tenant.ID).Plan.Name; got != want {
			t.Errorf("while %q, after %q: the plan is %s, want %s", status, kinds, got, want)
		}
	}
	after("incomplete", "price_team", billing.Unlimited, "customer.subscription.created")
	after("active", "price_team", billing.Unlimited)
	if deliver("checkout.session.completed", "whsec_2", time.Now()) == nil || deliver("checkout.session.completed", "whsec_1", time.Now().Add(-time.Hour)) == nil {
		t.Error("a forged or replayed event was taken")
	}
	after("active", "price_team", billing.Unlimited, "charge.succeeded")
	after("active", "price_team", "team", "checkout.session.completed", "checkout.session.completed", "customer.subscription.deleted")
	if _, err := s.Checkout(ctx, tenant, "large", "https://b.test/usage"); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second subscription: %v", err)
	}
	if address, err := s.Portal(ctx, tenant.ID, "https://b.test/usage"); address == "" {
		t.Errorf("the portal: %v", err)
	}

	use(7)
	fake.locked(func() { fake.loseReplies = true })
	if s.Report(ctx) == nil {
		t.Error("a report that Stripe did not confirm passed")
	}
	fake.locked(func() { fake.loseReplies = false })
	after("past_due", "price_large", "large", "customer.subscription.updated")
	use(20)
	clock.Add(24 * 3600)
	use(300)
	must(t, s.Report(ctx))
	must(t, s.Report(ctx))
	after("", "", billing.Unlimited, "customer.subscription.deleted", "customer.subscription.created")
	use(5000)
	after("active", "price_team", "team", "customer.subscription.created")
	use(4)
	must(t, s.Leave(ctx, tenant.ID))

	fake.locked(func() {
		totals := map[string]int{}
		for key, event := range fake.events {
			at, _ := strconv.ParseInt(event.Get("timestamp"), 10, 64)
			value, _ := strconv.Atoi(event.Get("payload[value]"))
			totals[event.Get("event_name")+" "+billing.MonthOf(time.Unix(at, 0)).String()] += value
			if event.Get("identifier") != key || event.Get("payload[stripe_customer_id]") != customer {
				t.Errorf("the event with the key %q is %v", key, event)
			}
		}
		if got := fmt.Sprint(totals); got != "map[bulkhead_tool_calls 2027-01:27 bulkhead_tool_calls 2027-02:304]" || fake.status != "" {
			t.Errorf("Stripe has %s, and the subscription is %q", got, fake.status)
		}
	})
}
