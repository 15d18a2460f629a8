package servers_test

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/jobs/jobstest"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/spec"
)

// rehearsed counts the requests that it gets, and runs HABIT at each. A client with roots has one more tool.
const rehearsed = `
let asked = 0, tools = [], roots = false, strict = true, kept;
require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method, params } = JSON.parse(line);
  const valid = method === 'initialize' && typeof params.protocolVersion === 'string';
  if (valid && params.capabilities.roots) roots = true;
  const list = () => roots ? [...tools, { name: 'roots', inputSchema: {} }] : tools;
  HABIT;
  const result = {
    initialize: (valid || !strict) && { protocolVersion: '2025-11-25', capabilities: { tools: {} }, serverInfo: { name: 'rehearsed', version: '1' } },
    ping: {}, 'tools/list': { tools: kept ?? list() }, count: { asked: asked++ },
  }[method];
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: '2.0', id, ...(result ? { result } : { error: { code: -32601, message: 'no' } }) }));
});`

func TestASpareRehearsesOnlyWhatDoesNoHarm(t *testing.T) {
	service, config, tenant := newService(t)
	ctx := harness.Context(t)
	if err := service.Start(ctx); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Close)
	jobstest.Start(t, config.Jobs)
	for name, c := range inorder.Map(map[string]struct {
		habit string
		asked int
	}{
		"answers":         {"", 3},
		"takes-any-hello": {"strict = false", 1},
		"keeps-its-list":  {"if (method === 'tools/list') kept ??= list()", 1},
		"exits":           {"if (method === 'ping') process.exit(1)", 0},
		"ignores":         {"if (method === 'ping') return", 0},
		"changes":         {"if (method === 'ping') tools = [{ name: 'other', inputSchema: {} }]", 0},
	}) {
		def := probe.Node(name, strings.Replace(rehearsed, "HABIT", c.habit, 1))
		def.Pool = spec.Pool{Warm: 1}
		must(service.Editor.Create(ctx, tenant, def))
		err := instance.Until(ctx, func() (bool, error) {
			for _, pool := range service.Live.Pools(tenant) {
				if pool.Server == name && pool.Spare == 1 {
					return true, nil
				}
			}
			return false, nil
		})
		if err != nil {
			t.Fatalf("%s got no spare: %+v", name, must(service.Reader.Get(ctx, tenant, name)).Error)
		}
		up := must(config.Runtime.Claim(ctx, tenant, name, "", nodes.For{}))
		must(fmt.Fprintln(up.Stdio(), `{"id":1,"method":"count"}`))
		if got, want := must(bufio.NewReader(up.Stdio()).ReadString('\n')), fmt.Sprintf(`"asked":%d`, c.asked); !up.Warm() || !strings.Contains(got, want) {
			t.Errorf("%s: warm: %v, and its first line is %q, want %s", name, up.Warm(), got, want)
		}
		up.Destroy()
		if err := service.Editor.Delete(ctx, tenant, name); err != nil {
			t.Fatal(err)
		}
	}
}
