package audit

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/internal/journal"
	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/tenants"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

type fixture struct {
	*Trail
	t       *testing.T
	db      *postgres.DB
	dataDir string
	ahead   atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, db: pgtest.New(t), dataDir: t.TempDir()}
	f.open()
	t.Cleanup(func() { f.must(f.Close()) })
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) open() {
	var err error
	f.Trail, err = Open(f.t.Context(), Config{
		DB: f.db.Pool, DataDir: f.dataDir, Log: slog.New(slog.DiscardHandler),
		Now: func() time.Time { return time.Now().Add(time.Duration(f.ahead.Load())) },
	})
	f.must(err)
}

// pause leaves the feeding to the test.
func (f *fixture) pause() { f.stop(); f.running.Wait() }

func (f *fixture) crash() {
	f.pause()
	f.must(f.journal.file.Close())
}

func (f *fixture) tenant(slug string) string {
	store := tenants.NewStore(f.db.Gorm, nil)
	defer store.Close()
	tenant, err := store.CreateTenant(f.t.Context(), slug, "")
	f.must(err)
	return tenant.ID
}

func (f *fixture) calls(tenantID string, n int) {
	for i := range n {
		f.must(f.Record(Record{TenantID: tenantID, Kind: Call, Tool: "echo", Decision: Allow, Args: fmt.Appendf(nil, `{"n": %d}`, i)}))
	}
}

func (f *fixture) find(tenantID string, q Query) []Record {
	f.t.Helper()
	records, err := f.Search(f.t.Context(), tenantID, q)
	f.must(err)
	return records
}

func (f *fixture) sql(statement string, args ...any) {
	f.t.Helper()
	_, err := f.db.Pool.Exec(f.t.Context(), statement, args...)
	f.must(err)
}

// verdict returns a tenant's count of records, then its problems.
func (f *fixture) verdict(tenant string) string {
	f.t.Helper()
	f.must(f.Flush(f.t.Context()))
	reports, err := Verify(f.t.Context(), f.db.Pool, f.dataDir)
	f.must(err)
	i := slices.IndexFunc(reports, func(r Report) bool { return r.Tenant == tenant })
	if i < 0 {
		return "absent"
	}
	return strings.Join(append([]string{fmt.Sprint(reports[i].Records)}, reports[i].Problems...), "; ")
}

func (f *fixture) want(tenant, verdict string) {
	f.t.Helper()
	if got := f.verdict(tenant); got != verdict {
		f.t.Errorf("%s: got %q, want %q", tenant, got, verdict)
	}
}

func TestVerifyFindsTampering(t *testing.T) {
	f := newFixture(t)
	const edited = "5; record 3 was edited or added"
	cases := map[string]string{
		"UPDATE audit_records SET seq = seq WHERE seq = 3":                 "5",
		"UPDATE audit_records SET at = at + '1 microsecond' WHERE seq = 3": edited,
		"UPDATE audit_records SET tool = '', method = tool WHERE seq = 3":  edited,
		"UPDATE audit_records SET mac = '' WHERE seq = 5":                  "5; record 5 was edited or added",
		"UPDATE audit_records SET seq = 0 WHERE seq = 1":                   "5; record 0 was added; record 1 was removed",
		"DELETE FROM audit_records WHERE seq = 3":                          "4; record 3 was removed",
		"DELETE FROM audit_records WHERE seq < 3":                          "3; records 1 to 2 were removed",
		"DELETE FROM audit_records WHERE seq > 4":                          "4; the trail is truncated: record 5 was removed from its end",
		"DELETE FROM audit_records WHERE true":                             "0; the trail is truncated: records 1 to 5 were removed from its end",
	}
	for _, column := range columns[2:] {
		cases[fmt.Sprintf("UPDATE audit_records SET %s = '1' WHERE seq = 3", column)] = edited
	}
	n := 0
	for tamper, verdict := range inorder.Map(cases) {
		n++
		slug := fmt.Sprint("t", n)
		id := f.tenant(slug)
		f.calls(id, 5)
		f.want(slug, "5")
		f.sql(tamper+" AND tenant_id = $1", id)
		if got := f.verdict(slug); got != verdict {
			t.Errorf("after %s: got %q, want %q", tamper, got, verdict)
		}
	}

	stolen, deleted := f.tenant("stolen"), f.tenant("deleted")
	f.calls(stolen, 2)
	f.calls(deleted, 2)
	f.sql("DELETE FROM tenants WHERE slug IN ('stolen', 'deleted')")
	f.must(f.Record(Record{TenantID: deleted, Kind: Change, Method: DeleteTenant}))
	f.want(stolen, "0; records 1 to 2 were removed, with the tenant")
	f.want(deleted, "absent")
}

