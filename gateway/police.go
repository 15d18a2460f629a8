package gateway

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"bulkhead/audit"
	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/policy"
	"bulkhead/tenants"
)

// metaDenial is where a denial says, for a program, what its text says for a model.
const metaDenial = "bulkhead/denial"

// ruling is what policy made of a request, and so most of its audit record.
type ruling struct {
	// kind and name are what it uses. kind is "" for a method that names nothing.
	kind tenants.Kind
	name string
	// args are as the server gets them.
	args                   rawjson.Value
	decision, rule, detail string
	findings               policy.Findings
	// refused says that its server never got it, or its client not the reply.
	refused bool
}

// police decides on a request, in this order: the key's scope, the data rules, the
// rules, the rate limits, the plan. So the rules see the arguments that the server would. It
// returns the reply to a request that may not run, or that a person must decide.
func (c *call) police() (refusal *message, held bool) {
	if !isAudited(c.m.method) {
		return nil, false
	}
	current := c.space.config.Policy.Current(c.space.tenantID)
	r := ruling{decision: audit.Deny, refused: true}
	m, params := c.m, c.params
	if scanned, changed := c.scanRequest(current, &r.findings); changed {
		m = m.withBody(scanned.Value())
		params = rawjson.Parse(m.params)
	}
	r.kind, r.name, r.args = subjectOf(m.method, params)
	refusal = c.judge(current, c.route, &r)
	switch {
	case refusal != nil:
	case r.decision == audit.Pending:
		// It counts against the limits once, when its approval is first asked for.
		if refusal = c.checkBudget(&r); refusal == nil {
			c.continueApproved(params, &r)
		}
	default:
		refusal = c.throttle(current, &r)
	}
	if !c.update(func() { c.m, c.params, c.ruling = m, params, r }) {
		return failf(codeCancelled, "The request was cancelled."), false
	}
	return refusal, r.decision == audit.Pending
}

// update edits a call, unless it has ended and its conclusion may be reading it.
func (c *call) update(edit func()) bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	open := slices.Contains(c.session.calls, c)
	if open {
		edit()
	}
	return open
}

// judge is the part of police that is asked again once a person has approved.
func (c *call) judge(current *policy.Policy, route catalog.Route, r *ruling) (refusal *message) {
	r.decision, r.refused = audit.Deny, true
	if refusal = c.checkScope(route, r.kind, r.name); refusal != nil {
		r.rule, r.detail = "", rawjson.Text(rawjson.Get(refusal.failure, "message"))
		return refusal
	}
	if found, blocked := r.findings.Blocked(); blocked {
		r.rule = found.Rule
		return c.deny("data", found.Rule, 0, "Bulkhead blocked this call under the data rule %q: the detector %s matched its arguments.", found.Rule, found.Detector)
	}
	decision := policy.Decision{Effect: policy.Allow}
	// A request that follows up an earlier one was decided with it.
	if current.HasRules() && !followsUp(c.m.method) {
		decision = current.Decide(c.input(route, c.m.method, r.name, r.args))
	}
	switch r.rule = decision.Rule; {
	case decision.Failure != "":
		r.detail = "The rule could not be evaluated." // The reason may quote an argument.
		return c.deny("rule", r.rule, 0, "Bulkhead denied this call, because the rule %q could not be evaluated: %s.", r.rule, decision.Failure)
	case decision.Effect == policy.Deny:
		return c.deny("rule", r.rule, 0, "Bulkhead denied this call under the rule %q.", r.rule)
	case decision.Effect == policy.Approve:
		r.decision = audit.Pending
	default:
		r.decision, r.refused = audit.Allow, false
	}
	return nil
}

func (c *call) input(route catalog.Route, method, name string, args rawjson.Value) policy.Input {
	in := policy.Input{Route: route, Method: method, Name: name, Args: args, Key: c.grant.Key}
	if method == methodCall {
		in.Tool = c.space.config.Policy.Tool(route, name)
	}
	in.SessionReadPrivate, in.KeyReadPrivate = c.session.hasReadPrivate()
	return in
}

