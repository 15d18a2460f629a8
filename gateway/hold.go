package gateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/internal/contain"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
)

// progressEvery is the longest that a held call goes without a progress notification.
const progressEvery = 5 * time.Second

// fingerprint covers all that an approval is for. Only the order of names and the
// space between them may differ: unlike in canonical JSON, every digit counts.
func (c *call) fingerprint(params rawjson.Object, more string) [sha256.Size]byte {
	request := params.Without("_meta", "requestState", "inputResponses").Value()
	_ = request.Format(rawjson.Lenient, jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(true)) // It was parsed.
	return sha256.Sum256(fmt.Appendf(nil, "%s %s %q %q %s", c.grant.Key.ID, c.route.ServerID, c.m.method, more, []byte(request)))
}

// awaitApproval holds a call until a person decides, and then runs or denies it.
// Its server has seen nothing, and has not even been started.
func (c *call) awaitApproval() {
	defer contain.Panic(c.fail)
	config, r := c.space.config, c.ruling
	ctx, cancel := context.WithCancel(c.space.gateway.life)
	defer cancel()
	args := r.args
	if args == nil {
		args = emptyObject
	}
	digest := c.fingerprint(c.params, "")
	current := config.Policy.Current(c.space.tenantID)
	var refusal *message
	ticket, err := config.Approvals.Ask(ctx, c.grant.Key, approval.Approval{
		Digest: digest[:], Server: c.route.Name,
		Method: c.m.method, Tool: r.name, Arguments: string(args), Masked: string(c.space.mask(args, r.findings)), Rule: r.rule,
	}, time.Duration(current.ApprovalSeconds)*time.Second, func() bool {
		// An approval runs one call, so the retries that pick it up have been counted here.
		refusal = c.throttle(current, &r)
		return refusal == nil
	})
	if err != nil {
		if refusal == nil {
			refusal = c.cannotHold(err)
		}
		c.endHold(r, audit.Deny, refusal)
		return
	}
	defer ticket.Release()
	r.detail = "Approval " + ticket.ID + "."
	if !c.update(func() { c.ruling = r }) {
		return
	}
	stopProgress := c.reportWaiting(r.rule, cancel)
	err = ticket.Wait(ctx)
	stopProgress()
	c.session.mu.Lock()
	attended := c.stream.ready != nil
	c.session.mu.Unlock()
	switch {
	case err != nil:
	case ticket.Status == approval.Expired:
		c.endHold(r, audit.Expired, c.deny("expired", r.rule, 0, "Bulkhead denied this call: the rule %q needs a person's approval, and nobody decided in time.", r.rule))
		return
	case !attended:
		// Its result would be lost, and the client's retry would ask for a second run.
		c.endHold(r, audit.Pending, c.deny("retry", r.rule, 0, "A person decided on this call while its client was away. Send it again, with the same arguments."))
		return
	default:
		// The budget may have run out during the wait. The approval is then left for a retry.
		if ticket.Status == approval.Approved {
			if refusal := c.checkBudget(&r); refusal != nil {
				c.endHold(r, audit.Deny, refusal)
				return
			}
		}
		err = ticket.Use(ctx)
	}
	switch {
	case errors.Is(err, approval.ErrSuperseded):
		c.endHold(r, audit.Pending, c.deny("superseded", r.rule, 0, "The same call was sent again, and that one has taken this one's place in the wait for approval."))
	case err != nil:
		c.endHold(r, audit.Deny, c.cannotHold(err))
	default:
		c.obey(ticket, r)
	}
}

