package billing

import (
	"context"
	"flag"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/postgres/pgtest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line may choose another.
	os.Exit(pgtest.Run(m))
}

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bench is a Service with nothing in the background, and a clock that the test moves.
type bench struct {
	*Service
	t        failer
	clock    atomic.Int64
	warnings []Warning
}

func newBench(t failer, db *pgxpool.Pool, dir, start string) *bench {
	b := &bench{t: t}
	b.goTo(start)
	b.restart(Config{DB: db, DataDir: dir, Issuer: "Platform", Now: func() time.Time { return time.UnixMilli(b.clock.Load()).UTC() }, Warn: func(_ string, w Warning) { b.warnings = append(b.warnings, w) }})
	return b
}

// restart forgets all that is not in the journal or the database, as a crash does.
func (b *bench) restart(config Config) {
	if b.Service != nil && b.recorder.journal.file != nil {
		must(b.t, b.recorder.journal.file.Close())
	}
	var err error
	b.Service, err = load(context.Background(), config)
	must(b.t, err)
}

func (b *bench) goTo(moment string) {
	at, err := time.Parse(time.DateTime, moment)
	must(b.t, err)
	b.clock.Store(at.UnixMilli())
}

func (b *bench) tenant() string {
	id := uuid.NewString()
	_, err := b.db.Exec(context.Background(), `INSERT INTO tenants VALUES ($1, $2, 'A team')`, id, "t"+id[:8])
	must(b.t, err)
	return id
}

func (b *bench) put(plan Plan, tenantIDs ...string) {
	_, err := b.Put(context.Background(), plan)
	must(b.t, err)
	for _, id := range tenantIDs {
		must(b.t, b.Assign(context.Background(), id, plan.Name))
	}
}

func (b *bench) calls(user User, n int64) {
	must(b.t, Append(context.Background(), b.db, uuid.NewString(), []Entry{{user, b.now(), Usage{ToolCalls: n}}}))
}

func (b *bench) report(tenantID, month string) Report {
	m, err := ParseMonth(month)
	must(b.t, err)
	r, err := b.Report(context.Background(), tenantID, m)
	must(b.t, err)
	return r
}

func perCall(name string, fee, included, price, per int64) Plan {
	return Plan{Name: name, Pricing: Pricing{MonthlyFee: fee, Prices: map[string]Price{"tool_calls": {included, price, per}}}}
}
