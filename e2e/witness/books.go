package witness

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"bulkhead/e2e/instance"
)

// Books are a tenant's calls as its clients saw them. The bill and the trail are checked against those and
// the witness, and never against each other. Only Answered is safe for concurrent use.
type Books struct {
	witness *Witness
	tenant  *instance.Tenant

	mu       sync.Mutex
	answered []string

	checked        int
	read           int64
	recorded, runs map[string]int
	// changed has the ids that have run or been recorded since CheckTrail last passed.
	changed []string
	// billed and arrived are the counts at the last CheckBill that passed.
	billed, arrived int
}

// Books opens a tenant's.
func (w *Witness) Books(tenant *instance.Tenant) *Books {
	return &Books{witness: w, tenant: tenant, recorded: map[string]int{}, runs: map[string]int{}}
}

// Answered notes a call of the tool "work". One whose id starts with "forbidden" was denied.
func (b *Books) Answered(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answered = append(b.answered, id)
}

// Checked counts the answered calls that CheckTrail has passed.
func (b *Books) Checked() int { return b.checked }

func (b *Books) readTrail(ctx context.Context) error {
	for {
		var page struct {
			Items []struct {
				Seq  int64
				Tool string
				Args struct{ ID any }
			}
		}
		if err := b.tenant.Do(ctx, http.MethodGet, fmt.Sprint("/audit?kind=call&limit=200&after=", b.read), nil, &page); err != nil || len(page.Items) == 0 {
			return err
		}
		for _, record := range page.Items {
			if b.read = record.Seq; record.Tool == "work" {
				id := fmt.Sprint(record.Args.ID)
				b.recorded[id]++
				b.changed = append(b.changed, id)
			}
		}
	}
}

// Slack is how many calls a fault may have cut short.
type Slack struct {
	// Unbilled ones arrived, which Bulkhead could not know. Unheard ones were in the server's input, and it had not told the witness yet.
	Unbilled, Unheard int
}

// CheckBill compares the calls that were billed since it last passed with those that arrived.
func (b *Books) CheckBill(ctx context.Context, slack Slack) error {
	var usage struct {
		ToolCalls int `json:"tool_calls"`
	}
	if err := b.tenant.Do(ctx, http.MethodGet, "/usage", nil, &usage); err != nil {
		return err
	}
	all := b.witness.arrivals(b.tenant.Slug)
	if billed, arrived := usage.ToolCalls-b.billed, all-b.arrived; billed < arrived-slack.Unbilled || billed > arrived+slack.Unheard {
		return fmt.Errorf("%s is billed %d calls in this round, and its servers got %d", b.tenant.Slug, billed, arrived)
	}
	b.billed, b.arrived = usage.ToolCalls, all
	return nil
}

// CheckTrail finds one record for each call that ran, answered or not.
func (b *Books) CheckTrail(ctx context.Context) error {
	if err := b.readTrail(ctx); err != nil {
		return err
	}
	for _, id := range b.witness.takeRuns(b.tenant.Slug) {
		b.runs[id]++
		b.changed = append(b.changed, id)
	}
	for _, id := range b.changed {
		if ran := b.runs[id]; ran > 1 || ran == 1 && (b.recorded[id] != 1 || strings.HasPrefix(id, "forbidden")) {
			return fmt.Errorf("call %s ran %d times and has %d records", id, ran, b.recorded[id])
		}
	}
	for _, id := range b.answered[b.checked:] {
		if b.recorded[id] != 1 || b.runs[id] != 1 && !strings.HasPrefix(id, "forbidden") {
			return fmt.Errorf("call %s was answered, ran %d times and has %d records", id, b.runs[id], b.recorded[id])
		}
	}
	b.checked, b.changed = len(b.answered), nil
	return nil
}
