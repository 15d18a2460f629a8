package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/e2e/harness"
	"bulkhead/gateway"
	"bulkhead/policy"
	"bulkhead/tenants"
)

var holdSome = policy.Document{Rules: []policy.Rule{rule("ask-first", `tool in ["echo", "ask"]`, policy.Approve)}}

// waiting is a call's params with a progress token, so that its response starts at once.
func waiting(tool, args string) string {
	return fmt.Sprintf(`{"name":%q,"arguments":%s,"_meta":{"progressToken":7}}`, tool, args)
}

// held returns the pending approval that has these arguments, once a call does or doesn't wait for it.
func (s *stack) held(t *testing.T, args string, attended bool) (found approval.Approval) {
	t.Helper()
	harness.Until(t, "an approval has "+args, func() bool {
		for _, found = range must(s.config.Approvals.List(t.Context(), s.tenant.ID, approval.Query{Statuses: []approval.Status{approval.Pending}, Limit: 100})) {
			if found.Arguments == args {
				return found.Waiting == attended
			}
		}
		return false
	})
	return found
}

func (s *stack) decide(t *testing.T, a approval.Approval, approve bool) {
	t.Helper()
	if err := s.config.Approvals.Decide(t.Context(), s.tenant.ID, a.ID, approve, approval.Decider{Account: tenants.Account{Email: "person@example.test"}}, "Because."); err != nil {
		t.Fatal(err)
	}
}

func testApprovals(t *testing.T, s *stack) {
	c := s.policed(t, holdSome)
	n := 0
	c.everyWay(open, func(w way) {
		n++
		args := fmt.Sprintf(`{"call":"number-%d"}`, n)
		reply := w.send("tools/call", waiting(w.prefix+"echo", args))
		first := s.held(w.t, args, true)
		w.lacks(s.received(w.client, open), args)
		s.decide(w.t, first, true)
		w.contains(reply(), fmt.Sprint("number-", n))
		w.contains(s.recorded(w.t, audit.Approved, "ask-first", audit.OK).Detail, first.ID, "person@example.test")

		// The approval is spent.
		reply = w.send("tools/call", waiting(w.prefix+"echo", args))
		s.decide(w.t, s.held(w.t, args, true), false)
		w.contains(reply(), `"isError":true`, "rejected", "ask-first", "Because.")
		s.recorded(w.t, audit.Rejected, "ask-first", audit.Refused)
		w.is(fmt.Sprint(strings.Count(s.received(w.client, open), args)), "1")
	})

	// A call that asks its client twice is still one call, in every pair of eras.
	for _, server := range []string{open, vault} {
		for _, revision := range []string{newest, stateless} {
			s.stopAll() // A shared server's question goes to nobody while another caller may be meant.
			s.until(t, server, 0, 0)
			p, approved := c.at(server).peer(revision), make(chan struct{})
			go func() {
				defer close(approved)
				s.decide(t, s.held(t, `{"label":"sure?"}`, true), true)
			}()
			p.contains(p.elicit("ask"), "accept,decline")
			<-approved
		}
	}
	p := c.at(vault).peer(stateless)
	forged := p.send("tools/call", `{"name":"echo","arguments":{"a":"smuggled"},"requestState":"x","_meta":{"progressToken":1}}`)
	p.contains(forged.event(), "Waiting for a person", `"progressToken":1`)

	// What has been denied meanwhile stays denied.
	s.setPolicy(t, policy.Document{Rules: []policy.Rule{rule("too-late", `tool == "echo"`, policy.Deny)}})
	s.decide(t, s.held(t, `{"a":"smuggled"}`, true), true)
	p.contains(forged.text(), "too-late")

	s.setPolicy(t, policy.Document{Rules: holdSome.Rules, ApprovalSeconds: 1})
	p.ask("tools/call", callOf("echo", `{"b":"smuggled"}`), `"isError":true`, "nobody decided in time")
	s.recorded(t, audit.Expired, "ask-first", audit.Refused)
	p.lacks(s.received(c, vault), "smuggled")
}

