package soak

import (
	"fmt"
	"net/http"
	"strings"
	"sync"

	"bulkhead/internal/inorder"
)

// The bill and the trail are checked against what the servers told the witness and what the
// clients saw. Neither is checked against the other, and nothing here comes from the product.

// books are a tenant's calls as its clients saw them, and as far as they have been checked.
type books struct {
	mu       sync.Mutex
	answered []string

	checked  int
	read     int64
	recorded map[string]int
	// billed and arrived are the counts at the end of the last round.
	billed, arrived int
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
		var page struct {
			Items []struct {
				Seq  int64
				Tool string
				Args struct{ ID any }
			}
		}
		if err := tm.Do(r.ctx(), http.MethodGet, fmt.Sprint("/audit?kind=call&limit=200&after=", tm.read), nil, &page); err != nil || len(page.Items) == 0 {
			return err
		}
		for _, record := range page.Items {
			if tm.read = record.Seq; record.Tool == "work" {
				tm.recorded[fmt.Sprint(record.Args.ID)]++
			}
		}
	}
}

// checkBill allows only for the calls that the fault itself cut short: one for each client at most.
func (r *rig) checkBill(tm *team, cut victim) error {
	var usage struct {
		ToolCalls int `json:"tool_calls"`
	}
	if err := tm.Do(r.ctx(), http.MethodGet, "/usage", nil, &usage); err != nil {
		return err
	}
	arrived := r.witness.arrivals(tm.Slug)
	least, most := arrived-tm.arrived, arrived-tm.arrived
	switch cut {
	case bulkhead: // It could not know that they had arrived.
		least -= clientsPerTeam
	case aSandbox: // They were in the server's input, and it had not told the witness yet.
		most += clientsPerTeam
	case nobody:
	}
	if billed := usage.ToolCalls - tm.billed; billed < least || billed > most {
		return fmt.Errorf("%s is billed %d calls in this round, and its servers got %d", tm.Slug, billed, arrived-tm.arrived)
	}
	tm.billed, tm.arrived = usage.ToolCalls, arrived
	return nil
}

// checkTrail finds one record for each call that ran, answered or not.
func (r *rig) checkTrail(tm *team) error {
	if err := r.readTrail(tm); err != nil {
		return err
	}
	runs := r.witness.runsFor(tm.Slug)
	for id, ran := range inorder.Map(runs) {
		if ran > 1 || tm.recorded[id] != 1 || strings.HasPrefix(id, "forbidden") {
			return fmt.Errorf("call %s ran %d times and has %d records", id, ran, tm.recorded[id])
		}
	}
	for _, id := range tm.answered[tm.checked:] {
		if tm.recorded[id] != 1 || runs[id] != 1 && !strings.HasPrefix(id, "forbidden") {
			return fmt.Errorf("call %s was answered, ran %d times and has %d records", id, runs[id], tm.recorded[id])
		}
	}
	tm.checked = len(tm.answered)
	return nil
}

func (r *rig) checkBooks(cut victim) {
	for _, tm := range r.teams {
		// A call whose client has vanished may still be ending.
		r.eventually(func() error { return r.checkTrail(tm) })
		r.eventually(func() error { return r.checkBill(tm, cut) })
	}
	if printed := r.command(r.running.Binary, "audit", "verify", "--data-dir", r.running.DataDir); strings.Count(printed, ": ok") != len(r.teams) {
		r.t.Errorf("audit verify: %s", printed)
	}
}
