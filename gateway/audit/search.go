package audit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
)

const (
	// MaxPage bounds the records of one search.
	MaxPage        = 1000
	searchPatience = 20 * time.Second
	// flushPatience is how long a search waits for the newest records.
	flushPatience = 2 * time.Second
)

// Query selects records. An empty field selects all.
type Query struct {
	Kind                                    Kind
	Server, Method, Tool, Decision, Outcome string
	// Outcome may list several, with commas. Actor is an ID or a name.
	Actor string
	// Text is looked for in any case in the actor, server, method, tool, rule, detail and arguments.
	Text         string
	Since, Until time.Time
	// Before and After are exclusive bounds on Seq.
	Before, After int64
	OldestFirst   bool
	// Limit is MaxPage if it is 0 or more than that.
	Limit int
}

func (q Query) sql(tenantID string, floor int64) (string, []any, error) {
	statement, args := selectRecords, []any{tenantID}
	where := func(condition string, value any) {
		args = append(args, value)
		statement += " AND " + strings.ReplaceAll(condition, "?", fmt.Sprint("$", len(args)))
	}
	for _, filter := range [][2]string{
		{"kind = ?", string(q.Kind)}, {"server = ?", q.Server}, {"method = ?", q.Method}, {"tool = ?", q.Tool},
		{"decision = ?", q.Decision}, {"outcome = ANY (string_to_array(?, ','))", q.Outcome}, {"? IN (actor, actor_id)", q.Actor},
		{"strpos(lower(concat_ws(' ', actor, server, method, tool, rule, detail, args)), lower(?)) > 0", q.Text},
	} {
		if condition, value := filter[0], filter[1]; value != plaintext.Head(value, maxTextBytes) {
			return "", nil, fault.New(fault.Invalid, "invalid_filter", "A filter must be text of at most %d bytes, with no control characters.", maxTextBytes)
		} else if value != "" {
			where(condition, value)
		}
	}
	if q.Kind != "" && q.Kind != Call || q.Decision != "" && q.Decision != Allow {
		statement += " AND (kind <> 'call' OR decision <> 'allow')" // It lets the planner take that index.
	}
	if !q.Since.IsZero() {
		where("at >= ?", q.Since)
	}
	if !q.Until.IsZero() {
		where("at < ?", q.Until)
	}
	if q.Before > 0 {
		where("seq < ?", q.Before)
	}
	where("seq > ?", max(q.After, floor))
	if statement += " ORDER BY seq"; !q.OldestFirst {
		statement += " DESC"
	}
	if q.Limit <= 0 || q.Limit > MaxPage {
		q.Limit = MaxPage
	}
	return fmt.Sprint(statement, " LIMIT ", q.Limit), args, nil
}

// Search returns a page of a tenant's records, newest first unless the query says
// otherwise. It includes what was recorded just before it, if the database keeps up.
func (t *Trail) Search(ctx context.Context, tenantID string, q Query) ([]Record, error) {
	t.catchUp(ctx)
	return t.search(ctx, tenantID, q)
}

func (t *Trail) catchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	_ = t.Flush(ctx) // The feeder reports what is wrong.
}

func (t *Trail) search(ctx context.Context, tenantID string, q Query) ([]Record, error) {
	statement, args, err := q.sql(tenantID, t.stored.Load().Chains[tenantID].Floor.Seq)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, searchPatience)
	defer cancel()
	rows, _ := t.config.DB.Query(ctx, statement, args...)
	records, err := pgx.CollectRows(rows, scanRecord)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil, fault.New(fault.Unavailable, "search_too_wide", "The search took more than %v. Narrow it to a server or a span of time.", searchPatience)
	}
	return records, err
}