func testApprovalRetries(t *testing.T, s *stack) {
	c := s.policed(t, holdSome)
	const args, reordered, nearly = `{"a":"retried","n":9007199254740993}`, `{ "n":9007199254740993, "a":"retried" }`, `{"a":"retried","n":9007199254740992}`
	p := c.peer(newest)
	first := p.send("tools/call", waiting("echo", args))
	p.contains(first.event(), "Waiting for a person")
	asked := s.held(t, args, true)

	// A retry takes its place, at any URL and in any revision, and then times out too.
	impatient := c.at("").peer(stateless)
	var hangUp context.CancelFunc
	impatient.ctx, hangUp = context.WithCancel(impatient.ctx)
	impatient.send("tools/call", waiting("open__echo", reordered))
	p.contains(first.text(), "superseded")
	hangUp()
	p.is(s.held(t, args, false).ID, asked.ID)
	s.decide(t, asked, true)

	// Neither other arguments nor another key get that approval.
	p.contains(p.send("tools/call", waiting("echo", nearly)).event(), "Waiting")
	s.decide(t, s.held(t, nearly, true), false)
	p.contains(c.fresh(t, s).peer(newest).send("tools/call", waiting("echo", args)).event(), "Waiting")
	s.decide(t, s.held(t, args, true), false)
	p.lacks(s.received(c, open), "retried")
	p.contains(c.peer(newest).tool("echo", args), "retried")
	p.is(fmt.Sprint(strings.Count(s.received(c, open), "retried")), "1")

	// A client that hangs up has not cancelled. Its call must not run for nobody, and then again for its retry.
	front, left := gateway.New(s.config), make(chan struct{})
	watched := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if front.ServeHTTP(w, r); r.Header.Get("Leaving") != "" {
			close(left)
		}
	}))
	t.Cleanup(watched.Close)
	closeLater(t, front)
	leaving := *c
	leaving.url = watched.URL + "/mcp/acme/" + open
	p = leaving.peer(newest)
	p.ctx, hangUp = context.WithCancel(p.ctx)
	p.send("tools/call", waiting("echo", `{"a":"orphan"}`), "Leaving", "yes")
	hangUp()
	<-left
	s.decide(t, s.held(t, `{"a":"orphan"}`, true), true)
	harness.Until(t, "the call has ended", func() bool { return string(s.newestRecord(t).Args) == `{"a":"orphan"}` })
	s.recorded(t, audit.Pending, "ask-first", audit.Refused)
	p = c.peer(newest)
	p.contains(p.tool("echo", `{"a":"orphan"}`), "orphan")
	p.is(fmt.Sprint(strings.Count(s.received(c, open), "orphan")), "1")

	// A cancelled call leaves its rejection for the retry.
	p = c.peer(newest)
	cancelled := p.send("tools/call", waiting("echo", `{"a":"cancelled"}`))
	p.expect(p.do(post, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`), http.StatusAccepted)
	cancelled.text()
	s.recorded(t, audit.Pending, "ask-first", audit.Cancelled)
	s.decide(t, s.held(t, `{"a":"cancelled"}`, false), false)
	p.contains(p.tool("echo", `{"a":"cancelled"}`), "rejected")
}

// billed returns a client of a gateway whose tenant has a plan, and the books that it is kept in.
func (s *stack) billed(t *testing.T, plan billing.Plan) (*client, *billing.Service) {
	books := must(billing.Open(t.Context(), billing.Config{DB: s.db.Pool, DataDir: t.TempDir(), FlushCalls: s.config.Audit.Flush}))
	t.Cleanup(books.Close)
	must(books.Put(t.Context(), plan))
	if err := books.Assign(t.Context(), s.tenant.ID, plan.Name); err != nil {
		t.Fatal(err)
	}
	return s.client(t, func(config *gateway.Config) { config.Billing = books }).at(open), books
}

// approvedWhileAway leaves an approval that no call has used.
func (s *stack) approvedWhileAway(t *testing.T, c *client, args string) {
	t.Helper()
	p := c.peer(stateless)
	var hangUp context.CancelFunc
	p.ctx, hangUp = context.WithCancel(p.ctx)
	p.contains(p.send("tools/call", waiting("echo", args)).event(), "Waiting for a person")
	hangUp()
	s.decide(t, s.held(t, args, false), true)
}

func testApprovalsAndLimits(t *testing.T, s *stack) {
	const day = 24 * 60 * 60
	oneADay := func(name string) policy.Document {
		return policy.Document{Rules: holdSome.Rules, RateLimits: []policy.RateLimit{{Name: name, Per: policy.PerKey, Calls: 1, Seconds: day}}}
	}
	unlimited := policy.Document{Rules: holdSome.Rules, RateLimits: []policy.RateLimit{}}
	// countsOnce takes a client that has room for one call.
	countsOnce := func(t *testing.T, c *client, args, refusal string) {
		s.approvedWhileAway(t, c, args)
		p := c.peer(newest)
		p.contains(p.tool("echo", `{"a":"smuggled"}`), refusal)
		p.is(p.tool("echo", args), args)
		p.contains(p.tool("echo", args), refusal)
		p.is(fmt.Sprint(must(s.config.Approvals.CountPending(t.Context(), s.tenant.ID))), "0")
	}
	t.Run("a rate limit", func(t *testing.T) {
		countsOnce(t, s.policed(t, oneADay("one")), `{"a":"limited"}`, `rate limit "one"`)
	})
	t.Run("a call that asks for input", func(t *testing.T) {
		p, approved := s.policed(t, oneADay("asks")).at(vault).peer(stateless), make(chan struct{})
		go func() {
			defer close(approved)
			s.decide(t, s.held(t, `{"label":"sure?"}`, true), true)
		}()
		p.contains(p.elicit("ask"), "accept,decline")
		<-approved
		p.contains(p.tool("ask", `{"label":"sure?"}`), `rate limit "asks"`)
	})
	t.Run("the plan's rate", func(t *testing.T) {
		s.policed(t, unlimited)
		c, _ := s.billed(t, billing.Plan{Name: "slow", Limits: billing.Limits{CallsPerMinute: new(1)}})
		countsOnce(t, c, `{"a":"planned"}`, "calls_per_minute to 1")
	})
	t.Run("no sandbox can be had", func(t *testing.T) {
		const args = `{"a":"unsent"}`
		p := s.policed(t, unlimited).peer(stateless)
		s.stopAll()
		s.until(t, open, 0, 0)
		suspend := func(suspended bool) {
			if err := s.servers.Live.SetSuspended(t.Context(), s.tenant.ID, suspended); err != nil {
				t.Fatal(err)
			}
		}
		first := p.send("tools/call", waiting("echo", args))
		asked := s.held(t, args, true)
		suspend(true)
		s.decide(t, asked, true)
		refusal := first.text()
		suspend(false)
		if p.contains(refusal, "suspended"); must(s.config.Approvals.Get(t.Context(), s.tenant.ID, asked.ID)).UsedAt != nil {
			t.Fatal("the approval is spent")
		}
		p.is(p.tool("echo", args), args)
	})
	t.Run("the budget's stop", func(t *testing.T) {
		s.policed(t, unlimited)
		c, books := s.billed(t, billing.Plan{Name: "dear", Pricing: billing.Pricing{Currency: "USD", MonthlyFee: 100_000}})
		budget := func(b billing.Budget) {
			if err := books.SetBudget(t.Context(), s.tenant.ID, b); err != nil {
				t.Fatal(err)
			}
			harness.Until(t, "the budget applies", func() bool { return books.Account(s.tenant.ID).Stopped == b.HardStop })
		}
		const args = `{"a":"budgeted"}`
		p := c.peer(newest)
		first := p.send("tools/call", waiting("echo", args))
		asked := s.held(t, args, true)
		budget(billing.Budget{Amount: 1, HardStop: true})
		s.decide(t, asked, true)
		p.contains(first.text(), "monthly budget")
		p.contains(p.tool("echo", args), "monthly budget")

		// What the budget refuses takes nothing from a rate limit either.
		s.setPolicy(t, oneADay("kept"))
		p.contains(p.tool("count", "{}"), "monthly budget")
		budget(billing.Budget{})
		p.is(p.tool("echo", args), args)
		p.is(fmt.Sprint(strings.Count(p.tool("received", "{}"), "budgeted")), "1")
	})
}
