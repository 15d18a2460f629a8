package e2e_test

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

func TestIsolation(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t, "hostile"), newTenant(t, "quiet")
	def := probe.Definition("probe")
	def.Limits = sandbox.Limits{MemoryMB: 256, CPUs: 1, Processes: 48, DiskMB: 32}
	harness.Add(t, tenant, def)
	harness.Add(t, other, probe.Definition("theirs"))
	open := func(t *testing.T) *mcp.ClientSession { return harness.Connect(t, tenant.MCPURL("probe"), tenant.Key) }
	neighbours := []*mcp.ClientSession{open(t), harness.Connect(t, other.MCPURL("theirs"), other.Key)}
	for _, neighbour := range neighbours {
		harness.Call(t, neighbour, "remember", object{"text": "intact"})
	}
	unharmed := func(t *testing.T) {
		for _, neighbour := range neighbours {
			equal(t, "a neighbour's state", harness.Call(t, neighbour, "recall", nil), "intact")
			equal(t, "a neighbour's write", harness.Call(t, neighbour, "fill", object{"megabytes": 1}), "ok")
			equal(t, "a neighbour's fork", harness.Call(t, neighbour, "fork", object{"upTo": 1}), "1")
		}
	}

	t.Run("files", func(t *testing.T) {
		session, secret := open(t), filepath.Join(t.TempDir(), "secret")
		if err := os.WriteFile(secret, []byte("the host's"), 0o644); err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{secret, "/.." + secret, "/proc/self/root" + secret, common.DataDir} {
			equal(t, "reading "+path, harness.Call(t, session, "read", object{"path": path}), "ENOENT")
		}
		equal(t, "its own file", harness.Call(t, session, "read", object{"path": "server.js"}), probe.Script)
		equal(t, "writing the image", harness.Call(t, session, "write", object{"path": "/usr/bin/x", "text": "x"}), "EACCES")
		equal(t, "writing its folder", harness.Call(t, session, "write", object{"path": "mine", "text": "x"}), "ok")
		equal(t, "a neighbour's view", harness.Call(t, neighbours[0], "read", object{"path": "mine"}), "ENOENT")
		contains(t, harness.Call(t, session, "about", nil), `"uid":1000`)
	})

	t.Run("network", func(t *testing.T) {
		session := open(t)
		listen := func(in *mcp.ClientSession) netip.AddrPort {
			address, err := netip.ParseAddrPort(harness.Call(t, in, "listen", nil))
			if err != nil || !network.Range.Contains(address.Addr()) {
				t.Fatalf("the sandbox listens on %v, %v", address, err)
			}
			return address
		}
		reaches := func(from *mcp.ClientSession, address netip.AddrPort) bool {
			return harness.Call(t, from, "connect", object{"host": address.Addr().String(), "port": address.Port()}) == "hello"
		}
		own, onHost := listen(session), greeter(t)
		equal(t, "reaching itself", reaches(session, own), true)
		equal(t, "reaching the host's loopback", reaches(session, onHost), false)
		equal(t, "reaching the host through the gateway", reaches(session, netip.AddrPortFrom(own.Addr().Prev(), onHost.Port())), false)
		for _, neighbour := range neighbours {
			theirs := listen(neighbour)
			equal(t, "a neighbour reaching itself", reaches(neighbour, theirs), true)
			equal(t, "reaching a neighbour", reaches(session, theirs), false)
		}
	})

	t.Run("fork loop", func(t *testing.T) {
		started, err := strconv.Atoi(harness.Call(t, open(t), "fork", object{"upTo": 200}))
		if err != nil || started < 10 || started >= def.Limits.Processes {
			t.Errorf("%d processes started under a limit of %d: %v", started, def.Limits.Processes, err)
		}
		unharmed(t)
	})
	t.Run("full disk", func(t *testing.T) {
		session := open(t)
		equal(t, "within the limit", harness.Call(t, session, "fill", object{"megabytes": 8}), "ok")
		equal(t, "past it", harness.Call(t, session, "fill", object{"megabytes": 64}), "ENOSPC")
		unharmed(t)
	})
	t.Run("memory hog", func(t *testing.T) {
		session := open(t)
		equal(t, "within the limit", harness.Call(t, session, "hog", object{"megabytes": 32}), "32")
		if _, err := instance.Call(harness.Context(t), session, "hog", object{"megabytes": 1024}); err == nil {
			t.Error("the server got four times its memory")
		} else {
			contains(t, err.Error(), "memory")
		}
		unharmed(t)
	})

	t.Run("another tenant's key", func(t *testing.T) {
		session := neighbours[0].ID()
		equal(t, "the owner", ping(t, tenant.MCPURL("probe"), tenant.Key, session), http.StatusOK)
		for _, url := range []string{tenant.MCPURL("probe"), other.MCPURL("probe")} {
			equal(t, "a new session at "+url, ping(t, url, other.Key, ""), http.StatusNotFound)
		}
		for _, url := range []string{tenant.MCPURL("probe"), other.MCPURL("theirs")} {
			equal(t, "the owner's session at "+url, ping(t, url, other.Key, session), http.StatusNotFound)
		}
		for _, path := range []string{"", "/logs", "/dependencies", "/sandboxes"} {
			harness.Do(t, tenant, http.MethodGet, "/servers/probe"+path, nil, nil)
			refused(t, other, http.StatusNotFound, http.MethodGet, "/servers/probe"+path, nil)
		}
		refused(t, other, http.StatusNotFound, http.MethodPatch, "/servers/probe", "{}")
		refused(t, other, http.StatusNotFound, http.MethodPost, "/servers/probe/rebuild", nil)
		refused(t, other, http.StatusNotFound, http.MethodDelete, "/servers/probe", nil)
		refused(t, other, http.StatusNotFound, http.MethodDelete, "/servers/theirs/sandboxes/"+harness.Logs(t, tenant, "probe").Sandboxes[0].ID, nil)
		for _, path := range []string{"/servers", "/pools"} {
			var list struct {
				Items []struct{ Name, Server string }
			}
			if harness.Do(t, other, http.MethodGet, path, nil, &list); len(list.Items) != 1 || list.Items[0].Name+list.Items[0].Server != "theirs" {
				t.Errorf("%s lists %v", path, list.Items)
			}
		}
		unharmed(t)
	})
}

// greeter listens on the host's loopback and says hello, as the probe's listener does.
func greeter(t *testing.T) netip.AddrPort {
	address := serveLoopback(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "hello") })
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	greeting, _ := io.ReadAll(conn)
	equal(t, "the host reaching its own listener", string(greeting), "hello")
	return address
}
