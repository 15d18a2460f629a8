//go:build firecracker

package microvm

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers/spec"
)

type object = map[string]any

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start is harness.Start with the time limits that an emulated host needs.
func start(t *testing.T, args ...string) *instance.Instance {
	t.Helper()
	limit := runtimetest.StartTimeout()
	args = append(args, "--start-timeout", limit.String(), "--answer-timeout", limit.String(), "--build-timeout", (10 * limit).String())
	return harness.Start(t, func(o *instance.Options) { o.ServeArgs = args })
}

func built(t *testing.T, tenant *instance.Tenant, name, snapshot string) {
	t.Helper()
	// An emulated build takes many minutes, so its log is shown as it comes.
	var server instance.Server
	for shown := 0; server.Status == "" || server.Status == spec.Building; time.Sleep(runtimetest.StartTimeout() / 100) {
		check(t, tenant.Do(t.Context(), http.MethodGet, "/servers/"+name, nil, &server))
		logs, err := tenant.Logs(t.Context(), name)
		if check(t, err); len(logs.Build.Text) > shown {
			t.Logf("%s %s", time.Now().Format(time.TimeOnly), logs.Build.Text[shown:])
			shown = len(logs.Build.Text)
		}
	}
	if server.Status != spec.Ready || server.Driver != "firecracker" || server.SnapshotTaken != snapshot {
		t.Fatalf("%s is %s on %s, snapshotted %s: %s %s\n%s", name, server.Status, server.Driver, server.SnapshotTaken, server.SnapshotReason, server.Error, server.Stderr)
	}
}

func connect(t *testing.T, tenant *instance.Tenant, name string) *mcp.ClientSession {
	t.Helper()
	session, err := instance.Connect(context.WithoutCancel(t.Context()), tenant.MCPURL(name), tenant.Key, "2025-11-25", nil)
	check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func call(t *testing.T, session *mcp.ClientSession, tool string, args object, want string) {
	t.Helper()
	if got, err := instance.Call(t.Context(), session, tool, args); err != nil || !strings.Contains(got, want) {
		t.Errorf("%s answered %q, %v; want %q", tool, got, err, want)
	}
}

func TestPublishedServers(t *testing.T) {
	tenant := harness.Tenant(t, start(t, "--driver", "firecracker"), "acme")
	add := func(t *testing.T, name, kind, pkg, version string) *mcp.ClientSession {
		source := object{"type": kind, "package": pkg, "version": version}
		harness.Do(t, tenant, http.MethodPost, "/servers", object{"name": name, "source": source, "isolation": "session", "pool": object{"warm": 0}}, nil)
		built(t, tenant, name, spec.SnapshotAfterStart)
		return connect(t, tenant, name)
	}
	t.Run("npm", func(t *testing.T) {
		// This release has a dozen dependencies, where later ones have a hundred.
		session := add(t, "memory", "npm", "@modelcontextprotocol/server-memory", "0.6.2")
		call(t, session, "create_entities", object{"entities": []object{{"name": "albatross", "entityType": "bird", "observations": []string{}}}}, "albatross")
		call(t, session, "read_graph", object{}, "albatross")
	})
	t.Run("PyPI", func(t *testing.T) {
		session := add(t, "time", "pypi", "mcp-server-time", "2026.10.19")
		call(t, session, "convert_time", object{"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}, "T21:00:00+09:00")
	})
}

// kernelServer answers any tool call with the release of the kernel that it runs on.
const kernelServer = `
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "kernel", "version": "1"}},
        "tools/list": {"tools": [{"name": "release", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.uname().release}]},
    }.get(request["method"])
    if "id" in request:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
`

func TestJailAndCrash(t *testing.T) {
	running := start(t, "--driver", "auto", "--probe-timeout", runtimetest.StartTimeout().String())
	if said := running.Output(); !strings.Contains(said, "Sandboxes run on firecracker. A probe guest booted") {
		t.Fatalf("auto didn't take Firecracker: %s", said)
	}
	self, err := host.NewInstance(running.DataDir)
	check(t, err)
	tenant := harness.Tenant(t, running, "acme")
	source := object{"type": "files", "runtime": "python", "files": object{"server.py": kernelServer}, "command": []string{"python3", "server.py"}}
	harness.Do(t, tenant, http.MethodPost, "/servers", object{"name": "kernel", "source": source, "pool": object{"warm": 0}}, nil)
	built(t, tenant, "kernel", spec.SnapshotAfterStart)
	for range 2 {
		call(t, connect(t, tenant, "kernel"), "release", nil, "-cloud-amd64")
	}

	vms := restored(t, self)
	if len(vms) != 2 {
		t.Fatalf("%d VMs have a snapshot's memory mapped, want 2", len(vms))
	}
	for _, vm := range vms {
		vm.checkJailed(t, self)
	}
	if a, b := vms[0].status(t, "Uid"), vms[1].status(t, "Uid"); a == b {
		t.Errorf("both VMs run as %s", a)
	}
	for name, shared := range inorder.Map(map[string]bool{"memory": true, "layer0": true, "layer1": true, "disk": false}) {
		a, errA := os.Stat(vms[0].path("root", name))
		b, errB := os.Stat(vms[1].path("root", name))
		if errA != nil || errB != nil || os.SameFile(a, b) != shared {
			t.Fatalf("the VMs' %s should be shared: %v; %v %v", name, shared, errA, errB)
		}
		if shared && (a.Mode().Perm()&0o222 != 0 || a.Sys().(*syscall.Stat_t).Uid != 0) {
			t.Errorf("a VM could change the shared %s: %v", name, a.Mode())
		}
	}

	orphans := runtimetest.Processes(self)
	jails, _ := filepath.Glob(filepath.Join(self.DataDir, "machines/jails/*/*"))
	check(t, running.Kill())
	if len(restored(t, self)) != 2 || len(jails) < 2 {
		t.Fatal("the crash left nothing, so this proves nothing")
	}
	running = harness.Restart(t, running.Options)
	for _, pid := range runtimetest.Processes(self) {
		if slices.Contains(orphans, pid) {
			t.Errorf("the process %s outlived the restart", pid)
		}
	}
	for _, jail := range jails {
		groups, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", self.Name, filepath.Base(jail)))
		if _, err := os.Stat(jail); err == nil || len(groups) > 0 {
			t.Errorf("%s outlived the restart", jail)
		}
	}
	tenant.URL = running.URL
	session := connect(t, tenant, "kernel")
	call(t, session, "release", nil, "-cloud-amd64")
	check(t, session.Close())
	check(t, running.Stop())
	if left := runtimetest.Leftovers(self); len(left) > 0 {
		t.Errorf("left on the host: %v", left)
	}
}

func TestAutoGivesUpOnASlowProbe(t *testing.T) {
	said := start(t, "--driver", "auto", "--probe-timeout", "1ms").Output()
	if !strings.Contains(said, "no answer within 1ms") || !strings.Contains(said, "Sandboxes run on gvisor. Firecracker's probe guest did not boot") {
		t.Errorf("got %s", said)
	}
}
