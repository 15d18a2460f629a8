package e2e_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/internal/inorder"
	"bulkhead/policy"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/spec"
)

func TestPublishedServers(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "published")
	ready := func(t *testing.T, def object, tool string) string {
		def["isolation"] = "session" // Without it, a package gets its catalog entry's.
		server := harness.Add(t, tenant, def)
		equal(t, "the snapshot ("+server.SnapshotReason+")", server.SnapshotTaken, spec.SnapshotAfterStart)
		if !slices.ContainsFunc(server.Tools, func(listed build.Tool) bool { return listed.Name == tool }) {
			t.Errorf("%s is not among %v", tool, server.Tools)
		}
		var locked struct{ Items []servers.Package }
		harness.Do(t, tenant, http.MethodGet, "/servers/"+server.Name+"/dependencies", nil, &locked)
		if len(locked.Items) < 10 || slices.ContainsFunc(locked.Items, func(p servers.Package) bool { return !strings.HasPrefix(p.Hash, "sha") }) {
			t.Errorf("the tree is not locked by hash: %v", locked.Items)
		}
		return tenant.MCPURL(server.Name)
	}

	t.Run("memory sessions are apart", func(t *testing.T) {
		url := ready(t, fromPackage("memory", "npm", "@modelcontextprotocol/server-memory", "2026.8.31"), "read_graph")
		first, second := harness.Connect(t, url, tenant.Key), harness.Connect(t, url, tenant.Key)
		harness.Call(t, first, "create_entities", object{"entities": []object{{"name": "albatross", "entityType": "bird", "observations": []string{}}}})
		contains(t, harness.Call(t, first, "read_graph", nil), "albatross")
		for _, graph := range []string{harness.Call(t, second, "read_graph", nil), harness.CallGo(t, url, tenant.Key, "read_graph", nil)} {
			if contains(t, graph, "entities"); strings.Contains(graph, "albatross") {
				t.Errorf("another session sees the first one's data: %s", graph)
			}
		}
	})
	t.Run("filesystem", func(t *testing.T) {
		def := fromPackage("filesystem", "npm", "@modelcontextprotocol/server-filesystem", "2026.8.31")
		def["args"] = []string{sandbox.ServerHome}
		session, path := harness.Connect(t, ready(t, def, "write_file"), tenant.Key), sandbox.ServerHome+"/note.txt"
		harness.Call(t, session, "write_file", object{"path": path, "content": "written 🙂"})
		equal(t, "the file", harness.Call(t, session, "read_text_file", object{"path": path}), "written 🙂")

		t.Log("The ready-made rule keeps each way of reaching that file inside another folder.")
		inside := sandbox.ServerHome + "/inside"
		i := slices.IndexFunc(policy.Templates, func(template policy.Template) bool { return template.Rule.Name == "outside-folder" })
		rule := policy.Templates[i].Rule
		rule.When = strings.Replace(rule.When, "/data", inside, 1)
		var saved struct{ Warnings []string }
		harness.Do(t, tenant, http.MethodPut, "/policy", object{"rules": []policy.Rule{rule}}, &saved)
		equal(t, "its warnings", strings.Join(saved.Warnings, " "), "")
		harness.Call(t, session, "create_directory", object{"path": inside})
		harness.Call(t, session, "write_file", object{"path": inside + "/a", "content": "allowed"})
		harness.Call(t, session, "move_file", object{"source": inside + "/a", "destination": inside + "/b"})
		contains(t, harness.Call(t, session, "read_multiple_files", object{"paths": []string{inside + "/b"}}), "allowed")
		for _, call := range []struct {
			tool string
			args object
		}{
			{"read_text_file", object{"path": path}}, {"read_multiple_files", object{"paths": []string{inside + "/b", path}}},
			{"move_file", object{"source": path, "destination": inside + "/c"}}, {"move_file", object{"source": inside + "/b", "destination": path + "2"}},
		} {
			contains(t, <-later(harness.Context(t), session, call.tool, call.args), `under the rule "outside-folder"`)
		}
	})
	t.Run("time, from each official client at both addresses", func(t *testing.T) {
		byPath := ready(t, fromPackage("time", "pypi", "mcp-server-time", "2026.10.19"), "convert_time")
		byHost := strings.Replace(tenant.URL, "127.0.0.1", "time--published.bulkhead.localhost", 1) + "/mcp"
		args := object{"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
		for _, call := range inorder.Map(harness.Clients) {
			for _, url := range []string{byPath, byHost} {
				contains(t, call(t, url, tenant.Key, "convert_time", args), "T21:00:00+09:00")
			}
		}
	})
}
