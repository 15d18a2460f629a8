package e2e_test

import (
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

func TestBrowserDrainsAndGivesUpAWorker(t *testing.T) {
	c := harness.StartStores(t).StartCluster(t)
	tenant := harness.Tenant(t, c.Commands, "acme")
	def := probe.Definition("notes")
	def.Isolation, def.Data, def.Pool.Warm = spec.IsolationTenant, &spec.Data{SizeMB: 16}, 0
	harness.Add(t, tenant, def)
	session := harness.Connect(t, tenant.MCPURL("notes"), tenant.Key)
	note := object{"path": "/data/note"}
	write := func(text string) { harness.Call(t, session, "write", object{"path": note["path"], "text": text}) }
	// at returns the worker whose volume has the machine of the one sandbox that is awake.
	at := func() *instance.Instance {
		var live struct{ Items []struct{ ID string } }
		harness.Do(t, tenant, http.MethodGet, "/servers/notes/sandboxes", nil, &live)
		return c.Workers[slices.IndexFunc(c.Workers, func(w *instance.Instance) bool {
			return len(orPanic(filepath.Glob(w.DataDir+"/machines/"+live.Items[0].ID+"*"))) > 0
		})]
	}
	write("before the drain")
	harness.Call(t, session, "remember", object{"text": "in memory"})
	first := filepath.Base(at().DataDir)

	b := openTab(t)
	b.createFirstAccount(c.Fronts[0])
	b.see("main", "acme")
	b.visit(c.URL + "/operator")
	b.click("Nodes")
	b.see("#fronts", "4 of 8 shards")
	b.see("#workers", "512 MB of 4 GB")
	b.look("nodes")
	b.click("Drain " + first)
	b.look("nodes-drain")
	b.click("Drain")
	b.see("#workers", "Drained")
	equal(t, "the memory", harness.Call(t, session, "recall", nil), "in memory")
	equal(t, "the folder", harness.Call(t, session, "read", note), "before the drain")
	lost := at()
	second := filepath.Base(lost.DataDir)
	equal(t, "it woke on the drained worker", second == first, false)
	b.click("Resume " + first)
	b.see("main", "takes sandboxes again")

	t.Log("A folder waits for the worker that has its newest copy.")
	write("before the loss")
	_ = lost.Kill() // It reports the signal.
	b.see("#workers", "It has the newest copy of 1 data folder")
	contains(t, <-later(harness.Context(t), session, "read", note), "newest copy of the data folder is on the worker "+second)
	harness.Must(t, c.Start(harness.Context(t)))
	contains(t, harness.Call(t, session, "read", note), "before the loss", "worker that ran it was lost")

	t.Log("It goes back only when the operator gives that worker up, and for good.")
	write("given up")
	lost = at()
	_ = lost.Kill()
	b.see("#workers", "Away")
	b.look("nodes-away")
	b.click("Give up " + filepath.Base(lost.DataDir))
	b.look("nodes-give-up")
	b.click("Give up")
	b.see("main", "Worker given up")
	older := harness.Call(t, session, "read", note)
	contains(t, older, "before the ")
	write("afterwards")
	harness.Must(t, c.Start(harness.Context(t)))
	b.click("Drain " + filepath.Base(at().DataDir))
	b.click("Drain")
	b.see("#workers", "Drained")
	equal(t, "the folder on the worker that came back", harness.Call(t, session, "read", note), "afterwards")
	equal(t, "its worker", at().DataDir, lost.DataDir)
	contains(t, visit(t, 200, tenant.URL+"/api/v1/audit?q=went+back", tenant.Key), "went back to its copy")
}