// obey acts on a decision that is this call's alone.
func (c *call) obey(decided *approval.Ticket, r ruling) {
	r.detail = fmt.Sprintf("Approval %s was %s by %s.", decided.ID, decided.Status, decided.DecidedBy)
	if decided.Status == approval.Rejected {
		note := ""
		if decided.Note != "" {
			note = " Their note: " + decided.Note
		}
		c.endHold(r, audit.Rejected, c.deny("rejected", r.rule, 0, "A person rejected this call, which the rule %q held for approval.%s", r.rule, note))
		return
	}
	// The wait may have been long. What is denied by now is denied, approved or not.
	route, err := c.space.config.Catalog.Route(c.space.tenantID, c.route.Name)
	if err != nil || route.ServerID != c.route.ServerID {
		c.endHold(r, audit.Approved, errorReply(nil, codeConnection, reasonDeleted))
		return
	}
	again := r
	if refusal := c.judge(c.space.config.Policy.Current(c.space.tenantID), route, &again); refusal != nil {
		c.endHold(again, audit.Deny, refusal)
		return
	}
	r.decision, r.refused = audit.Approved, false
	if !c.update(func() { c.route, c.ruling = route, r }) {
		return
	}
	reply := c.send()
	if reply == nil {
		return
	}
	// No sandbox could be had, say for a limit of the plan's, so the person's word is still unused.
	if reply.cause != nil {
		if err := decided.GiveBack(c.space.gateway.life); err != nil {
			c.space.config.Log.Warn("An approval whose call reached no server is spent", "tenant", c.space.tenantID, "error", err)
		}
	}
	c.conclude(reply)
}

func (c *call) endHold(r ruling, decision string, reply *message) {
	r.decision = decision
	c.update(func() { c.ruling = r })
	c.conclude(reply)
}

func (c *call) cannotHold(err error) *message {
	known := fault.From(err)
	if known.Cause != nil && !errors.Is(err, context.Canceled) {
		c.space.config.Log.Error("A call could not be held for approval", "tenant", c.space.tenantID, "error", err)
	}
	return c.deny("rule", c.ruling.rule, 0, "Bulkhead denied this call: the rule %q needs a person's approval, which can't be asked for. %s", c.ruling.rule, known.Message)
}

// reportWaiting keeps a client's timeout from running out, if the client asked for
// progress, and calls ended if the call ends. Nothing is sent once stop returns.
func (c *call) reportWaiting(rule string, ended func()) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	params := rawjson.Object{}.Set(rawjson.Quote(fmt.Sprintf("Waiting for a person to approve this call, under the rule %q.", rule)), "message")
	token := c.params.Get("_meta", "progressToken")
	go func() {
		defer close(stopped)
		for n := 1; ; n++ {
			// Progress must increase, so this stays below what the server will report.
			if token != nil {
				c.session.deliver(c, notice(methodProgress, params.Set(token, "progressToken").Set(rawjson.Value(strconv.Itoa(n)+"e-9"), "progress").Value()))
			}
			select {
			case <-time.After(min(progressEvery, c.space.config.KeepAlive)):
			case <-c.done:
				ended()
				return
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// In the stateless revision, a call that needs input ends, and is sent again with
// the answers. That is still the approved call, so each such round lets one more through.

// noteRound takes the reply to an approved call.
func (c *call) noteRound(reply *message, r ruling) {
	s := c.session
	if !s.stateless() || reply == nil || rawjson.Text(rawjson.Get(reply.result, "resultType")) != "input_required" {
		return
	}
	next := c.fingerprint(c.params, rawjson.Text(rawjson.Get(reply.result, "requestState")))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.approvedRounds == nil || len(s.approvedRounds) >= maxCalls {
		s.approvedRounds = map[[sha256.Size]byte]string{}
	}
	s.approvedRounds[next] = r.detail
}

func (c *call) continueApproved(params rawjson.Object, r *ruling) {
	if params.Get("requestState") == nil && params.Get("inputResponses") == nil {
		return
	}
	s, round := c.session, c.fingerprint(params, rawjson.Text(params.Get("requestState")))
	s.mu.Lock()
	defer s.mu.Unlock()
	if detail, approved := s.approvedRounds[round]; approved {
		delete(s.approvedRounds, round)
		r.decision, r.refused, r.detail = audit.Approved, false, detail
	}
}
