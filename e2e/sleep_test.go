package e2e_test

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/sandboxes"
)

func TestMemoryOutlastsSleepAndRestarts(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "sleep")
	harness.Add(t, tenant, fromPackage("memory", "npm", "@modelcontextprotocol/server-memory", "2026.8.31"))
	restart := func(stop func() error) {
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		running = harness.Restart(t, running.Options)
		tenant.URL = running.URL
	}
	until := func(want string) {
		t.Helper()
		harness.Until(t, "the sandboxes are "+want, func() bool {
			var live struct{ Items []sandboxes.Record }
			harness.Do(t, tenant, http.MethodGet, "/servers/memory/sandboxes", nil, &live)
			var states []sandboxes.State
			for _, record := range live.Items {
				states = append(states, record.State)
			}
			onDisk, _ := filepath.Glob(filepath.Join(running.DataDir, "sleeping/*/*/state"))
			return fmt.Sprint(states, len(onDisk)) == want
		})
	}
	remember := func(name string) object {
		return object{"entities": []object{{"name": name, "entityType": "bird", "observations": []string{}}}}
	}
	var doomed struct{ ID, Key string }
	harness.Do(t, tenant, http.MethodPost, "/keys", object{"name": "doomed", "role": "agent"}, &doomed)
	harness.Call(t, connectStateless(t, tenant.MCPURL("memory"), doomed.Key), "create_entities", remember("petrel"))
	session := harness.Connect(t, tenant.MCPURL("memory"), tenant.Key)
	harness.Call(t, session, "create_entities", remember("albatross"))
	// The official client can't be pointed at the next run's port.
	recalls := func() {
		t.Helper()
		response := send(t, http.MethodPost, tenant.MCPURL("memory"), tenant.Key, session.ID(), `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"read_graph","arguments":{}}}`)
		defer func() { _ = response.Body.Close() }()
		if graph, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(graph), "albatross") || strings.Contains(string(graph), "petrel") {
			t.Fatalf("the graph is %s: %v", graph, err)
		}
	}

	t.Log("A clean stop puts what is awake to sleep.")
	until("[running running] 0")
	restart(running.Stop)
	until("[asleep asleep] 2")
	recalls()
	contains(t, harness.Call(t, connectStateless(t, tenant.MCPURL("memory"), doomed.Key), "read_graph", nil), "petrel")

	t.Log("An idle sandbox sleeps under a silent stream, and what sleeps survives kill -9.")
	silent := send(t, http.MethodGet, tenant.MCPURL("memory"), tenant.Key, session.ID(), "")
	defer func() { _ = silent.Body.Close() }()
	equal(t, "the stream", silent.StatusCode, http.StatusOK)
	harness.Do(t, tenant, http.MethodPatch, "/servers/memory", `{"timeouts":{"sleep_seconds":1}}`, nil)
	until("[asleep asleep] 2")
	restart(running.Kill)
	recalls()
	until("[asleep asleep] 2")

	t.Log("The state of a key that was revoked before its next use goes too.")
	harness.Do(t, tenant, http.MethodDelete, "/keys/"+doomed.ID, nil, nil)
	restart(running.Stop)
	until("[asleep] 1")
	recalls()
}
