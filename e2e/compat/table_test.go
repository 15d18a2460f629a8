//go:build compat

package compat

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
)

const (
	resultsHeading = "## Results\n"
	tableHead      = "| Package | From | Version | Tools | Snapshot | How far it got | Result |\n|---|---|---|---|---|---|---|\n"
	works          = " works |\n"
	notRun         = " not run |\n"
)

// table is the last section of e2e/compat/results.md. A run of some servers leaves the
// others' rows as they are.
type table struct {
	path, preface string
	entries       []entry

	mu   sync.Mutex
	rows map[string]string // by package
}

func openTable(t *testing.T, entries []entry) *table {
	tab := &table{path: filepath.Join(runtimetest.Root(t), "e2e/compat/results.md"), entries: entries, rows: map[string]string{}}
	page, err := os.ReadFile(tab.path)
	if err != nil {
		t.Fatal(err)
	}
	var results string
	tab.preface, results, _ = strings.Cut(string(page), resultsHeading)
	for line := range strings.Lines(results) {
		if rest, isRow := strings.CutPrefix(line, "| `"); isRow {
			name, _, _ := strings.Cut(rest, "`")
			tab.rows[name] = line
		}
	}
	return tab
}

func (tab *table) working() (n int) {
	for _, e := range tab.entries {
		if strings.HasSuffix(tab.rows[e.name()], works) {
			n++
		}
	}
	return n
}

func (tab *table) record(t *testing.T, e entry, result outcome) {
	did, verdict := result.did, works
	if e.Needs != "" {
		did += "; needs " + e.Needs
	}
	for host := range inorder.Map(e.Fetches) {
		did += "; started with a stand-in for " + host
	}
	if result.failure != nil {
		did = ""
		reason := strings.NewReplacer("|", "/", "<", "&lt;").Replace(strings.Join(strings.Fields(result.failure.Error()), " "))
		verdict = fmt.Sprintf(" **fails**: %.160s |\n", reason)
	}
	tab.mu.Lock()
	defer tab.mu.Unlock()
	tab.rows[e.name()] = fmt.Sprintf("| `%s` | %s | %s | %d | %s | %s |%s", e.name(), e.source()["type"], result.server.ResolvedVersion, result.tools, result.server.SnapshotTaken, did, verdict)
	rows := ""
	for _, listed := range tab.entries {
		rows += cmp.Or(tab.rows[listed.name()], fmt.Sprintf("| `%s` | %s | | | | |%s", listed.name(), listed.source()["type"], notRun))
	}
	summary := fmt.Sprintf("**%d of %d** work.", tab.working(), len(tab.entries))
	if left := strings.Count(rows, notRun); left > 0 {
		summary = fmt.Sprintf("**%d of the %d** that have been run work. The other %d have not been run.", tab.working(), len(tab.entries)-left, left)
	}
	page := fmt.Sprintf("%s%s\n%s\n\n%s%s", tab.preface, resultsHeading, summary, tableHead, rows)
	if err := os.WriteFile(tab.path, []byte(page), 0o644); err != nil {
		t.Error(err)
	}
}
