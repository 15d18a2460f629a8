package billing

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// period is the part of a month for which a tenant had one set of terms.
type period struct {
	id         int64
	plan       string
	pricing    Pricing
	subscribed bool
	// customer is who pays for a subscription at Stripe.
	customer string
	from, to time.Time
	// separateUntil is the column separate_until, which its migration explains.
	separateUntil *time.Time
}

// books are what a tenant's month is priced from.
type books struct {
	month   Month
	periods []period
	cells   []cell
}

func readBooks(ctx context.Context, db database, tenantID string, month Month) (b books, err error) {
	b.month = month
	// Cells come first, so that the terms of each are among those read.
	if b.cells, err = readCells(ctx, db, tenantID, month); err != nil {
		return b, fmt.Errorf("read a month's usage: %w", err)
	}
	rows, _ := db.Query(ctx, `SELECT id, plan, pricing, subscribed, stripe_customer, separate_until, greatest(since, $2), greatest(least(lead(since) OVER (ORDER BY id), $3), $2)
		FROM billing_terms WHERE tenant_id = $1 AND since < $3 ORDER BY id`, tenantID, month.Start(), month.End())
	b.periods, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (p period, err error) {
		err = row.Scan(&p.id, &p.plan, &p.pricing, &p.subscribed, &p.customer, &p.separateUntil, &p.from, &p.to)
		p.from, p.to = p.from.UTC(), p.to.UTC()
		return p, err
	})
	b.periods = slices.DeleteFunc(b.periods, func(p period) bool { return !p.to.After(p.from) && b.usageUnder(p.id) == Usage{} })
	return b, err
}

func (b books) usageUnder(terms int64) (total Usage) {
	for _, c := range b.cells {
		if c.terms == terms {
			total.add(c.usage)
		}
	}
	return total
}

func (b books) currency() Currency {
	for _, p := range b.periods {
		if p.pricing.Currency != "" {
			return p.pricing.Currency
		}
	}
	return ""
}
