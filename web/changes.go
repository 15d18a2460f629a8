package web

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"bulkhead/audit"
)

// harmless are the fields of a request whose values go on record. Any other may hold
// a secret, so only its name does.
var harmless = []string{
	"name", "slug", "email", "role", "servers", "tools", "scopes", "expires_at", "days", "hosts", "expose", "target", "egress", "egress.allow", "egress.block",
	"isolation", "pinning", "sampling", "subprocesses", "private", "snapshot", "pool", "pool.warm", "pool.min", "limits", "timeouts",
	"version", "digest", "allow", "decision", "prompts", "read_only", "access", "group", "group_role", "ttl_seconds", "retention_days",
	"from", "to", "template", "count", "default", "block", "port", "previews", "plan", "amount", "hard_stop",
}

// recordChanges adds each request that changed something of a tenant's to its audit
// trail, before the reply. A new route needs to do nothing for that.
func (s *site) recordChanges(c *fiber.Ctx) error {
	v, err := visitOf(c), c.Next()
	if err != nil || v.Method == http.MethodGet && !v.readsData || v.Method == http.MethodHead || v.changesNothing || v.tenantID() == "" || c.Response().StatusCode() >= http.StatusBadRequest {
		return err
	}
	record := audit.Record{
		TenantID: v.tenantID(), Kind: audit.Change, Server: c.Params("server"), Outcome: audit.OK, Detail: v.changeDetail,
		ActorType: audit.ByPerson, ActorID: v.person.Account.ID, Actor: v.person.Account.Email,
		Method: v.Method + " " + strings.TrimPrefix(strings.TrimPrefix(c.Route().Path, apiPrefix), "/t/:tenant"),
	}
	if v.key.ID != "" {
		record.ActorType, record.ActorID, record.Actor, record.Person = audit.ByKey, v.key.ID, v.key.Name, v.key.Owner
	}
	args := harmlessFields(v.received)
	for name, value := range c.AllParams() {
		if name != "tenant" && name != "server" && name != "token" {
			args[name] = value
		}
	}
	if created := c.GetRespHeader("Location"); strings.HasPrefix(created, apiPrefix) {
		args["created"] = strings.TrimPrefix(created, apiPrefix)
	}
	if len(args) > 0 {
		record.Args, _ = json.Marshal(args) // It came from JSON or from text.
	}
	if err := s.Audit.Record(record); err != nil {
		// The change is made, so failing the request would mislead.
		s.Log.ErrorContext(v.Context(), "A change was not added to the audit trail", "tenant", v.tenantID(), "change", record.Method, "by", record.ActorID, "error", err)
	}
	return nil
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
