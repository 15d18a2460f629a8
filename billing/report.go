package billing

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Share is the usage of a day, a server, a key, or a server and a key, with its part of
// the cost. The shares of one list and the fees add up to the month's total.
type Share struct {
	Day string `json:"day,omitempty"`
	// Server is empty for the sandbox API.
	Server  string `json:"server,omitempty"`
	KeyID   string `json:"key_id,omitempty"`
	KeyName string `json:"key_name,omitempty"`
	Amounts
	Cost int64 `json:"cost"`
}

// Report is a tenant's month so far.
type Report struct {
	Month Month `json:"month"`
	Amounts
	Currency Currency `json:"currency,omitempty"`
	// Cost has the whole month's fee.
	Cost          int64   `json:"cost"`
	ProjectedCost int64   `json:"projected_cost"`
	Lines         []Line  `json:"lines"`
	ByDay         []Share `json:"by_day"`
	ByServer      []Share `json:"by_server"`
	ByKey         []Share `json:"by_key"`
}

// Report has all that was used before the call. A month that has ended has its invoice's lines.
func (s *Service) Report(ctx context.Context, tenantID string, month Month) (Report, error) {
	if err := s.Settle(ctx); err != nil {
		return Report{}, err
	}
	b, err := readBooks(ctx, s.db, tenantID, month)
	if err != nil {
		return Report{}, err
	}
	r := Report{Month: month, Currency: b.currency(), Lines: b.price(), ProjectedCost: b.projection(s.now())}
	if !s.now().Before(month.End()) {
		invoice, err := s.invoiceOf(ctx, tenantID, month)
		if err != nil {
			return Report{}, err
		}
		if invoice != nil {
			r.Lines, r.ProjectedCost = b.withTerms(invoice.Lines), invoice.Total
		}
	}
	var total Usage
	for _, c := range b.cells {
		total.add(c.usage)
	}
	r.Amounts, r.Cost = total.amounts(), sum(r.Lines)
	r.ByDay = b.shares(r.Lines, func(c cell) Share { return Share{Day: c.day.Format(time.DateOnly)} })
	r.ByServer = b.shares(r.Lines, func(c cell) Share { return Share{Server: c.server} })
	r.ByKey = b.shares(r.Lines, func(c cell) Share { return Share{KeyID: c.keyID, KeyName: c.keyName} })
	return r, nil
}

// withTerms finds the periods of an invoice's lines.
func (b books) withTerms(lines []Line) []Line {
	for i, line := range lines {
		if at := slices.IndexFunc(b.periods, func(p period) bool { return p.plan == line.Plan && p.from.Equal(line.From) && p.to.Equal(line.To) }); at >= 0 {
			lines[i].terms = b.periods[at].id
		}
	}
	return lines
}

// shares groups the cells, and splits each metered line between the groups by their usage.
// They are in the order of their days, or else the dearest first.
func (b books) shares(lines []Line, group func(cell) Share) []Share {
	shares, places, placeOf := []Share{}, make([]int, len(b.cells)), map[Share]int{}
	var totals []Usage
	for i, c := range b.cells {
		place, found := placeOf[group(c)]
		if !found {
			place, placeOf[group(c)] = len(shares), len(shares)
			shares, totals = append(shares, group(c)), append(totals, Usage{})
		}
		totals[place].add(c.usage)
		places[i], shares[place].Amounts = place, totals[place].amounts()
	}
	for _, line := range lines {
		m, metered := MeterNamed(line.Item)
		if !metered {
			continue
		}
		weights := make([]int64, len(shares))
		for i, c := range b.cells {
			if c.terms == line.terms {
				weights[places[i]] += c.usage[m]
			}
		}
		for place, part := range apportion(line.Amount, weights) {
			shares[place].Cost += part
		}
	}
	slices.SortFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(b.Cost, a.Cost), cmp.Compare(b.ToolCalls, a.ToolCalls), cmp.Compare(a.Server, b.Server), cmp.Compare(a.KeyID, b.KeyID))
	})
	return shares
}
