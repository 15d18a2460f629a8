//go:build catalog

package builtin

import (
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/catalog"
	"bulkhead/catalog/draft"
	"bulkhead/e2e/harness"
	"bulkhead/servers"
	"bulkhead/servers/spec"
	"bulkhead/servers/traffic"
)

// All go into one tenant, so that each is scanned for the tools of those before it.
func TestEveryEntryBuildsAndPassesTheScanner(t *testing.T) {
	tenant := harness.Tenant(t, harness.Start(t), "catalog")
	ready, tools := 0, 0
	for _, entry := range catalog.Builtin() {
		t.Run(entry.ID, func(t *testing.T) {
			answers := draft.Answers{Values: map[string]string{}}
			for _, field := range entry.Fields {
				answers.Values[field.Name] = "made-up-value"
				if field.Reach {
					answers.Values[field.Name] = cmp.Or(map[string]string{"REDIS_URL": "redis"}[field.Name], "https") + "://nowhere.test"
				}
			}
			plan, err := entry.Fill(answers)
			if err != nil {
				t.Fatal(err)
			}
			// The values are made up, so nothing is let out.
			plan.Definition.Egress.Allow, plan.Definition.Pool.Warm = nil, 0
			for _, secret := range plan.Secrets {
				harness.Do(t, tenant, http.MethodPut, "/secrets/"+secret.Name, secret.Spec, nil)
			}
			harness.Do(t, tenant, http.MethodPost, "/servers", plan.Definition, nil)
			server, err := tenant.Built(t.Context(), entry.ID)
			if err != nil {
				t.Fatal(err)
			}
			var changes struct{ Items []servers.Change }
			var traffic struct{ Items []traffic.Total }
			harness.Do(t, tenant, http.MethodGet, "/servers/"+entry.ID+"/changes", nil, &changes)
			harness.Do(t, tenant, http.MethodGet, "/servers/"+entry.ID+"/egress-events", nil, &traffic)
			keep(t, entry.ID, server, changes)
			for _, change := range changes.Items {
				for _, finding := range change.Findings {
					t.Errorf("%s %s: it %s: %s", change.Kind, change.Name, finding.Reason, finding.Excerpt)
				}
			}
			if server.Status != spec.Ready || len(server.Tools) == 0 {
				t.Fatalf("%s with %d tools: %s\n%s", server.Status, len(server.Tools), server.Error, server.Stderr)
			}

			// A real client is shown what was pinned, from a live copy.
			session, listed := harness.ConnectAwake(t, tenant.MCPURL(entry.ID), tenant.Key), 0
			for _, err := range session.Tools(t.Context(), nil) {
				if listed++; err != nil {
					t.Fatal(err)
				}
			}
			if harness.Do(t, tenant, http.MethodGet, "/servers/"+entry.ID+"/changes", nil, &changes); listed < len(server.Tools) || len(changes.Items) > 0 {
				t.Errorf("a client is shown %d of %d tools, and %d changes wait", listed, len(server.Tools), len(changes.Items))
			}
			var flagged, refused []string
			for _, tool := range server.Tools {
				if tool.RunsCode {
					flagged = append(flagged, tool.Name)
				}
			}
			for _, total := range traffic.Items {
				if !total.Allowed {
					refused = append(refused, total.Target)
				}
			}
			t.Logf("%d tools, snapshot %s; runs code: [%s]; tried at its start: [%s]", len(server.Tools), server.SnapshotTaken, strings.Join(flagged, " "), strings.Join(refused, " "))
			ready, tools = ready+1, tools+len(server.Tools)
		})
	}
	t.Logf("%d of %d servers are ready, with %d tools", ready, len(catalog.Builtin()), tools)
}

// keep saves what a server presented if BULKHEAD_KEEP_TOOLS names a folder, for work on the scanner.
func keep(t *testing.T, name string, documents ...any) {
	dir := os.Getenv("BULKHEAD_KEEP_TOOLS")
	if dir == "" {
		return
	}
	encoded, err := json.Marshal(documents)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name+".json"), encoded, 0o644)
	}
	if err != nil {
		t.Error(err)
	}
}
