package e2e_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

// caller is a session that shows its replies as they are, and can follow its
// instance to another port.
type caller struct {
	t               *testing.T
	tenant          *instance.Tenant
	server, key, id string
	// hello is the reply to its initialize.
	hello string
}

// newCaller opens a session with a server, or with "" at the tenant's URL.
func newCaller(t *testing.T, tenant *instance.Tenant, server, key string) caller {
	t.Helper()
	c := caller{t: t, tenant: tenant, server: server, key: key}
	opened := c.post(instance.Request(1, "initialize", instance.Hello)) //nolint:bodyclose // bodyOf does.
	if c.id, c.hello = opened.Header.Get("Mcp-Session-Id"), bodyOf(t, opened); c.id == "" {
		t.Fatalf("no session: %s", c.hello)
	}
	c.ask(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return c
}

func (c caller) post(body string) *http.Response {
	c.t.Helper()
	return send(c.t, http.MethodPost, c.tenant.MCPURL(c.server), c.key, c.id, body)
}

func (c caller) ask(body string) string {
	c.t.Helper()
	return bodyOf(c.t, c.post(body)) //nolint:bodyclose // bodyOf does.
}

func (c caller) call(tool string, args object) string {
	c.t.Helper()
	return c.ask(instance.Request(2, "tools/call", instance.ToolParams(tool, string(orPanic(json.Marshal(args))))))
}

// plainProbe is a probe that keeps no spares.
func plainProbe(name, isolation string) spec.Definition {
	def := probe.Definition(name)
	def.Isolation, def.Pool.Warm, def.Limits.MemoryMB = isolation, 0, 192
	return def
}

func edit(t *testing.T, tenant *instance.Tenant, server, patch string) {
	t.Helper()
	harness.Do(t, tenant, http.MethodPatch, "/servers/"+server, patch, nil)
	harness.Await(t, tenant, server, spec.Ready)
}

// liveStates lists the states of a server's sandboxes that have not ended, newest first.
func liveStates(t *testing.T, tenant *instance.Tenant, server string) (states string) {
	t.Helper()
	var live struct{ Items []struct{ State string } }
	harness.Do(t, tenant, http.MethodGet, "/servers/"+server+"/sandboxes", nil, &live)
	for _, box := range live.Items {
		states += box.State + ";"
	}
	return states
}