// throttle counts a call against the rate limits and the plan's rate, or against neither.
func (c *call) throttle(current *policy.Policy, r *ruling) (refusal *message) {
	if !isCounted(c.m.method) {
		return nil
	}
	limit, wait := current.Take(policy.Input{Route: c.route, Method: c.m.method, Name: r.name, Key: c.grant.Key}, time.Now(), func() bool {
		refusal = c.checkQuota(r)
		return refusal == nil
	})
	if wait == 0 {
		return refusal
	}
	seconds := int(math.Ceil(wait.Seconds()))
	r.decision, r.refused, r.rule, r.detail = audit.Deny, true, limit.Name, "The rate limit was reached."
	return c.deny("rate_limit", limit.Name, seconds, "Bulkhead denied this call under the rate limit %q, of %d calls in %d seconds. Retry in %d seconds.", limit.Name, limit.Calls, limit.Seconds, seconds)
}

func isCounted(method string) bool {
	return method == methodCall || method == methodRead || method == methodGetPrompt
}

// checkBudget is checkQuota for a call that must not be counted now.
func (c *call) checkBudget(r *ruling) (refusal *message) {
	if books := c.space.config.Billing; books == nil || !isCounted(c.m.method) || !books.Account(c.space.tenantID).Stopped {
		return nil
	}
	return c.checkQuota(r)
}

// checkQuota applies the tenant's plan and budget.
func (c *call) checkQuota(r *ruling) (refusal *message) {
	if c.space.config.Billing == nil {
		return nil
	}
	err := c.space.config.Billing.Call(c.space.tenantID)
	if err == nil {
		return nil
	}
	why := fault.From(err)
	r.decision, r.refused, r.rule, r.detail = audit.Deny, true, cmp.Or(why.Field, "budget"), why.Message
	return c.deny("quota", r.rule, int(why.RetryAfter.Seconds()), "Bulkhead denied this call. %s", why.Message)
}

// deny returns a tool's error, which a model reads and can act on. Other requests
// have no such thing, and get a JSON-RPC error.
func (c *call) deny(reason, rule string, retrySeconds int, format string, args ...any) (reply *message) {
	text := rawjson.Quote(fmt.Sprintf(format, args...))
	about := rawjson.Object{}.Set(rawjson.Quote(reason), "reason").Set(rawjson.Quote(rule), "rule")
	if retrySeconds > 0 {
		about = about.Set(rawjson.Value(strconv.Itoa(retrySeconds)), "retry_after_seconds")
	}
	if c.m.method == methodCall && c.params.Get("task") == nil {
		content := rawjson.Value(`[{"type":"text","text":` + string(text) + `}]`)
		reply = c.complete(rawjson.Object{}.Set(content, "content").Set(rawjson.Value("true"), "isError").Set(about.Value(), "_meta", metaDenial), c.info())
	} else {
		reply = compose(null, "", "error", fmt.Appendf(nil, `{"code":%d,"message":%s,"data":%s}`, codeDenied, []byte(text), []byte(about.Value())))
	}
	if retrySeconds > 0 {
		reply.cause = &fault.Error{Kind: fault.Throttled, RetryAfter: time.Duration(retrySeconds) * time.Second}
	}
	return reply
}

// run sends a request on its way, once nothing stands in it.
func (c *call) run() {
	if reply := c.send(); reply != nil {
		c.conclude(reply)
	}
}

// send is run, but returns a reply that came from no server.
func (c *call) send() *message {
	// From when it is sent, since progress and logs can come before a reply.
	if c.route.Private && isAudited(c.m.method) {
		c.session.notePrivateRead()
	}
	c.limitTime()
	return c.serve()
}

// screen applies policy to a reply: the key's scope to a list, and the data rules
// and the sampling switch to the rest.
func (c *call) screen(reply *message, r *ruling) *message {
	switch {
	case reply == nil || r.refused:
		return reply
	case !isAudited(c.m.method):
		return c.scopeList(c.scopeHello(reply))
	case c.session.stateless() && !c.route.Sampling && asksForSampling(reply.result):
		r.refused, r.detail = true, "The server asked for sampling, which is off."
		return samplingOff(c.route.Name)
	}
	return c.scanReply(reply, r)
}

func isToolError(result rawjson.Value) bool {
	return bytes.Contains(result, []byte(`"isError"`)) && rawjson.True(rawjson.Get(result, "isError"))
}
