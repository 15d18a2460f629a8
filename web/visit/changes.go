package visit

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"bulkhead/audit"
)

// APIPrefix starts every path of the REST API.
const APIPrefix = "/api/v1"

// harmless are the fields of a request whose values go on record. Any other may hold
// a secret, so only its name does.
var harmless = []string{
	"name", "slug", "email", "role", "servers", "tools", "scopes", "expires_at", "days", "hosts", "places", "expose", "per_person", "target", "egress", "egress.allow", "egress.block",
	"isolation", "boundary", "pinning", "sampling", "subprocesses", "private", "snapshot", "pool", "pool.warm", "pool.min", "limits", "timeouts",
	"version", "digest", "allow", "decision", "prompts", "read_only", "access", "group", "group_role", "ttl_seconds", "retention_days",
	"from", "to", "template", "count", "default", "block", "port", "previews", "plan", "amount", "hard_stop",
	"subject", "subjects", "overlap_seconds", "per", "suspended", "vouch", "result_hours", "toolset", "search", "disabled_tools",
}

// RecordChanges adds each request that changed something of a tenant's to its audit
// trail, before the reply. A new route needs to do nothing for that.
func RecordChanges(trail *audit.Trail) Handler {
	return func(v *Visit) error { return v.record(trail) }
}

// Change returns the record of what the request did to a tenant, and of who sent it.
func (v *Visit) Change(tenantID, server, detail string) audit.Record {
	record := audit.Record{
		TenantID: tenantID, Kind: audit.Change, Server: server, Outcome: audit.OK, Detail: detail,
		ActorType: audit.ByPerson, ActorID: v.Person.Account.ID, Actor: v.Person.Account.Email,
		Method: v.Method + " " + strings.TrimPrefix(strings.TrimPrefix(v.Route().Path, APIPrefix), "/t/:tenant"),
	}
	if v.OperatorKey.ID != "" {
		record.ActorType, record.ActorID, record.Actor = audit.ByOperator, v.OperatorKey.ID, v.By()
	} else if v.Key.ID != "" {
		record.ActorType, record.ActorID, record.Actor, record.Person = audit.ByKey, v.Key.ID, v.Key.Name, v.Key.Owner
	}
	return record
}

// By names the operator key or the person who sent the request.
func (v *Visit) By() string {
	if v.OperatorKey.ID != "" {
		return "operator key “" + v.OperatorKey.Name + "”"
	}
	return v.Person.Account.Email
}

func (v *Visit) record(trail *audit.Trail) error {
	err := v.Next()
	if err != nil || v.Method == http.MethodGet && !v.ReadsData || v.Method == http.MethodHead || v.ChangesNothing || v.TenantID() == "" || v.ctx.Response().StatusCode() >= http.StatusBadRequest {
		return err
	}
	record := v.Change(v.TenantID(), v.Params("server"), v.ChangeDetail)
	if v.Grant != nil {
		record.For(v.Grant.Principal())
	}
	args := harmlessFields(v.Received)
	for name, value := range v.ctx.AllParams() {
		if name != "tenant" && name != "server" && name != "token" {
			args[name] = value
		}
	}
	if created := v.ctx.GetRespHeader("Location"); strings.HasPrefix(created, APIPrefix) {
		args["created"] = strings.TrimPrefix(created, APIPrefix)
	}
	if len(args) > 0 {
		record.Args, _ = json.Marshal(args) // It came from JSON or from text.
	}
	v.Record(trail, record)
	return nil
}

// Record adds a change to its tenant's trail. The change is made, so failing the request would mislead.
func (v *Visit) Record(trail *audit.Trail, record audit.Record) {
	if err := trail.Record(record); err != nil {
		v.Log.ErrorContext(v.Context(), "A change was not added to the audit trail", "tenant", record.TenantID, "change", record.Method, "detail", record.Detail, "by", record.ActorID, "error", err)
	}
}

// harmlessFields reads a JSON object, or the values of a form.
func harmlessFields(received any) map[string]any {
	fields := map[string]any{}
	switch received := received.(type) {
	case url.Values:
		for name, values := range received {
			if slices.Contains(harmless, name) {
				fields[name] = strings.Join(values, ", ")
			}
		}
	case []byte:
		var object map[string]json.RawMessage
		if json.Unmarshal(received, &object) != nil {
			break
		}
		var others []string
		for _, name := range slices.Sorted(maps.Keys(object)) {
			if slices.Contains(harmless, name) {
				fields[name] = object[name]
			} else {
				others = append(others, name)
			}
		}
		if others != nil {
			fields["other_fields"] = others
		}
	}
	return fields
}
