package gateway

import (
	"encoding/json"
	"strings"
	"time"

	"bulkhead/audit"
	"bulkhead/internal/rawjson"
	"bulkhead/policy"
	"bulkhead/tenants"
)

// describe returns what is known of a call before it runs.
func (c *call) describe(r ruling) audit.Record {
	record := audit.By(c.grant.Key, audit.Call)
	record.Server, record.Version, record.Method, record.Tool = c.route.Name, c.route.Version, c.m.method, r.name
	record.Args, record.ArgsBytes = audit.Trim(json.RawMessage(r.args))
	record.Args = json.RawMessage(c.space.mask(rawjson.Value(record.Args), r.findings))
	c.noteRuling(&record, r)
	return record
}

func (c *call) noteRuling(record *audit.Record, r ruling) {
	record.Decision, record.Rule, record.Detail = r.decision, r.rule, strings.TrimSpace(r.detail+" "+r.findings.String())
	if r.kind != tenants.Tools || r.refused {
		// A URI can hold a credential, and a refusal can quote one.
		record.Tool = rawjson.Text(c.space.mask(rawjson.Quote(r.name), r.findings))
		record.Detail = rawjson.Text(c.space.mask(rawjson.Quote(record.Detail), r.findings))
	}
}

// record journals a call that has ended, and returns the reply that may now leave:
// its own, or a failure if it is not on record. d is closed, or nil.
func (c *call) record(d *departure, reply *message, r ruling) *message {
	if !isAudited(c.m.method) {
		return reply
	}
	if r.decision == "" {
		// It ended before policy was applied, so its arguments are not known to be fit to keep.
		_, r.name, _ = subjectOf(c.m.method, c.params)
		r.decision, r.refused = audit.Deny, true
		if reply != nil {
			r.detail = rawjson.Text(rawjson.Get(reply.failure, "message"))
		}
	}
	var record audit.Record
	if d == nil {
		record = c.describe(r)
	} else {
		record = d.record
		c.noteRuling(&record, r)
	}
	begun := d != nil && d.begun != nil
	if !begun || d.missed {
		if record.Sandbox = ""; !r.refused {
			record.Detail = strings.TrimSpace(record.Detail + " It did not reach its server.")
		}
	}
	record.DurationUS = time.Since(c.began).Microseconds()
	switch {
	case reply == nil:
		record.Outcome = audit.Cancelled
	case r.refused:
		record.Outcome = audit.Refused
	case reply.failure != nil:
		record.Outcome = audit.Failed
	case isToolError(reply.result):
		record.Outcome = audit.ToolError
	default:
		record.Outcome = audit.OK
	}
	if begun {
		d.begun.End(record)
	} else if !c.space.record(record) && reply != nil {
		return failf(codeInternal, "Bulkhead could not write this call's audit record. The call was not sent to its server. The operator's log has the cause.")
	}
	return reply
}

func (sp *space) record(record audit.Record) (written bool) {
	err := sp.config.Audit.Record(record)
	if err != nil {
		sp.config.Log.Error("A call could not be recorded", "tenant", sp.tenantID, "error", err)
	}
	return err == nil
}

func (sp *space) mask(value rawjson.Value, findings policy.Findings) rawjson.Value {
	return Mask(sp.config.Vault, sp.tenantID, value, findings)
}

// Mask returns JSON as it may be kept, without the tenant's own secrets too.
func Mask(vault *tenants.Vault, tenantID string, value rawjson.Value, findings policy.Findings) rawjson.Value {
	if secrets := vault.Masker(tenantID); secrets != nil {
		value, _ = rawjson.Rewrite(value, func(s rawjson.Scalar) string { return secrets.String(s.Text) })
	}
	return policy.Mask(value, findings)
}
