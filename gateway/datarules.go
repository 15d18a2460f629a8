package gateway

import (
	"slices"

	"bulkhead/gateway/audit"
	"bulkhead/gateway/policy"
	"bulkhead/internal/rawjson"
	"bulkhead/tenants"
)

// The members that are the protocol's own, which a redaction would only break.
var (
	unscannedToServer = []string{"name", "requestState", "taskId", "_meta"}
	unscannedToClient = []string{"requestState", "taskId", "progressToken", "requestId"}
)

// scanMembers applies the data rules to an object.
func scanMembers(current *policy.Policy, direction policy.Direction, server, tool string, members rawjson.Object, findings *policy.Findings) (_ rawjson.Object, changed bool) {
	skipped := unscannedToServer
	if direction == policy.ToClient {
		skipped = unscannedToClient
	}
	for i, member := range members {
		if slices.Contains(skipped, member.Name) {
			continue
		}
		if value, redacted := current.Scan(direction, server, tool, member.Value, findings); redacted {
			if !changed {
				members, changed = slices.Clone(members), true
			}
			members[i].Value = value
		}
	}
	return members, changed
}

// scanBody returns a message with the data rules applied to its params, result or error.
func scanBody(current *policy.Policy, direction policy.Direction, server, tool string, m *message, findings *policy.Findings) *message {
	if !current.Scans(direction) {
		return m
	}
	body := m.params
	if m.result != nil {
		body = m.result
	} else if m.failure != nil {
		body = m.failure
	}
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

// scanAside applies the data rules to what passes outside a request and its reply:
// a server's logs, progress and questions, and a client's answers. It returns a
// refusal for a message that is blocked.
func (p *process) scanAside(direction policy.Direction, m *message) (_, refusal *message) {
	var findings policy.Findings
	m = scanBody(p.space.config.Policy.Current(p.space.tenantID), direction, p.server, "", m, &findings)
	if findings == nil {
		return m, nil
	}
	record := audit.Record{
		TenantID: p.space.tenantID, Kind: audit.Call, ActorType: audit.ByServer, Actor: p.server, Server: p.server, Version: p.version,
		Sandbox: p.entry().ID(), Method: m.method, Decision: audit.Allow, Outcome: audit.OK, Rule: findings[0].Rule, Detail: findings.String(),
	}
	if found, blocked := findings.Blocked(); blocked {
		record.Decision, record.Outcome, record.Rule = audit.Deny, audit.Refused, found.Rule
		refusal = failf(codeDenied, "Bulkhead blocked the message under the data rule %q: the detector %s matched it.", found.Rule, found.Detector)
	}
	// A server can log as fast as it likes, and must not fill the trail.
	p.asides.Do(func() { p.space.record(record) })
	return m, refusal
}
