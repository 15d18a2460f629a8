package e2e_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
)

func TestSessions(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "sessions")
	def := probe.Definition("probe")
	def.Env["COLOUR"], def.Args = "red", []string{"two words", "$HOME"}
	server, url := harness.Add(t, tenant, def), tenant.MCPURL("probe")
	if last := server.Tools[len(server.Tools)-1].Name; last != "fill" {
		t.Errorf("inspection stopped at %s, before the last page's end", last)
	}
	colour := object{"name": "COLOUR"}
	endedWith := func(t *testing.T, reason, stderr string) {
		harness.Until(t, "a sandbox has ended with "+reason, func() bool {
			return slices.ContainsFunc(harness.Logs(t, tenant, "probe").Sandboxes, func(r sandboxes.Record) bool {
				return strings.Contains(r.EndReason, reason) && strings.Contains(r.Stderr, stderr)
			})
		})
	}

	t.Run("a server dies mid-call", func(t *testing.T) {
		dying, bystander := harness.Connect(t, url, tenant.Key), harness.Connect(t, url, tenant.Key)
		contains(t, harness.Call(t, bystander, "about", nil), `"args":["two words","$HOME"]`)
		_, err := instance.Call(harness.Context(t), dying, "die", nil)
		if failure, ok := errors.AsType[*jsonrpc.Error](err); !ok || !strings.Contains(failure.Message, "status 3") {
			t.Errorf("got %v, want a JSON-RPC error with the exit status", err)
		}
		equal(t, "the dead session", ping(t, url, tenant.Key, dying.ID()), http.StatusNotFound)
		equal(t, "a bystander", harness.Call(t, bystander, "env", colour), "red")
		equal(t, "a new session", harness.CallGo(t, url, tenant.Key, "env", colour), "red")
		endedWith(t, "status 3", "dying on purpose")
	})

	t.Run("revoking a key ends its streams", func(t *testing.T) {
		var key struct{ ID, Key string }
		harness.Do(t, tenant, http.MethodPost, "/keys", object{"name": "doomed", "role": "agent"}, &key)
		doomed, bystander := harness.Connect(t, url, key.Key), harness.Connect(t, url, tenant.Key)
		// Its progress notification sends the headers, so the call has begun when send returns.
		call := send(t, http.MethodPost, url, key.Key, doomed.ID(), `{"jsonrpc":"2.0","id":"h","method":"tools/call","params":{"name":"hold","_meta":{"progressToken":1}}}`)
		defer func() { _ = call.Body.Close() }()
		opened := send(t, http.MethodPost, url, key.Key, "", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}`)
		defer func() { _ = opened.Body.Close() }()
		stream := send(t, http.MethodGet, url, key.Key, opened.Header.Get("Mcp-Session-Id"), "")
		defer func() { _ = stream.Body.Close() }()
		equal(t, "the stream", stream.StatusCode, http.StatusOK)

		harness.Do(t, tenant, http.MethodDelete, "/keys/"+key.ID, nil, nil)
		_, streamErr := io.ReadAll(stream.Body)
		answer, callErr := io.ReadAll(call.Body)
		if err := errors.Join(streamErr, callErr); err != nil {
			t.Errorf("a stream did not end: %v", err)
		}
		contains(t, string(answer), `"id":"h","error"`, "revoked")
		equal(t, "the revoked key", ping(t, url, key.Key, doomed.ID()), http.StatusUnauthorized)
		equal(t, "another key", harness.Call(t, bystander, "env", colour), "red")
		endedWith(t, "revoked", "")
	})

	t.Run("a resize builds nothing", func(t *testing.T) {
		build := harness.Logs(t, tenant, "probe").Build.Build
		harness.Do(t, tenant, http.MethodPatch, "/servers/probe", `{"pool":{"warm":2},"timeouts":{"call_seconds":100}}`, &server)
		equal(t, "the status", server.Status, spec.Ready)
		equal(t, "the build", harness.Logs(t, tenant, "probe").Build.Build, build)
		before := harness.Spares(t, tenant, "probe", 2)
		harness.CallGo(t, url, tenant.Key, "env", colour)
		equal(t, "the hits", harness.Spares(t, tenant, "probe", 2).Hits, before.Hits+1)
	})

	t.Run("an edit replaces spares and lets sessions finish", func(t *testing.T) {
		old, unstarted := harness.ConnectAwake(t, url, tenant.Key), harness.Connect(t, url, tenant.Key)
		harness.Spares(t, tenant, "probe", 2)
		harness.Do(t, tenant, http.MethodPatch, "/servers/probe", `{"env":{"COLOUR":"green"}}`, nil)
		equal(t, "the serving version", harness.Await(t, tenant, "probe", spec.Ready).ServingVersion, 2)
		contains(t, harness.Logs(t, tenant, "probe").Build.Text, "install is reused")
		for range 2 {
			equal(t, "a new session", harness.CallGo(t, url, tenant.Key, "env", colour), "green")
		}
		equal(t, "the open session", harness.Call(t, old, "env", colour), "red")
		equal(t, "one that had no sandbox yet", harness.Call(t, unstarted, "env", colour), "green")
	})

	t.Run("a failed edit leaves the last version serving", func(t *testing.T) {
		harness.Do(t, tenant, http.MethodPatch, "/servers/probe", `{"source":{"files":{"server.js":"this is not JavaScript"}}}`, nil)
		failed := harness.Await(t, tenant, "probe", spec.Failed)
		contains(t, failed.Error, "status 1", "Version 2 is still serving")
		contains(t, failed.Stderr, "SyntaxError")
		equal(t, "the tools", len(failed.Tools), len(server.Tools))
		equal(t, "a new session", harness.CallGo(t, url, tenant.Key, "env", colour), "green")
	})

	t.Run("a delete ends sessions", func(t *testing.T) {
		session := harness.Connect(t, url, tenant.Key)
		harness.Do(t, tenant, http.MethodDelete, "/servers/probe", nil, nil)
		def.Snapshot = spec.SnapshotBeforeStart
		again := harness.Add(t, tenant, def)
		equal(t, "the snapshot", again.SnapshotTaken, spec.SnapshotBeforeStart)
		equal(t, "the old session on a new server of that name", ping(t, url, tenant.Key, session.ID()), http.StatusNotFound)
		equal(t, "a new session", harness.CallGo(t, url, tenant.Key, "env", colour), "red")
	})
}
