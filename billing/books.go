package billing

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// FeeItem is the Item of a plan's monthly fee.
const FeeItem = "monthly_fee"

// Line is a plan's fee or one of its meters, for the part of a month that had those prices.
type Line struct {
	Plan string    `json:"plan"`
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Item is FeeItem, whose Quantity is in months, or a meter's name.
	Item     string  `json:"item"`
	Quantity float64 `json:"quantity"`
	Included float64 `json:"included"`
	Price    int64   `json:"price"`
	Per      int64   `json:"per"`
	Amount   int64   `json:"amount"`
}

// Label names the line's item for people.
func (l Line) Label() string {
	if m, ok := MeterNamed(l.Item); ok {
		return m.Label()
	}
	return "Monthly fee"
}

// period is the part of a month for which a tenant had one set of terms.
type period struct {
	id         int64
	plan       string
	pricing    Pricing
	subscribed bool
	from, to   time.Time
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
	rows, _ := db.Query(ctx, `SELECT id, plan, pricing, subscribed, greatest(since, $2), greatest(least(lead(since) OVER (ORDER BY id), $3), $2)
		FROM billing_terms WHERE tenant_id = $1 AND since < $3 ORDER BY id`, tenantID, month.Start(), month.End())
	b.periods, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (p period, err error) {
		err = row.Scan(&p.id, &p.plan, &p.pricing, &p.subscribed, &p.from, &p.to)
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

// lines prices a period's usage, which pace multiplies. The fee and the included amounts are
// in proportion to its part of the month.
func (b books) lines(p period, used Usage, pace *big.Rat) (lines []Line) {
	part := big.NewRat(p.to.Sub(p.from).Milliseconds(), b.month.End().Sub(b.month.Start()).Milliseconds())
	add := func(item string, quantity *big.Rat, price Price) {
		included := product(whole(price.Included), part)
		line := Line{Plan: p.plan, From: p.from, To: p.to, Item: item, Price: price.Price, Per: price.Per}
		line.Quantity, _ = quantity.Float64()
		line.Included, _ = included.Float64()
		if over := new(big.Rat).Sub(quantity, included); over.Sign() > 0 {
			line.Amount = round(product(over, big.NewRat(price.Price, price.Per)))
		}
		lines = append(lines, line)
	}
	if p.pricing.MonthlyFee > 0 {
		add(FeeItem, part, Price{Price: p.pricing.MonthlyFee, Per: 1})
	}
	for _, m := range Meters {
		if price, priced := p.pricing.Prices[m.String()]; priced {
			add(m.String(), product(big.NewRat(used[m], meters[m].scale), pace), price)
		}
	}
	return lines
}

// price returns the month's lines.
func (b books) price() []Line {
	all := []Line{}
	for _, p := range b.periods {
		all = append(all, b.lines(p, b.usageUnder(p.id), whole(1))...)
	}
	return all
}

// cost is the month's total, with more usage under its last terms.
func (b books) cost(more Usage) (total int64) {
	for i, p := range b.periods {
		used := b.usageUnder(p.id)
		if i == len(b.periods)-1 {
			used.add(more)
		}
		total += sum(b.lines(p, used, whole(1)))
	}
	return total
}

// projection is the month's total if use goes on at its average so far. A first day counts
// as a whole one, or one busy minute would be taken for the rule.
func (b books) projection(now time.Time) (total int64) {
	for _, p := range b.periods {
		pace := whole(1)
		if gone, length := max(now.Sub(p.from), day), p.to.Sub(p.from); now.Before(p.to) && gone < length {
			pace = big.NewRat(length.Milliseconds(), gone.Milliseconds())
		}
		total += sum(b.lines(p, b.usageUnder(p.id), pace))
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

func sum(lines []Line) (total int64) {
	for _, line := range lines {
		total += line.Amount
	}
	return total
}
