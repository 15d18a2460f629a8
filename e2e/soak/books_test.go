package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"bulkhead/billing"
	"bulkhead/gateway/audit"
)

// books are a tenant's calls as its clients saw them, and as far as its trail has been read.
type books struct {
	mu       sync.Mutex
	answered []string

	checked  int
	read     int64
	billable int64
	recorded map[string]int
}

func (b *books) note(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answered = append(b.answered, id)
}

func (r *rig) readTrail(tm *team) error {
	if tm.recorded == nil {
		tm.recorded = map[string]int{}
	}
	for {
		var page struct{ Items []audit.Record }
		if err := tm.Do(r.ctx(), http.MethodGet, fmt.Sprint("/audit?limit=200&after=", tm.read), nil, &page); err != nil || len(page.Items) == 0 {
			return err
		}
		for _, record := range page.Items {
			var args struct{ ID string }
			if tm.read = record.Seq; record.Tool == "work" && json.Unmarshal(record.Args, &args) == nil {
				tm.recorded[args.ID]++
			}
			if record.Method == "tools/call" && record.Sandbox != "" {
				tm.billable++
			}
		}
	}
}

func (r *rig) checkBooks() {
	for _, tm := range r.teams {
		// A call whose client has vanished may still be ending.
		r.eventually(func() error {
			var usage billing.Report
			if err := tm.Do(r.ctx(), http.MethodGet, "/usage", nil, &usage); err != nil {
				return err
			}
			if err := r.readTrail(tm); err != nil || usage.ToolCalls == tm.billable {
				return err
			}
			return fmt.Errorf("%s is billed %d calls, and %d reached a server", tm.Slug, usage.ToolCalls, tm.billable)
		})
		r.witness.mu.Lock()
		for _, id := range tm.answered[tm.checked:] {
			if ran := r.witness.runs[id]; tm.recorded[id] != 1 || ran != 1 && !strings.HasPrefix(id, "forbidden") {
				r.t.Errorf("call %s was answered, ran %d times and has %d records", id, ran, tm.recorded[id])
			}
		}
		r.witness.mu.Unlock()
		tm.checked = len(tm.answered)
	}
	r.witness.mu.Lock()
	for id, ran := range r.witness.runs {
		if ran > 1 || strings.HasPrefix(id, "forbidden") {
			r.t.Errorf("call %s ran %d times", id, ran)
		}
	}
	r.witness.mu.Unlock()
	if printed := r.command(r.running.Binary, "audit", "verify", "--data-dir", r.running.DataDir); strings.Count(printed, ": ok") != len(r.teams) {
		r.t.Errorf("audit verify: %s", printed)
	}
}
