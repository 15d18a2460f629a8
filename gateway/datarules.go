package gateway

import (
	"slices"
	"time"

	"golang.org/x/time/rate"

	"bulkhead/audit"
	"bulkhead/internal/rawjson"
	"bulkhead/policy"
	"bulkhead/tenants"
)

// The members that are the protocol's own, which a redaction would only break.
var (
	unscannedToServer = []string{"name", "requestState", "taskId", "requestId", "progressToken"}
	unscannedToClient = []string{"requestState", "taskId", "progressToken", "requestId"}
)

// scanMembers applies the data rules to an object, and to the names of its members.
func scanMembers(current *policy.Policy, direction policy.Direction, server, tool string, members rawjson.Object, findings *policy.Findings) (_ rawjson.Object, changed bool) {
	skipped := unscannedToServer
	if direction == policy.ToClient {
		skipped = unscannedToClient
	}
	scanned, token := members.Without(skipped...), members.Get("_meta", "progressToken")
	if token != nil {
		scanned = scanned.Set(null, "_meta", "progressToken")
	}
	redacted, changed := current.Scan(direction, server, tool, scanned.Value(), findings)
	if !changed {
		return members, false
	}
	if scanned = rawjson.Parse(redacted); token != nil {
		scanned = scanned.Set(token, "_meta", "progressToken")
	}
	own := slices.DeleteFunc(slices.Clone(members), func(m rawjson.Member) bool { return !slices.Contains(skipped, m.Name) })
	return append(own, scanned...), true
}

// scanBody returns a message with the data rules applied to its params, result or error.
func scanBody(current *policy.Policy, direction policy.Direction, server, tool string, m *message, findings *policy.Findings) *message {
	if !current.Scans(direction) {
		return m
	}
	body := m.body()
	if body.Kind() != '{' {
		if body, changed := current.Scan(direction, server, tool, body, findings); changed {
			return m.withBody(body)
		}
	} else if members, changed := scanMembers(current, direction, server, tool, rawjson.Parse(body), findings); changed {
		return m.withBody(members.Value())
	}
	return m
}

func (c *call) scanRequest(current *policy.Policy, findings *policy.Findings) (_ rawjson.Object, changed bool) {
	if !current.Scans(policy.ToServer) {
		return c.params, false
	}
	tool := ""
	if c.m.method == methodCall {
		tool = rawjson.Text(c.params.Get("name"))
	}
	return scanMembers(current, policy.ToServer, c.route.Name, tool, c.params, findings)
}

func (c *call) scanReply(reply *message, r *ruling) *message {
	tool := ""
	if r.kind == tenants.Tools {
		tool = r.name
	}
	var findings policy.Findings
	reply = scanBody(c.space.config.Policy.Current(c.space.tenantID), policy.ToClient, c.route.Name, tool, reply, &findings)
	r.findings = slices.Concat(r.findings, findings)
	if found, blocked := findings.Blocked(); blocked {
		r.refused, r.rule = true, found.Rule
		return c.deny("data", found.Rule, 0, "The call ran, but Bulkhead withheld its result under the data rule %q: the detector %s matched it.", found.Rule, found.Detector)
	}
	return reply
}

// scanUnpoliced applies the data rules to what a client sends besides the requests
// that police sees: its notifications, and the _meta of a list or a handshake.
func (c *call) scanUnpoliced() (refusal *message) {
	current := c.space.config.Policy.Current(c.space.tenantID)
	if c.m.kind == response || c.m.kind == request && isAudited(c.m.method) || !current.Scans(policy.ToServer) {
		return nil
	}
	scanned, rest := c.params, rawjson.Object(nil)
	if c.m.kind == request {
		rest = c.params.Without("_meta")
		scanned = slices.DeleteFunc(slices.Clone(c.params), func(m rawjson.Member) bool { return m.Name != "_meta" })
	}
	var findings policy.Findings
	scanned, changed := scanMembers(current, policy.ToServer, c.route.Name, "", scanned, &findings)
	if findings == nil {
		return nil
	}
	record := audit.By(c.grant.Key, audit.Call)
	record.Server, record.Version, record.Method = c.route.Name, c.route.Version, c.m.method
	refusal = c.space.recordAside(&c.session.asides, record, findings)
	if changed {
		m := c.m.withBody(append(rest, scanned...).Value())
		edit := func() { c.m, c.params = m, rawjson.Parse(m.params) }
		if m.kind == request {
			c.update(edit)
		} else {
			edit()
		}
	}
	return refusal
}

// scanAside applies the data rules to what passes outside a request and its reply:
// a server's logs, progress and questions, and a client's answers. It returns a
// refusal for a message that is blocked.
func (p *process) scanAside(direction policy.Direction, m *message) (_, refusal *message) {
	var findings policy.Findings
	m = scanBody(p.space.config.Policy.Current(p.space.tenantID), direction, p.server, "", m, &findings)
	if findings == nil {
		return m, nil
	}
	return m, p.space.recordAside(&p.asides, audit.Record{
		TenantID: p.space.tenantID, Kind: audit.Call, ActorType: audit.ByServer, Actor: p.server, Server: p.server, Version: p.runs(),
		Sandbox: p.entry().ID(), Method: m.method,
	}, findings)
}

// asides paces the audit records of findings outside a call. Such messages come as
// fast as their sender likes, and must not fill the trail.
func asides() rate.Sometimes { return rate.Sometimes{First: 20, Interval: time.Second} }

func (sp *space) recordAside(pace *rate.Sometimes, record audit.Record, findings policy.Findings) (refusal *message) {
	record.Decision, record.Outcome, record.Rule, record.Detail = audit.Allow, audit.OK, findings[0].Rule, findings.String()
	if found, blocked := findings.Blocked(); blocked {
		record.Decision, record.Outcome, record.Rule = audit.Deny, audit.Refused, found.Rule
		refusal = failf(codeDenied, "Bulkhead blocked the message under the data rule %q: the detector %s matched it.", found.Rule, found.Detector)
	}
	pace.Do(func() { sp.record(record) })
	return refusal
}
