package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
)

// The server counts what reaches it, and the bill and the trail must agree with that count.
func TestCallsAreCountedAsTheirServerCountsThem(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")

	var reached atomic.Int64
	stuck := make(chan struct{})
	server := mcp.NewServer(&mcp.Implementation{Name: "bank", Version: "1"}, nil)
	server.AddTool(&mcp.Tool{Name: "pay", InputSchema: object{"type": "object"}}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if reached.Add(1); strings.Contains(string(r.Params.Arguments), "stuck") {
			<-stuck
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "paid"}}}, nil
	})
	remote := world.ca.Serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true}), "api.test")
	t.Cleanup(func() { close(stuck) })
	host := fmt.Sprint("api.test:", netip.MustParseAddrPort(remote.Listener.Addr().String()).Port())
	harness.Add(t, tenant, object{"name": "bank", "isolation": "key", "source": object{"type": "remote", "url": "https://" + host + "/mcp"}})
	harness.Do(t, tenant, http.MethodPut, "/secrets/token", object{"value": "bank-token-5d1c77", "hosts": []string{host}}, nil)
	local := plainProbe("local", spec.IsolationCall)
	local.Secrets = []spec.Binding{{Secret: "token", Env: "TOKEN"}}
	harness.Add(t, tenant, local)

	billed := func() int64 {
		var usage struct {
			ToolCalls int64 `json:"tool_calls"`
		}
		harness.Do(t, tenant, http.MethodGet, "/usage", nil, &usage)
		return usage.ToolCalls
	}
	outcomes := func(text string) string {
		var page struct {
			Items []struct{ Outcome, Sandbox string }
		}
		harness.Do(t, tenant, http.MethodGet, "/audit?kind=call&q="+text, nil, &page)
		var all []string
		for _, r := range page.Items {
			all = append(all, fmt.Sprint(r.Outcome, " sent:", r.Sandbox != ""))
		}
		return strings.Join(all, ", ")
	}
	bank, sandboxed := newCaller(t, tenant, "bank", tenant.Key), newCaller(t, tenant, "local", tenant.Key)
	contains(t, bank.call("pay", object{"ref": "first"}), "paid")
	equal(t, "calls billed", billed(), 1)

	t.Log("A call that can't be sent is on record, and is free.")
	harness.Do(t, tenant, http.MethodDelete, "/secrets/token", nil, nil)
	contains(t, sandboxed.call("echo", object{"text": "tokenless"}), `"error"`)
	equal(t, "its records", outcomes("tokenless"), "failed sent:false")
	equal(t, "calls billed, against those that arrived", billed(), reached.Load())

	t.Log("While the journal can't be written, nothing runs.")
	var box struct{ ID string }
	harness.Do(t, tenant, http.MethodPost, "/sandboxes", object{}, &box)
	limitFiles := func(bytes uint64) {
		// As the front's own user, for which root needs no further capability.
		front := running.Role(instance.Front)
		limit := exec.CommandContext(t.Context(), "prlimit", fmt.Sprint("--pid=", front), fmt.Sprint("--fsize=", bytes, ":"))
		limit.Dir, limit.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: idOf(front, "Uid"), Gid: idOf(front, "Gid")}}
		if printed, err := limit.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, printed)
		}
	}
	before := reached.Load()
	limitFiles(0)
	contains(t, bank.call("pay", object{"ref": "unrecorded"}), "audit record")
	execErr := tenant.Do(harness.Context(t), http.MethodPost, "/sandboxes/"+box.ID+"/exec", object{"command": "touch /tmp/ran"}, nil)
	limitFiles(unix.RLIM_INFINITY)
	equal(t, "calls that arrived", reached.Load(), before)
	var listed struct{ Stdout string }
	harness.Do(t, tenant, http.MethodPost, "/sandboxes/"+box.ID+"/exec", object{"command": "ls /tmp/ran || echo absent"}, &listed)
	contains(t, fmt.Sprint(execErr, listed), "audit record", "absent")
	harness.Do(t, tenant, http.MethodDelete, "/sandboxes/"+box.ID, nil, nil)

	t.Log("The terminal shows whatever the gateway accepts.")
	const depth = 9997
	bank.ask(instance.Request(2, "tools/call", instance.ToolParams("pay", `{"deep":`+strings.Repeat("[", depth)+strings.Repeat("]", depth)+"}")))
	printed, err := exec.CommandContext(harness.Context(t), running.Binary, "audit", "tail", "deep", "--url", tenant.URL, "--api-key", tenant.Key).CombinedOutput()
	contains(t, fmt.Sprint(string(printed), err), "bank tools/call pay allow")

	t.Log("A call that a crash cuts short has one record, and is free.")
	before, paid := reached.Load(), billed()
	session := orPanic(instance.Open(harness.Context(t), tenant.MCPURL("bank"), tenant.Key))
	go func() { _, _ = session.Call(t.Context(), "pay", `{"ref":"stuck"}`) }()
	harness.Until(t, "the server has the call", func() bool { return reached.Load() > before })
	for range 2 {
		if err := running.Kill(); err != nil {
			t.Fatal(err)
		}
		running = harness.Restart(t, running.Options)
		tenant.URL = running.URL
		equal(t, "its records", outcomes("stuck"), "unknown sent:true")
	}
	equal(t, "calls billed", billed(), paid)

	t.Log("A server that is down is sent nothing.")
	bank = newCaller(t, tenant, "bank", tenant.Key)
	contains(t, bank.call("pay", object{"ref": "last"}), "paid")
	_ = remote.Config.Close()
	bank.call("pay", object{"ref": "cut"}) // It may be written to a connection that is not known to be closed yet.
	paid = billed()
	contains(t, bank.call("pay", object{"ref": "offline"}), `"error"`)
	equal(t, "its records", outcomes("offline"), "failed sent:false")
	equal(t, "calls billed", billed(), paid)
	contains(t, orPanic(running.Run(harness.Context(t), "audit", "verify")), "acme: ok")
}
