package catalog_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"bulkhead/catalog"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
)

// pinged counts the pings before its handshake, and does ON_PING at each.
const pinged = `
let pings = 0, tools = [];
require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method } = JSON.parse(line);
  if (method === 'ping') { pings++; ON_PING }
  const result = {
    initialize: { protocolVersion: '2025-11-25', capabilities: { tools: {} }, serverInfo: { name: 'pinged', version: '1' } },
    ping: {}, 'tools/list': { tools }, count: { pings },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, ...(result ? { result } : { error: { code: -32601, message: 'no' } }) }));
});`

func TestASpareIsPingedOnlyIfThatDoesNoHarm(t *testing.T) {
	service, _, tenant := newService(t)
	ctx := harness.Context(t)
	if err := service.Start(ctx); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = service.Close() })
	for name, c := range map[string]struct {
		onPing string
		pings  int
	}{
		"answers": {"", 1}, "exits": {"process.exit(1)", 0}, "ignores": {"return", 0}, "changes": {"tools = [{ name: 'other', inputSchema: {} }]", 0},
	} {
		def := probe.Node(name, strings.Replace(pinged, "ON_PING", c.onPing, 1))
		def.Pool = catalog.Pool{Warm: 1}
		must(service.Create(ctx, tenant, def))
		err := instance.Until(ctx, func() (bool, error) {
			for _, pool := range service.Pools(tenant) {
				if pool.Server == name && pool.Spare == 1 {
					return true, nil
				}
			}
			return false, nil
		})
		if err != nil {
			t.Fatalf("%s got no spare: %+v", name, must(service.Get(ctx, tenant, name)).Error)
		}
		up := must(service.Open(ctx, must(service.Route(tenant, name)), ""))
		must(fmt.Fprintln(up.Stdio(), `{"id":1,"method":"count"}`))
		if got, want := must(bufio.NewReader(up.Stdio()).ReadString('\n')), fmt.Sprintf(`"pings":%d`, c.pings); !up.Warm() || !strings.Contains(got, want) {
			t.Errorf("%s: warm: %v, and its first line is %q, want %s", name, up.Warm(), got, want)
		}
		up.Destroy()
	}
}
