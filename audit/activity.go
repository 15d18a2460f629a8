package audit

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// MaxActivityDays is how long totals are kept.
const MaxActivityDays = 90

// The figures that the totals keep, besides that of all other calls. A search takes them as outcomes.
const (
	Errors  = "error"
	Denied  = "denied"
	Blocked = "blocked"
)

// figure says which of them a record counts for. The totals and a search share it, so they agree.
const figure = `CASE WHEN kind = 'egress' THEN 'blocked' WHEN outcome = 'refused' THEN 'denied' WHEN outcome IN ('failed', 'tool_error', 'unknown') THEN 'error' END`

// addTotals follows a WITH clause whose "added" is the records that are new.
const addTotals = `INSERT INTO audit_totals
	SELECT tenant_id, date_trunc('hour', at, 'UTC'), server, coalesce(` + figure + `, 'ok'),
		CASE WHEN decision = 'allow' AND outcome NOT IN ('refused', 'unknown') THEN round(4 * ln(greatest(duration_us, 2)) / ln(2)) ELSE 0 END,
		sum(greatest(repeats, 1))
	FROM added WHERE kind <> 'change' GROUP BY 1, 2, 3, 4, 5
	ON CONFLICT (tenant_id, hour, server, result, bucket) DO UPDATE SET count = audit_totals.count + excluded.count`

// Totals sums up a stretch of the trail.
type Totals struct {
	// Calls includes Errors and Denied. Blocked counts egress.
	Calls, Errors, Denied, Blocked int64
	// buckets counts the allowed calls by their time. Those that waited for a
	// person would say nothing about the server.
	buckets map[int]int64
}

func (t *Totals) add(result string, bucket int, count int64) {
	switch result {
	case Blocked:
		t.Blocked += count
		return
	case Denied:
		t.Denied += count
	case Errors:
		t.Errors += count
	}
	if t.Calls += count; bucket > 0 {
		if t.buckets == nil {
			t.buckets = map[int]int64{}
		}
		t.buckets[bucket] += count
	}
}

// Percentile returns the time that p percent of the calls took at most, to within a
// tenth, or 0 if there were none.
func (t Totals) Percentile(p int64) time.Duration {
	var total, seen int64
	for _, count := range t.buckets {
		total += count
	}
	for _, bucket := range slices.Sorted(maps.Keys(t.buckets)) {
		if seen += t.buckets[bucket]; seen*100 >= total*p {
			return time.Duration(math.Exp2(float64(bucket)/4) * float64(time.Microsecond))
		}
	}
	return 0
}

// Activity is a tenant's totals: in all, by server, and for each Step from Start.
type Activity struct {
	Totals
	Servers map[string]*Totals
	Start   time.Time
	Step    time.Duration
	Steps   []Totals
}

// Activity returns the totals of the last steps, each of whole hours. The last holds now.
func (t *Trail) Activity(ctx context.Context, tenantID string, step time.Duration, steps int) (Activity, error) {
	_ = t.catchUp(ctx) // The feeder reports what is wrong.
	a := Activity{Servers: map[string]*Totals{}, Step: step, Steps: make([]Totals, steps)}
	a.Start = t.config.Now().UTC().Truncate(step).Add(-step * time.Duration(steps-1))
	rows, _ := t.config.DB.Query(ctx, `SELECT floor(extract(epoch FROM hour - $2) / $3)::int AS step, server, result, bucket, sum(count)::bigint
		FROM audit_totals WHERE tenant_id = $1 AND hour >= $2 GROUP BY GROUPING SETS ((1, 3, 4), (2, 3, 4))`, tenantID, a.Start, int64(step.Seconds()))
	var index *int
	var server *string
	var result string
	var bucket int
	var count int64
	_, err := pgx.ForEachRow(rows, []any{&index, &server, &result, &bucket, &count}, func() error {
		if index != nil {
			a.add(result, bucket, count)
			a.Steps[min(*index, steps-1)].add(result, bucket, count)
			return nil
		}
		if a.Servers[*server] == nil {
			a.Servers[*server] = &Totals{}
		}
		a.Servers[*server].add(result, bucket, count)
		return nil
	})
	return a, err
}
