package gateway_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/e2e/probe"
	"bulkhead/gateway"
	"bulkhead/policy"
	"bulkhead/tenants"
)

// onBehalfOf returns a client with a token of its key's for one subject.
func (s *stack) onBehalfOf(c *client, subject string) *client {
	grant := must(s.config.Issuer.Authenticate(c.ctx, c.key))
	_, token, err := s.config.Issuer.Exchange(c.ctx, grant, tenants.TokenSpec{Subject: &subject, Lifetime: time.Hour})
	other := *c
	other.key = must(token, err)
	return &other
}

func testApprovalsOfSubjects(t *testing.T, s *stack) {
	c := s.policed(t, holdSome)
	ann, bob := s.onBehalfOf(c, "ann").peer(newest), s.onBehalfOf(c, "bob").peer(newest)
	hold := func(p peer, args string) reply {
		t.Helper()
		r := p.send("tools/call", waiting("echo", args))
		p.contains(r.event(), "Waiting for a person")
		return r
	}
	pending := func(subject string) []approval.Approval {
		return must(s.config.Approvals.List(t.Context(), s.tenant.ID, approval.Query{Statuses: []approval.Status{approval.Pending}, Subject: subject, Limit: 100}))
	}

	// The same call of two subjects is two approvals, and neither takes the other's place or decision.
	const same = `{"a":"the same for both"}`
	anns, bobs := hold(ann, same), hold(bob, same)
	s.decide(t, pending("ann")[0], true)
	ann.contains(anns.text(), "the same for both")
	ann.is(s.recorded(t, audit.Approved, "ask-first", audit.OK).Subject, "ann")
	s.decide(t, pending("bob")[0], false)
	bob.contains(bobs.text(), "rejected")

	// One subject's calls leave room for another's.
	for i := range approval.MaxPendingPerSubject {
		hold(ann, fmt.Sprintf(`{"flood":%d}`, i))
	}
	ann.ask("tools/call", callOf("echo", `{"flood":"more"}`), "10 for a subject")
	bobs = hold(bob, `{"a":"room"}`)
	for _, a := range pending("ann") {
		s.decide(t, a, false)
	}

	// An approval is no way around approvers who were named during the wait.
	named := rule("ask-first", `tool == "echo"`, policy.Approve)
	named.Approvers.People = []string{"person@example.test"}
	s.setPolicy(t, policy.Document{Rules: []policy.Rule{named}})
	s.decide(t, pending("bob")[0], true)
	bob.contains(bobs.text(), "other approvers")
	bobs = hold(bob, `{"a":"room"}`)
	s.decide(t, pending("bob")[0], true)
	bob.lacks(bobs.text(), `"isError":true`)

	// Nor around an edit of the key.
	keyID := must(s.config.Issuer.Authenticate(c.ctx, c.key)).Key.ID
	bobs = hold(bob, `{"a":"narrowed"}`)
	must(s.config.Tenants.EditKey(t.Context(), s.tenant.ID, keyID, func(_ tenants.Key, spec *tenants.KeySpec) error {
		spec.Tools = []string{"open__received"}
		return nil
	}))
	s.decide(t, pending("bob")[0], true)
	bob.contains(bobs.text(), "that this key may use")
	bob.lacks(bob.tool("received", "{}"), "narrowed")
}

func testRulesAndBudgetsOfSubjects(t *testing.T, s *stack) {
	s.policed(t, policy.Document{Rules: []policy.Rule{rule("not-eve", `principal.subject == "eve"`, policy.Deny)}})
	c, books := s.billed(t, billing.Plan{Name: "by-the-call", Pricing: billing.Pricing{Prices: map[string]billing.Price{"tool_calls": {Price: 5, Per: 1}}}})
	spender, saver := s.onBehalfOf(c, "spender").peer(newest), s.onBehalfOf(c, "saver").peer(newest)
	s.onBehalfOf(c, "eve").peer(newest).ask("tools/call", callOf("echo", "{}"), "not-eve")
	spender.tool("echo", "{}")
	spender.tool("echo", "{}")
	saver.tool("echo", "{}")

	replay := must(s.config.Policy.Replay(t.Context(), s.tenant.ID, policy.Document{Rules: []policy.Rule{rule("draft", `principal.subject in ["eve", "saver"]`, policy.Deny)}}))
	if replay.Changed != 1 || replay.Changes[0].Subject != "saver" {
		t.Errorf("the draft changes %+v", replay.Changes)
	}

	if err := books.Settle(t.Context()); err != nil {
		t.Fatal(err)
	}
	must(books.SetCallerBudget(t.Context(), s.tenant.ID, billing.CallerBudget{Per: billing.PerSubject, Name: billing.Each, Budget: billing.Budget{Amount: 10, HardStop: true}}))
	spender.ask("tools/call", callOf("echo", "{}"), `"isError":true`, "monthly budget of 0.10 USD for each subject", `"reason":"quota"`)
	spender.is(s.recorded(t, audit.Deny, "budget", audit.Refused).Subject, "spender")
	if got := saver.tool("echo", `{"a":"still here"}`); !strings.HasPrefix(got, `{"a"`) {
		t.Errorf("another subject got %s", got)
	}
	if err := books.DeleteCallerBudget(t.Context(), s.tenant.ID, billing.PerSubject, billing.Each); err != nil {
		t.Fatal(err)
	}
	spender.is(spender.tool("echo", "{}"), "{}")
}

func testRotationCutsStreams(t *testing.T, s *stack) {
	c := s.client(t).open(newest)
	stream, grant := c.do(get, ""), must(s.config.Issuer.Authenticate(c.ctx, c.key))
	c.call("notify", `{"method":"notifications/before"}`)
	c.contains(stream.event(), "notifications/before")
	_, token, err := s.config.Tenants.RotateKey(c.ctx, s.tenant.ID, grant.Key.ID, 0, nil)
	c.key = must(token, err)
	if got := stream.event(); got != "" {
		t.Errorf("the old key's stream got %s", got)
	}
	c.call("notify", `{"method":"notifications/after"}`)
	c.contains(c.do(get, "").event(), "notifications/after")
}

func testPreviewsOfSubjects(t *testing.T, s *stack) {
	def := probe.Features("previewed", probe.Handshake, "key")
	def.Previews = []int{3000}
	s.add(t, def)
	c := s.client(t).at(def.Name)
	ann := s.onBehalfOf(c, "ann")
	ann.peer(newest).tool("count", "{}")
	anns := s.live(must(s.servers.Routes.Route(s.tenant.ID, def.Name)).ServerID)[0].ID
	for _, caller := range []*client{ann, s.onBehalfOf(c, "bob"), c} {
		grant := must(s.config.Issuer.Authenticate(c.ctx, caller.key))
		if _, err := gateway.Published(s.config.Sandboxes, s.servers.Routes, s.tenant.ID, grant, anns, 3000); (err == nil) != (caller == ann) {
			t.Errorf("the subject %q, at ann's sandbox: %v", grant.User().Subject, err)
		}
	}
}
