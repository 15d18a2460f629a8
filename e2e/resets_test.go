package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

const wasReset = "Bulkhead gave this call to a new sandbox"

// withoutReset is what the server itself said.
func withoutReset(text string) string {
	own, _, _ := strings.Cut(text, wasReset)
	return own
}

func TestACallerIsToldOnceThatItsStateIsGone(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "resets")
	harness.Add(t, tenant, plainProbe("shared", spec.IsolationTenant))
	harness.Add(t, tenant, plainProbe("own", spec.IsolationSession))
	other, _ := withKey(t, tenant, object{})
	newcomer, _ := withKey(t, tenant, object{})
	a, b := newCaller(t, tenant, "", tenant.Key), newCaller(t, tenant, "shared", other.Key)
	lacks(t, a.call("shared__remember", object{"text": "x"})+b.call("recall", object{})+a.call("own__remember", object{"text": "x"}), wasReset)

	t.Log("An edit says what it ends, and each caller hears of it, in an old session or a new one.")
	var reply struct {
		Ends int `json:"shared_sandboxes"`
	}
	harness.Do(t, tenant, http.MethodPatch, "/servers/shared", `{"env":{"A":"b"}}`, &reply)
	equal(t, "the sandboxes that it replaces", reply.Ends, 1)
	harness.Await(t, tenant, "shared", spec.Ready)
	contains(t, a.call("shared__recall", object{}), `[{"type":"text","text":""},`, wasReset, "A newer version", `"bulkhead/reset":{"server":"shared"`)
	later := newCaller(t, tenant, "shared", other.Key)
	contains(t, later.call("recall", object{}), wasReset)
	contains(t, b.call("recall", object{}), wasReset)
	lacks(t, a.call("shared__recall", object{})+later.call("recall", object{})+newCaller(t, tenant, "shared", newcomer.Key).call("recall", object{}), wasReset)

	t.Log("A conversation's own sandbox crashes, and then expires.")
	a.call("own__die", object{})
	contains(t, a.call("own__recall", object{}), wasReset, "exited with status 3")
	edit(t, tenant, "own", `{"timeouts":{"idle_seconds":1}}`)
	harness.Until(t, "it has expired", func() bool { return liveStates(t, tenant, "own") == "" })
	contains(t, a.call("own__recall", object{}), wasReset, "was idle")
}

func TestCountsAndMarksOutlastACrash(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "crash")
	private := plainProbe("private", spec.IsolationKey)
	private.Private = true
	harness.Add(t, tenant, private)
	harness.Do(t, tenant, http.MethodPut, "/policy", `{"rules":[{"name":"kept-in","when":"key_read_private && tool == 'echo'","effect":"deny"}],
		"rate_limits":[{"name":"daily","per":"key","calls":2,"seconds":86400,"tools":["private__held"]}]}`, nil)
	fresh, _ := withKey(t, tenant, object{})
	c := newCaller(t, tenant, "private", tenant.Key)
	contains(t, c.call("held", object{}), `"text":"0"`)
	bodyOf(t, send(t, http.MethodDelete, tenant.MCPURL("private"), c.key, c.id, "")) //nolint:bodyclose // bodyOf does.
	_ = running.Kill()                                                               // It can only have ended already.
	tenant.URL = harness.Restart(t, running.Options).URL

	c = newCaller(t, tenant, "private", tenant.Key)
	contains(t, c.call("echo", object{"text": "out"}), "kept-in")
	contains(t, c.call("held", object{}), `"text":"0"`, wasReset)
	contains(t, c.call("held", object{}), `rate limit \"daily\"`)
	contains(t, newCaller(t, tenant, "private", fresh.Key).call("echo", object{"text": "out"}), `"text":"out"`)
}

func TestAServerThatBlocksItsLoopIsReplaced(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "hangs")
	def := plainProbe("stuck", spec.IsolationTenant)
	def.Source.Files["server.js"] = strings.Replace(probe.Script, "const tools = {", "const tools = {\n  block: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0),", 1)
	harness.Add(t, tenant, def)
	c := newCaller(t, tenant, "stuck", tenant.Key)
	c.call("remember", object{"text": "kept"})

	t.Log("A reply that is cut off fails its own call, and no other.")
	held := c.post(`{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"hold","arguments":{"text":"whole"},"_meta":{"progressToken":1}}}`) //nolint:bodyclose // bodyOf does.
	contains(t, c.call("raw", object{"line": `{"jsonrpc":"2.0","id":$ID,"result":{"conte`}), "can't be relayed")
	nameless := make(chan string, 1)
	go func() { nameless <- c.call("raw", object{"line": `{"result":{"content":[{"text":"nameless`}) }()
	harness.Until(t, "the server has written it", func() bool { return strings.Contains(c.call("received", object{}), "nameless") })
	c.call("release", object{})
	contains(t, bodyOf(t, held), `"text":"whole"`)
	contains(t, <-nameless, "can't be relayed")

	t.Log("One call that never ends is no reason to replace it.")
	edit(t, tenant, "stuck", `{"timeouts":{"call_seconds":3}}`)
	for range 3 {
		contains(t, c.call("hold", object{}), "did not answer within")
	}
	contains(t, c.call("recall", object{}), `"text":"kept"`)

	contains(t, c.call("block", object{}), "did not answer within")
	edit(t, tenant, "stuck", `{"timeouts":{"call_seconds":300}}`)
	harness.Until(t, "it is ended", func() bool { return liveStates(t, tenant, "stuck") == "" })
	contains(t, c.call("echo", object{"text": "back"}), `"text":"back"`, wasReset, "stopped answering")
}

func TestASandboxIsRecordedAsTheVersionThatItRuns(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "labels")
	harness.Add(t, tenant, plainProbe("app", spec.IsolationKey))
	c := newCaller(t, tenant, "app", tenant.Key)
	// The request is routed when its head arrives, and starts a sandbox when its body has.
	body, rest := io.Pipe()
	request := orPanic(http.NewRequestWithContext(harness.Context(t), http.MethodPost, tenant.MCPURL("app"), body))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {c.id}}
	go func() {
		defer func() { _ = rest.Close() }()
		_, _ = io.WriteString(rest, strings.Repeat(" ", 16<<20)) // More than the sockets hold, so the head has been read.
		err := tenant.Do(t.Context(), http.MethodPatch, "/servers/app", `{"env":{"EDITION":"second"}}`, nil)
		for built := false; err == nil && !built; {
			var server instance.Server
			err = tenant.Do(t.Context(), http.MethodGet, "/servers/app", nil, &server)
			built = server.Status != spec.Building
			_, _ = io.WriteString(rest, " ")
		}
		_, _ = io.WriteString(rest, instance.Request(1, "tools/call", instance.ToolParams("env", `{"name":"EDITION"}`)))
	}()
	contains(t, bodyOf(t, orPanic(instance.HTTPClient(tenant.Key).Do(request))), `"text":"second"`) //nolint:bodyclose // bodyOf does.
	equal(t, "the version on record", fmt.Sprint(harness.Logs(t, tenant, "app").Sandboxes[0].Version), "2")
}
