package billing

import (
	"math/big"
	"time"
)

// FeeItem is the Item of a plan's monthly fee.
const FeeItem = "monthly_fee"

// A line is priced from its quantity as it is written, so that anyone can check it:
// millionths of a month for a fee, and thousandths of a unit for a meter.
const feeSteps, meterSteps = 1_000_000, 1000

const usedAheadNote = "The subscription had used its included amounts up to the end of this span."

// Line is a plan's fee or one of its meters, for the part of a month that had those prices.
// Its Amount is (Quantity − Included) × Price ÷ Per, rounded, and never less than 0.
type Line struct {
	Plan string    `json:"plan"`
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Item is FeeItem, whose Quantity is in months, or a meter's name.
	Item     string  `json:"item"`
	Quantity float64 `json:"quantity"`
	// Included is what was left of the month's included amount at From.
	Included float64 `json:"included"`
	Price    int64   `json:"price"`
	Per      int64   `json:"per"`
	Amount   int64   `json:"amount"`
	Note     string  `json:"note,omitempty"`

	// terms is the period that it prices, and customer is who pays for that at Stripe. Neither is stored.
	terms    int64
	customer string
}

// Label names the line's item for people.
func (l Line) Label() string {
	if m, ok := MeterNamed(l.Item); ok {
		return m.Label()
	}
	return "Monthly fee"
}

func (p period) line(item string, quantity, included *big.Rat, price Price) Line {
	line := Line{Plan: p.plan, From: p.from, To: p.to, Item: item, Price: price.Price, Per: price.Per, terms: p.id, customer: p.customer}
	line.Quantity, _ = quantity.Float64()
	line.Included, _ = included.Float64()
	if over := difference(quantity, included); over.Sign() > 0 {
		line.Amount = round(product(over, big.NewRat(price.Price, price.Per)))
	}
	return line
}

func (p period) allowance(m Meter) *big.Rat { return whole(p.pricing.Prices[m.String()].Included) }

// continues reports whether next differs only by an edit of the plan.
func (p period) continues(next period) bool {
	return p.plan == next.plan && p.subscribed == next.subscribed && p.customer == next.customer
}

// pricer goes through a month's periods in order. No metered line depends on a later period
// or on when its own ends, which is why no change alters the price of earlier usage.
type pricer struct {
	month Month
	// earned is each meter's included amount for the periods so far, and spent is how much
	// usage was included in them. Spent runs ahead when a month's amount is used early.
	earned, spent [len(meters)]big.Rat
}

// part is the part of the month between two moments.
func (c *pricer) part(from, to time.Time) *big.Rat {
	return big.NewRat(to.Sub(from).Milliseconds(), c.month.End().Sub(c.month.Start()).Milliseconds())
}

// left is how much more is included if p lasts until the month's end. It may be negative.
func (c *pricer) left(p period, m Meter) *big.Rat {
	total := product(p.allowance(m), c.part(p.from, c.month.End()))
	return difference(roundUp(total.Add(total, &c.earned[m])), &c.spent[m])
}

func (c *pricer) earn(p period) {
	for _, m := range Meters {
		c.earned[m].Add(&c.earned[m], product(p.allowance(m), c.part(p.from, p.to)))
	}
}

// fee rounds the ends of a span and not its length, so that a month's spans add up to 1.
func (c *pricer) fee(p period) Line {
	steps := func(t time.Time) int64 { return round(product(c.part(c.month.Start(), t), whole(feeSteps))) }
	return p.line(FeeItem, big.NewRat(steps(p.to)-steps(p.from), feeSteps), whole(0), Price{Price: p.pricing.MonthlyFee, Per: 1})
}

func (c *pricer) meter(p period, m Meter, used *big.Rat) Line {
	quantity := product(roundDown(product(used, whole(meterSteps))), big.NewRat(1, meterSteps))
	included := larger(c.left(p, m), whole(0))
	if p.separateUntil != nil && p.from.Before(*p.separateUntil) {
		shownUntil := p.to
		if p.to.After(*p.separateUntil) {
			shownUntil = c.month.End()
		}
		included = larger(included, roundUp(product(p.allowance(m), c.part(p.from, shownUntil))))
	}
	c.spent[m].Add(&c.spent[m], smaller(quantity, included))
	return p.line(m.String(), quantity, included, p.pricing.Prices[m.String()])
}

// usedAhead is the time after p whose included amounts were used already, and which next doesn't
// make up for. A subscriber pays the fee for it, or a day's fee would buy a month's usage.
func (c *pricer) usedAhead(p, next period) period {
	months := whole(0)
	for _, m := range Meters {
		if allowance := p.allowance(m); allowance.Sign() > 0 {
			months = larger(months, new(big.Rat).Quo(difference(whole(0), c.left(next, m)), allowance))
		}
	}
	months = smaller(months, c.part(p.to, c.month.End()))
	ms := round(roundUp(product(months, whole(c.month.End().Sub(c.month.Start()).Milliseconds()))))
	p.from, p.to = p.to, p.to.Add(time.Duration(ms)*time.Millisecond)
	return p
}

// lines prices the month. used returns what a period used of a meter, in the meter's units.
func (b books) lines(used func(period, Meter) *big.Rat) []Line {
	c, lines := &pricer{month: b.month}, []Line{}
	feeAt := -1
	for i, p := range b.periods {
		if p.pricing.MonthlyFee > 0 {
			// An edit that keeps the fee keeps its line, which two roundings could make a cent dearer.
			if feeAt >= 0 && b.periods[i-1].continues(p) && b.periods[i-1].pricing.MonthlyFee == p.pricing.MonthlyFee {
				longer := p
				longer.from = lines[feeAt].From
				lines[feeAt] = c.fee(longer)
			} else {
				feeAt, lines = len(lines), append(lines, c.fee(p))
			}
		}
		for _, m := range Meters {
			if _, priced := p.pricing.Prices[m.String()]; priced {
				lines = append(lines, c.meter(p, m, used(p, m)))
			}
		}
		c.earn(p)
		if i+1 == len(b.periods) || !p.subscribed || p.pricing.MonthlyFee == 0 || p.continues(b.periods[i+1]) {
			continue
		}
		if ahead := c.usedAhead(p, b.periods[i+1]); ahead.to.After(ahead.from) {
			line := c.fee(ahead)
			line.Note = usedAheadNote
			lines = append(lines, line)
			c.earn(ahead)
		}
	}
	return lines
}

// price returns the month's lines.
func (b books) price() []Line {
	return b.lines(func(p period, m Meter) *big.Rat { return b.usageUnder(p.id).exactly(m) })
}

// cost is the month's total, with more usage under its last terms.
func (b books) cost(more Usage) int64 {
	return sum(b.lines(func(p period, m Meter) *big.Rat {
		used := b.usageUnder(p.id)
		if p.id == b.periods[len(b.periods)-1].id {
			used.add(more)
		}
		return used.exactly(m)
	}))
}

// projection is the month's total if use goes on at its average so far. A first day counts
// as a whole one, or one busy minute would be taken for the rule.
func (b books) projection(now time.Time) int64 {
	return sum(b.lines(func(p period, m Meter) *big.Rat {
		used := b.usageUnder(p.id).exactly(m)
		if gone, length := max(now.Sub(p.from), day), p.to.Sub(p.from); now.Before(p.to) && gone < length {
			return product(used, big.NewRat(length.Milliseconds(), gone.Milliseconds()))
		}
		return used
	}))
}

func sum(lines []Line) (total int64) {
	for _, line := range lines {
		total += line.Amount
	}
	return total
}
