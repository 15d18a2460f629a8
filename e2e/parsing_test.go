package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

// sink answers each line without parsing all of it.
const sink = `let head = "";
process.stdin.on("data", (chunk) => {
  for (let start = 0; start < chunk.length; ) {
    const end = chunk.indexOf(10, start);
    head += chunk.toString("latin1", start, Math.min(end < 0 ? chunk.length : end, start + Math.max(0, 200 - head.length)));
    if (end < 0) break;
    const id = /"id":(\d+|"[^"]*")/.exec(head)?.[1], method = /"method":"([^"]*)"/.exec(head)?.[1];
    const result = {
      initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "sink", version: "1" } },
      "tools/list": { tools: [{ name: "take", inputSchema: { type: "object" } }] },
      "tools/call": { content: [{ type: "text", text: "taken" }] },
    }[method];
    if (id) console.log('{"jsonrpc":"2.0","id":' + id + "," + JSON.stringify(result ? { result } : { error: { code: -32601, message: "no" } }).slice(1));
    [head, start] = ["", end + 1];
  }
});`

func TestTheWorstMessagesFitInAGigabyte(t *testing.T) {
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "parsing")
	def := probe.Node("sink", sink)
	def.Isolation, def.Pool.Warm = spec.IsolationTenant, 0
	harness.Add(t, tenant, def)
	harness.Do(t, tenant, http.MethodPut, "/policy", `{"rules":[{"name":"x","when":"has(args.path) && args.path == 'x'","effect":"deny"}]}`, nil)
	c := newCaller(t, tenant, "sink", tenant.Key)
	names := func(n int) string {
		var members strings.Builder
		for i := range n {
			fmt.Fprintf(&members, `"%x":0,`, i)
		}
		return "{" + members.String() + `"z":0}`
	}
	call := func(params string) string { return instance.Request(1, "tools/call", `{"name":"take",`+params+`}`) }
	empties := `[` + strings.Repeat("{},", 490_000) + `{}]`
	for _, kind := range []struct {
		name, body, reply string
		atOnce            int
	}{
		{"many values", call(`"arguments":{"a":` + empties + `}`), "taken", 16},
		{"many values, denied", call(`"arguments":{"a":` + empties + `,"path":"x"}`), `under the rule \"x\"`, 1},
		{"many names", call(`"arguments":` + names(240_000)), "taken", 16},
		{"one string", call(`"arguments":{"a":"` + strings.Repeat("key=a ", 5_300_000) + `"}`), "taken", 8},
		{"one string that a rule reads", call(`"arguments":{"path":"` + strings.Repeat("key=a ", 5_300_000) + `"}`), "taken", 8},
		{"too many names", call(`"arguments":` + names(2_500_000)), "at most 250000 names", 8},
		{"too many entries", call(`"_meta":{"a":[` + strings.Repeat("0,", 15_000_000) + `0]}`), "at most 100000 entries", 8},
		{"too many params", instance.Request(1, "tools/call", names(90_000)), "at most 256 members", 8},
	} {
		var calling sync.WaitGroup
		for range kind.atOnce {
			calling.Go(func() { contains(t, c.ask(kind.body), kind.reply) })
		}
		calling.Wait()
		status := orPanic(os.ReadFile(fmt.Sprintf("/proc/%d/status", running.Role(instance.Front))))
		peakMB := orPanic(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))) >> 10
		if t.Logf("after %s, the peak is %d MB", kind.name, peakMB); peakMB > 900 {
			t.Fatal("that is too much")
		}
	}
}
