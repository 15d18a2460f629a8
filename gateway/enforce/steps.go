package enforce

import (
	"cmp"
	"math"
	"slices"
	"time"

	"bulkhead/audit"
	"bulkhead/calls"
	"bulkhead/internal/fault"
	"bulkhead/mcp"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/policy"
)

// step returns the reply to a request that may go no further. It may edit the verdict.
type step struct {
	// name is what a call's page calls it. A step that only checks the request's form has none.
	name string
	run  func(*Call, *verdict) (refusal *jsonrpc.Message)
	// always says that it is also for the requests that only open a session, keep it, or list.
	always bool
	// again says that it is repeated once a person has approved, since the wait may have been long.
	again bool
	// waits says that it may wait for a server, and so runs outside the tenant's turn.
	waits bool
}

// steps are all that a request passes, in order.
// The pin comes before the rules, so that a tool which is withheld asks for no approval and counts against no
// limit.
var steps = []step{
	{run: (*Call).checkSpelling, always: true},                                                 // Its server can read it in only one way.
	{run: (*Call).checkHeaders},                                                                // Its headers agree with its arguments.
	{run: (*Call).redact, always: true},                                                        // What follows sees the arguments that the server would get.
	{name: "Scope", run: (*Call).checkScope, again: true},                                      // Its key covers what it names.
	{name: "Connections", run: (*Call).checkConnected, always: true, again: true, waits: true}, // Its caller has the credentials that the server needs.
	{name: "Pinned definition", run: (*Call).checkPin, waits: true},                            // That is not withheld.
	{name: "Data rules", run: (*Call).checkFindings, again: true},                              // No data rule blocks it.
	{name: "Rules", run: (*Call).applyRules, again: true},                                      // The rules allow it, deny it, or hold it for approval.
	{name: "Rate limits and plan", run: (*Call).count},                                         // The rate limits and the plan have room for it.
}

// pass runs the chosen steps, up to the first that refuses.
func (c *Call) pass(v *verdict, chosen func(step) bool) (refusal *jsonrpc.Message) {
	v.policy = c.tenant.policy()
	v.checks = slices.Grow(slices.Clip(v.checks), len(steps)) // Copies of the verdict keep their own.
	for _, s := range steps {
		if refusal == nil && chosen(s) {
			decision, rule := v.decision, v.rule
			refusal = c.runStep(s, v)
			check := calls.Check{Name: cmp.Or(s.name, "Form of the request"), Decision: audit.Allow}
			if refusal != nil {
				check.Decision = audit.Deny
			} else if v.decision == audit.Pending && decision != v.decision {
				check.Decision = audit.Pending
			}
			if v.rule != rule {
				check.Rule = v.rule
			}
			if s.name != "" || refusal != nil {
				v.checks = append(v.checks, check)
			}
		}
	}
	return refusal
}

func (c *Call) runStep(s step, v *verdict) *jsonrpc.Message {
	if !s.waits {
		defer c.tenant.TakeTurn(len(v.m.Raw))()
	}
	return s.run(c, v)
}

func (c *Call) checkPin(v *verdict) (refusal *jsonrpc.Message) {
	if refusal = c.request.CheckPin(v.route, v.params); refusal != nil {
		v.detail = refusal.ErrorText()
	}
	return refusal
}

func (c *Call) checkFindings(v *verdict) (refusal *jsonrpc.Message) {
	if found, blocked := v.findings.Blocked(); blocked {
		v.rule = found.Rule
		return c.deny(v, "data", 0, "Bulkhead blocked this call under the data rule %q: the detector %s matched its arguments.", found.Rule, found.Detector)
	}
	return nil
}

func (c *Call) applyRules(v *verdict) (refusal *jsonrpc.Message) {
	decision := policy.Decision{Effect: policy.Allow}
	// A request that follows up an earlier one was decided with it.
	if v.policy.HasRules() && !followsUp(v.m.Method) {
		decision = v.policy.Decide(c.input(v.grant, v.route, v.m.Method, v.name, v.args))
	}
	switch v.rule, v.approvers = decision.Rule, decision.Approvers; {
	case decision.Failure != "":
		v.detail = "The rule could not be evaluated." // The reason may quote an argument.
		return c.deny(v, "rule", 0, "Bulkhead denied this call, because the rule %q could not be evaluated: %s.", v.rule, decision.Failure)
	case decision.Effect == policy.Deny:
		return c.deny(v, "rule", 0, "Bulkhead denied this call under the rule %q.", v.rule)
	case decision.Effect == policy.Approve:
		v.decision = audit.Pending
	default:
		v.decision, v.refused = audit.Allow, false
	}
	return nil
}

// count leaves a request that needs approval to be counted once, when that is first asked for.
func (c *Call) count(v *verdict) (refusal *jsonrpc.Message) {
	if v.decision != audit.Pending {
		return c.throttle(v)
	}
	if refusal = c.checkBudget(v); refusal == nil {
		c.continueApproved(v)
	}
	return refusal
}

// throttle counts a call against the rate limits and the plan's rate, or against neither.
func (c *Call) throttle(v *verdict) (refusal *jsonrpc.Message) {
	if !mcp.IsUse(v.m.Method) {
		return nil
	}
	limit, wait := v.policy.Take(policy.Input{Route: v.route, Method: v.m.Method, Name: v.name, Key: v.grant.Key, Who: v.grant.Principal()}, time.Now(), func() bool {
		refusal = c.checkPlan(v)
		return refusal == nil
	})
	if wait == 0 {
		return refusal
	}
	seconds := int(math.Ceil(wait.Seconds()))
	v.decision, v.refused, v.rule, v.detail = audit.Deny, true, limit.Name, "The rate limit was reached."
	return c.deny(v, "rate_limit", seconds, "Bulkhead denied this call under the rate limit %q, of %d calls in %d seconds. Retry in %d seconds.", limit.Name, limit.Calls, limit.Seconds, seconds)
}

// checkBudget is checkPlan for a call that must not be counted now.
func (c *Call) checkBudget(v *verdict) (refusal *jsonrpc.Message) {
	if books := c.tenant.config.Billing; books == nil || !mcp.IsUse(v.m.Method) || !books.Stopped(c.tenant.id, c.Grant.User()) {
		return nil
	}
	return c.checkPlan(v)
}

// checkPlan applies the tenant's plan, its budget and the caller's.
func (c *Call) checkPlan(v *verdict) (refusal *jsonrpc.Message) {
	if c.tenant.config.Billing == nil {
		return nil
	}
	err := c.tenant.config.Billing.Call(c.tenant.id, c.Grant.User())
	if err == nil {
		return nil
	}
	why := fault.From(err)
	v.decision, v.refused, v.rule, v.detail = audit.Deny, true, cmp.Or(why.Field, "budget"), why.Message
	return c.deny(v, "quota", int(why.RetryAfter.Seconds()), "Bulkhead denied this call. %s", why.Message)
}