func TestCrashesLoseAndDoubleNothing(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.pause()
	f.calls(acme, 3)
	f.want("acme", "3")

	t.Log("The database has a batch that the heads don't, and the journal ends in half a line.")
	path := filepath.Join(f.dir, headsFile)
	before, err := os.ReadFile(path)
	f.must(err)
	f.calls(acme, 2)
	f.want("acme", "5")
	f.calls(acme, 2)
	_, err = f.journal.file.WriteAt([]byte(`{"tenant":"`), f.journal.file.Size)
	f.must(err)
	f.crash()
	f.must(os.WriteFile(path, before, 0o600))
	f.open()
	f.calls(acme, 1)
	f.want("acme", "8")
	if a, err := f.Activity(t.Context(), acme, time.Hour, 2); err != nil || a.Calls != 8 {
		t.Errorf("the totals have %d calls: %v", a.Calls, err)
	}

	t.Log("A restart doesn't take the database's word for where a chain ends.")
	f.crash()
	f.sql("DELETE FROM audit_records WHERE seq = 8")
	f.open()
	f.calls(acme, 1)
	f.want("acme", "8; record 8 was removed")

	t.Log("With the data folder lost, new records are still kept.")
	f.crash()
	f.dataDir = t.TempDir()
	f.open()
	f.calls(acme, 1)
	if newest := f.find(acme, Query{})[0]; newest.Seq != 10 {
		t.Errorf("the newest record is %+v", newest)
	}
}

func TestTheJournalOutlastsTheDatabaseAndRolls(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.sql("ALTER TABLE audit_records RENAME TO away")
	args := fmt.Appendf(nil, "%q", strings.Repeat("x", MaxArgsBytes-2))
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 70 {
				if err := f.Record(Record{TenantID: acme, Kind: Call, Args: args}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	if left, _ := journal.Segments(f.dir); f.Flush(t.Context()) == nil || len(left) != 2 {
		t.Errorf("with no table, a flush worked, or the journal is %v", left)
	}
	f.sql("ALTER TABLE away RENAME TO audit_records")
	f.want("acme", "280")
	if left, _ := journal.Segments(f.dir); len(left) != 1 {
		t.Errorf("the journal is still %v", left)
	}
	var lines bytes.Buffer
	f.must(f.WriteJSONL(t.Context(), &lines, acme, Query{}))
	if n := bytes.Count(lines.Bytes(), []byte("\n")); n != 280 {
		t.Errorf("the export has %d lines", n)
	}

	t.Log("A failed write is an error, and leaves no gap.")
	f.pause()
	good := f.journal.file.File
	var err error
	f.journal.file.File, err = os.OpenFile("/dev/full", os.O_WRONLY, 0)
	f.must(err)
	if f.Record(Record{TenantID: acme}) == nil || f.journal.file.Close() != nil {
		t.Error("a full disk took a record")
	}
	f.journal.file.File = good
	if f.Record(Record{TenantID: "acme"}) == nil {
		t.Error("a record with no tenant's ID was taken")
	}
	f.calls(acme, 1)
	f.want("acme", "281")
}

func TestAnyRecordVerifies(t *testing.T) {
	f := newFixture(t)
	acme, n := f.tenant("acme"), 0
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
		value := text.Draw(t, "value")
		quoted, _ := json.Marshal(value)
		args := rapid.SampledFrom([]string{value, `"` + value + `"`, "{ \"<a>\u2028\" : " + string(quoted) + ",\n\"n\": 1.0e400, \"n\": \"\\u0000\" }", "null"}).Draw(t, "args")
		if err := f.Record(Record{TenantID: acme, Kind: Call, Actor: text.Draw(t, "actor"), Tool: value, Args: []byte(args)}); err != nil {
			t.Fatal(err)
		}
		n++
	})
	f.want("acme", fmt.Sprint(n))
}

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{`{"a": 1}`, `{"a":"` + strings.Repeat("é", MaxArgsBytes) + `"}`, "[" + strings.Repeat(`"\"",`, MaxArgsBytes) + "0]", "\xff\x00", "1 2", `"\ud800"`, strings.Repeat("[", 10000) + strings.Repeat("]", 10000)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, args []byte) {
		r := Record{Args: args}
		r.tidy()
		line, err := entry{Record: r}.line()
		back, parseErr := parseLine(line)
		if err != nil || parseErr != nil || len(r.Args) > MaxArgsBytes || !bytes.Equal(back.Args, r.Args) {
			t.Fatalf("%.100q became %.100q, then %.100q: %v, %v", args, r.Args, back.Args, err, parseErr)
		}
	})
}

func TestALongArgumentHidesNoOther(t *testing.T) {
	r := Record{Args: fmt.Appendf(nil, `{"content":"%s","path":"/etc/passwd"}`, strings.Repeat("x", 1<<20))}
	if r.tidy(); !strings.HasSuffix(string(r.Args), `x…","path":"/etc/passwd"}`) || r.ArgsBytes <= 1<<20 {
		t.Errorf("%d bytes became %s", r.ArgsBytes, r.Args)
	}
}

