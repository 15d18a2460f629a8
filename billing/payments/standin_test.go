package payments

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stripe/stripe-mock/embedded"
	mock "github.com/stripe/stripe-mock/server"

	"bulkhead/internal/inorder"
)

type object = map[string]any

var specification = sync.OnceValues(func() (*mock.StubServer, error) {
	spec, err := mock.LoadSpec(embedded.OpenAPISpec, "")
	if err != nil {
		return nil, err
	}
	fixtures, err := mock.LoadFixtures(embedded.OpenAPIFixtures, "")
	if err != nil {
		return nil, err
	}
	return mock.NewStubServer(fixtures, spec, false, false)
})

// standIn has Stripe's own mock check each request against the API's specification. It adds the
// memory that the mock lacks: customers of each mode, one subscription, meter events, invoices,
// and the saved reply to each idempotency key.
type standIn struct {
	t    *testing.T
	spec *mock.StubServer

	mu sync.Mutex
	// customers has the secret key that made each.
	customers map[string]string
	// The subscription is subscriber's, and in the period that began at periodStart.
	subscriber, status    string
	prices                []string
	periodStart, trialEnd int64
	invoices              []*standInInvoice
	last                  map[string]url.Values // by method and path
	events                map[string]url.Values // by identifier
	saved                 map[string]answer     // by idempotency key
	// breaks is a path that answers 500, and with afterWork only once it has done its work.
	breaks    string
	afterWork bool
	hangs     bool
}

type answer struct {
	status int
	body   object
}

type standInInvoice struct {
	status   string
	metadata object
	lines    []object
}

func refusal(status int, code, message string) answer {
	return answer{status, object{"error": object{"type": "invalid_request_error", "code": code, "message": message}}}
}

func list(items []object) answer { return answer{200, object{"object": "list", "data": items}} }

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	if s.hangs {
		s.mu.Unlock()
		<-r.Context().Done()
		return
	}
	defer s.mu.Unlock()
	form, _ := url.ParseQuery(string(body) + "&" + r.URL.RawQuery)
	r.Body, s.last[r.Method+" "+r.URL.Path] = io.NopCloser(bytes.NewReader(body)), form
	checked, secret := httptest.NewRecorder(), r.Header.Get("Authorization")
	r.Header.Set("Authorization", "Bearer sk_test_123") // The mock takes no live key.
	if s.spec.HandleRequest(checked, r); checked.Code != http.StatusOK {
		s.t.Errorf("%s %s breaks the specification: %s", r.Method, r.URL, checked.Body)
		return
	}
	key := r.Header.Get("Idempotency-Key")
	reply, replayed := s.saved[secret+key]
	if !replayed && (r.URL.Path != s.breaks || s.afterWork) {
		reply = s.answer(r.Method, r.URL.Path, secret, form)
	}
	if !replayed && r.URL.Path == s.breaks {
		reply = answer{500, object{"error": object{"type": "api_error"}}}
	}
	if key != "" && r.Method == http.MethodPost {
		s.saved[secret+key] = reply
	}
	w.WriteHeader(reply.status)
	_ = json.NewEncoder(w).Encode(reply.body)
}

func (s *standIn) answer(method, path, secret string, form url.Values) answer {
	customer, named := strings.CutPrefix(path, "/v1/customers/")
	if !named {
		customer = form.Get("customer")
	}
	if customer != "" && s.customers[customer] != secret {
		return refusal(404, "resource_missing", "No such customer")
	}
	invoice := func(id string) *standInInvoice {
		i, _ := strconv.Atoi(strings.TrimPrefix(id, "in_"))
		return s.invoices[i]
	}
	switch route := method + " " + path; {
	case route == "POST /v1/customers":
		customer = fmt.Sprint("cus_", len(s.customers))
		s.customers[customer] = secret
	case route == "GET /v1/subscriptions":
		if s.status == "" || customer != s.subscriber || s.status == "canceled" && form.Get("status") != "all" {
			return list(nil)
		}
		var items []object
		for _, price := range s.prices {
			items = append(items, object{"id": "si_" + price, "price": object{"id": price}, "current_period_start": s.periodStart})
		}
		return list([]object{{"id": "sub_1", "status": s.status, "items": list(items).body, "default_payment_method": "pm_1", "trial_end": s.trialEnd}})
	case route == "POST /v1/subscriptions/sub_1":
		for i := range len(form) {
			field := func(name string) string { return form.Get(fmt.Sprintf("items[%d][%s]", i, name)) }
			if s.prices = slices.DeleteFunc(s.prices, func(price string) bool { return field("deleted") == "true" && field("id") == "si_"+price }); field("price") != "" {
				s.prices = append(s.prices, field("price"))
			}
		}
	case route == "DELETE /v1/subscriptions/sub_1":
		s.status = "canceled"
	case route == "POST /v1/billing/meter_events":
		if s.events[form.Get("identifier")] != nil {
			return refusal(400, "", "An event already exists with identifier "+form.Get("identifier")+".")
		}
		s.events[form.Get("identifier")] = form
	case route == "GET /v1/invoices":
		var all []object
		for i, in := range s.invoices {
			all = append(all, object{"id": fmt.Sprint("in_", i), "status": in.status, "currency": "usd", "metadata": in.metadata})
			if in.metadata == nil {
				all[i]["parent"] = object{"subscription_details": object{"subscription": "sub_1"}}
			}
		}
		return list(all)
	case strings.HasSuffix(route, "/lines"):
		return list(invoice(strings.Split(path, "/")[3]).lines)
	case route == "POST /v1/invoices":
		s.invoices = append(s.invoices, &standInInvoice{status: "draft", metadata: metadataOf(form)})
		return answer{200, object{"id": fmt.Sprint("in_", len(s.invoices)-1)}}
	case route == "POST /v1/invoiceitems":
		amount, _ := strconv.ParseInt(form.Get("amount"), 10, 64)
		in := invoice(form.Get("invoice"))
		if in.status != "draft" {
			return refusal(400, "invoice_not_editable", "It is not a draft")
		}
		in.lines = append(in.lines, object{"amount": amount, "metadata": metadataOf(form), "parent": object{"invoice_item_details": object{}}})
	}
	return answer{200, object{"id": customer, "url": "https://stripe.test/page"}}
}

func metadataOf(form url.Values) object {
	metadata := object{}
	for field := range maps.Keys(form) {
		if name, ok := strings.CutPrefix(field, "metadata["); ok {
			metadata[strings.TrimSuffix(name, "]")] = form.Get(field)
		}
	}
	return metadata
}

func (s *standIn) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// totals has what each of the invoices charges.
func (s *standIn) totals() (totals []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, in := range s.invoices {
		totals = append(totals, 0)
		for _, line := range in.lines {
			totals[i] += line["amount"].(int64)
		}
	}
	return totals
}

// metered sums the events by name and by the field given.
func (s *standIn) metered(by func(url.Values) string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	totals := map[string]int{}
	for _, event := range inorder.Map(s.events) {
		value, _ := strconv.Atoi(event.Get("payload[value]"))
		totals[event.Get("event_name")+" "+by(event)] += value
	}
	return fmt.Sprint(totals)
}
