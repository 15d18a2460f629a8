package audit

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/journal"
)

func (f *fixture) billed(tenantID string) (calls int) {
	f.must(f.Flush(f.t.Context()))
	f.must(f.db.Pool.QueryRow(f.t.Context(), "SELECT coalesce(sum(tool_calls), 0) FROM usage_days WHERE tenant_id = $1", tenantID).Scan(&calls))
	return calls
}

func (f *fixture) outcomes(tenantID string) (all []string) {
	for _, r := range f.find(tenantID, Query{OldestFirst: true}) {
		all = append(all, r.Tool+" "+r.Outcome)
	}
	return all
}

func sent(tenantID, tool, outcome string) Record {
	return Record{TenantID: tenantID, Kind: Call, Method: "tools/call", Sandbox: "sb1", Tool: tool, Decision: Allow, Outcome: outcome}
}

func TestEveryBegunCallHasOneRecord(t *testing.T) {
	f, tenants := newFixture(t), 0
	f.pause()
	rapid.Check(t, func(t *rapid.T) {
		tenants++
		slug := fmt.Sprint("t", tenants)
		id := f.tenant(slug)
		type running struct {
			*Begun
			tool string
		}
		var open []running
		var want []string
		ended, crashes := 0, 0
		crash := func() {
			f.crash()
			f.open()
			f.pause()
			for _, call := range open {
				want = append(want, call.tool+" unknown")
			}
			open = nil
		}
		for n, step := range rapid.SliceOfN(rapid.SampledFrom([]string{"begin", "begin", "end", "roll", "flush", "crash"}), 1, 12).Draw(t, "steps") {
			switch {
			case step == "begin":
				begun, err := f.Begin(sent(id, fmt.Sprint(n), ""))
				f.must(err)
				open = append(open, running{begun, fmt.Sprint(n)})
			case step == "end" && len(open) > 0:
				i := rapid.IntRange(0, len(open)-1).Draw(t, "which")
				open[i].End(sent(id, open[i].tool, OK))
				want, ended = append(want, open[i].tool+" ok"), ended+1
				open = slices.Delete(open, i, i+1)
			case step == "roll":
				f.must(f.journal.next())
			case step == "flush":
				f.must(f.Flush(f.t.Context()))
			case step == "crash" && crashes < 2:
				crashes++
				crash()
			}
		}
		crash()
		got := f.outcomes(id)
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) || f.billed(id) != ended {
			t.Fatalf("recorded %q and billed %d, want %q and %d", got, f.billed(id), want, ended)
		}
	})
	f.must(f.Flush(t.Context()))
	reports, err := Verify(t.Context(), f.db.Pool, f.dataDir)
	if f.must(err); slices.ContainsFunc(reports, func(r Report) bool { return len(r.Problems) > 0 }) {
		t.Errorf("the chains are %+v", reports)
	}
}

func TestAnOutcomeWaitsForAFullDisk(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.pause()
	begun, err := f.Begin(sent(acme, "before", ""))
	f.must(err)
	good := f.journal.file.File
	f.journal.file.File, err = os.OpenFile("/dev/full", os.O_WRONLY, 0)
	f.must(err)
	if _, err := f.Begin(sent(acme, "during", "")); err == nil {
		t.Error("a call may run that is not on record")
	}
	begun.End(sent(acme, "before", ToolError))
	f.must(f.journal.file.Close())
	f.journal.file.File = good
	if got := strings.Join(f.outcomes(acme), ", "); got != "before tool_error" || f.billed(acme) != 1 {
		t.Errorf("recorded %q and billed %d", got, f.billed(acme))
	}
}

func TestManyLongCallsDoNotMultiplyTheJournal(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.pause()
	r := sent(acme, "slow", "")
	r.Args = fmt.Appendf(nil, "%q", strings.Repeat("x", MaxArgsBytes-2))
	const calls = 2 * segmentBytes / MaxArgsBytes
	for range calls {
		_, err := f.Begin(r)
		f.must(err)
	}
	if left, _ := journal.Segments(f.dir); len(left) > 3 {
		t.Errorf("two files' worth of calls took %d", len(left))
	}
	f.crash()
	f.open()
	f.want("acme", fmt.Sprint(calls))
}