func TestRetention(t *testing.T) {
	f := newFixture(t)
	f.pause()
	short, long := f.tenant("short"), f.tenant("long")
	f.must(f.SetRetentionDays(short, 2))
	if err := f.SetRetentionDays(short, 0); !fault.Is(err, fault.Invalid) {
		t.Errorf("no days: %v", err)
	}
	f.calls(short, 3)
	f.calls(long, 3)
	f.ahead.Store(int64(72 * time.Hour))
	f.calls(short, 2)
	f.want("short", "5")
	f.must(f.Expire(t.Context()))
	f.want("short", "2")
	f.want("long", "3")
	var rows int
	if f.must(f.db.Pool.QueryRow(t.Context(), "SELECT count(*) FROM audit_records").Scan(&rows)); rows != 5 {
		t.Errorf("%d rows are left", rows)
	}

	f.sql("UPDATE audit_records SET at = '2001-01-01' WHERE seq = 5")
	if f.Expire(t.Context()) == nil {
		t.Error("a backdated record expired")
	}
	f.want("short", "2; record 5 was edited or added")
}

func TestSearchAndExport(t *testing.T) {
	f := newFixture(t)
	acme, other := f.tenant("acme"), f.tenant("other")
	f.calls(other, 1)
	f.calls(acme, 2)
	f.must(f.Record(Record{TenantID: acme, Kind: Call, Actor: "=cmd()", ActorID: "k1", Server: "git", Tool: " @push", Decision: Deny, Args: []byte(`{"to":"100%_Main"}`)}))
	f.must(Leave(f.dataDir, acme, "create-tenant", "Made."))
	for want, queries := range inorder.Map(map[string][]Query{
		"[4 3 2 1]": {{}, {Until: time.Now().Add(time.Hour)}},
		"[4]":       {{Kind: Change}, {Limit: 1}, {Method: "create-tenant"}},
		"[3]":       {{Text: "0%_main"}, {Decision: Deny}, {Actor: "k1"}, {Actor: "=cmd()"}, {Server: "git"}},
		"[2 3]":     {{After: 1, Before: 4, OldestFirst: true}},
		"[]":        {{Text: "1%n"}, {Text: "' OR true --"}, {Since: time.Now().Add(time.Hour)}},
	}) {
		for _, q := range queries {
			var got []int64
			for _, r := range f.find(acme, q) {
				got = append(got, r.Seq)
			}
			if fmt.Sprint(got) != want {
				t.Errorf("%+v found %v, want %s", q, got, want)
			}
		}
	}
	if _, err := f.Search(t.Context(), acme, Query{Text: "\x00"}); !fault.Is(err, fault.Invalid) {
		t.Errorf("a NUL: %v", err)
	}
	var out bytes.Buffer
	f.must(f.WriteCSV(t.Context(), &out, acme, Query{Server: "git"}))
	rows, err := csv.NewReader(&out).ReadAll()
	f.must(err)
	cell := func(name string) string { return rows[1][slices.Index(rows[0], name)] }
	if len(rows) != 2 || cell("actor") != "'=cmd()" || cell("tool") != "' @push" || cell("args") != `{"to":"100%_Main"}` {
		t.Errorf("the CSV is %q", rows)
	}
}

func TestAFloodOfDenialsIsSummedUp(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	for i := range 5000 {
		f.Denied(Denial{TenantID: acme, Server: "noisy", Destination: fmt.Sprint(i%250, ".test:443")})
	}
	f.Denied(Denial{TenantID: acme, Server: "quiet", Destination: "a.test:443"})
	f.must(f.Close())
	f.open()
	var total int64
	records := f.find(acme, Query{Server: "noisy"})
	for _, r := range records {
		total += max(r.Repeats, 1)
	}
	if total != 5000 || len(records) != 2*maxDistinctDenials+1 || len(f.find(acme, Query{Server: "quiet"})) != 1 {
		t.Errorf("%d records stand for %d denials", len(records), total)
	}
}

func TestActivity(t *testing.T) {
	f := newFixture(t)
	acme := f.tenant("acme")
	f.calls(f.tenant("other"), 1)
	call := func(server, decision, outcome string, ms int64) {
		f.must(f.Record(Record{TenantID: acme, Kind: Call, Server: server, Decision: decision, Outcome: outcome, DurationUS: ms * 1000}))
	}
	call("old", Allow, OK, 1)
	f.ahead.Add(int64(72 * time.Hour))
	for ms := range int64(100) {
		call("git", Allow, OK, ms+1)
	}
	f.ahead.Add(int64(24 * time.Hour))
	call("git", Approved, ToolError, 1e6)
	call("web", Deny, Refused, 1e6)
	f.must(f.Record(Record{TenantID: acme, Kind: Egress, Server: "web", Outcome: Refused, Repeats: 7}))
	a, err := f.Activity(t.Context(), acme, 24*time.Hour, 3)
	f.must(err)
	got := fmt.Sprint(a.Calls, a.Errors, a.Denied, a.Blocked, len(a.Servers), a.Servers["git"].Calls, a.Steps[0].Calls, a.Steps[1].Calls, a.Steps[2].Calls)
	if got != "102 1 1 7 2 101 0 100 2" {
		t.Errorf("got %s", got)
	}
	for _, p := range []int64{50, 95, 100} {
		if ratio := a.Percentile(p).Seconds() * 1000 / float64(p); ratio < 0.9 || ratio > 1.1 {
			t.Errorf("percentile %d is %v", p, a.Percentile(p))
		}
	}
}
