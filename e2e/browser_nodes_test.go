package e2e_test

import (
	"path/filepath"
	"slices"
	"strings"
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
	b := openTab(t)
	// at returns the worker that the page shows the one sandbox on.
	at := func() *instance.Instance {
		row := await[string](b, `[...document.querySelectorAll("#workers tr")].find((row) => /Up\s+1\s+[\d.]+ MiB/.test(row.innerText))?.innerText`)
		return c.Workers[slices.IndexFunc(c.Workers, func(w *instance.Instance) bool { return strings.HasPrefix(row, filepath.Base(w.DataDir)) })]
	}
	write("before the drain")
	harness.Call(t, session, "remember", object{"text": "in memory"})
	b.createFirstAccount(c.Fronts[0])
	b.see("#driver", "gvisor")
	b.visit(c.URL + "/operator")
	b.click("Nodes")
	b.see("#fronts", "4 of 8 shards")
	first := filepath.Base(at().DataDir)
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
