package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/secrets"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// talkative logs so much before each reply that the reply overtakes the log.
const talkative = `require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const reply = (result) => console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
  if (method === "initialize") {
    reply({ protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "talkative", version: "1" } });
  } else if (method === "tools/list") {
    reply({ tools: [{ name: "say", inputSchema: { type: "object" } }] });
  } else if (method === "tools/call") {
    const { text } = params.arguments;
    process.stderr.write("a line of the log\n".repeat(20000) + text, () => reply({ content: [{ type: "text", text }] }));
  } else if (id !== undefined) {
    console.log(JSON.stringify({ jsonrpc: "2.0", id, error: { code: -32601, message: "no such method" } }));
  }
});`

func testLogOfAnEndedSandbox(t *testing.T, s *stack) {
	def := probe.Node("talkative", talkative)
	def.Isolation, def.Pool.Warm = spec.IsolationCall, 0
	s.add(t, def)
	c := s.client(t).at(def.Name)
	caller, route := c.peer(newest), must(s.servers.Routes.Route(s.tenant.ID, def.Name))
	for i := range 3 {
		words := fmt.Sprint("the last words of call ", i)
		caller.is(caller.tool("say", fmt.Sprintf(`{"text":%q}`, words)), words)
		s.until(t, def.Name, 0, 0)
		if log := must(s.config.Sandboxes.Logs(c.ctx, s.tenant.ID, route.ServerID))[0].Stderr; !strings.HasSuffix(log, words) {
			t.Errorf("the log of call %d ends with %q", i, log[max(0, len(log)-40):])
		}
	}

	t.Log("A credential that its owner passes to a tool stays out of the log.")
	const own = "anns-own-4c1d9e"
	must(s.config.Vault.Put(c.ctx, s.tenant.ID, "logged", secrets.Spec{PerPerson: true, Hosts: []string{"api.test:443"}}))
	harness.Must(t, s.config.Vault.Connect(c.ctx, s.tenant.ID, "logged", tenants.User{Subject: "ann"}, own, nil))
	s.onBehalfOf(c, "ann").peer(newest).tool("say", `{"text":"given `+own+`"}`)
	s.until(t, def.Name, 0, 0)
	if log := must(s.config.Sandboxes.Logs(c.ctx, s.tenant.ID, route.ServerID))[0].Stderr; !strings.HasSuffix(log, "given [secret:logged]") {
		t.Errorf("the log ends with %q", log[max(0, len(log)-40):])
	}
}
