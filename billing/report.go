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

// Report has all that was used before the call.
func (s *Service) Report(ctx context.Context, tenantID string, month Month) (Report, error) {
	if err := s.Settle(ctx); err != nil {
		return Report{}, err
	}
	b, err := readBooks(ctx, s.db, tenantID, month)
	if err != nil {
		return Report{}, err
	}
	r := Report{Month: month, Currency: b.currency(), Lines: b.price(), ProjectedCost: b.projection(s.now())}
	var total Usage
	for _, c := range b.cells {
		total.add(c.usage)
	}
	r.Amounts, r.Cost = total.amounts(), sum(r.Lines)
	r.ByDay = b.shares(func(c cell) Share { return Share{Day: c.day.Format(time.DateOnly)} })
	r.ByServer = b.shares(func(c cell) Share { return Share{Server: c.server} })
	r.ByKey = b.shares(func(c cell) Share { return Share{KeyID: c.keyID, KeyName: c.keyName} })
	return r, nil
}

// shares groups priced cells: in the order of their days, or else the dearest first.
func (b books) shares(group func(cell) Share) []Share {
	sums := map[Share]cell{}
	for _, c := range b.cells {
		total := sums[group(c)]
		total.usage.add(c.usage)
		total.cost += c.cost
		sums[group(c)] = total
	}
	shares := make([]Share, 0, len(sums))
	for share, total := range sums {
		share.Amounts, share.Cost = total.usage.amounts(), total.cost
		shares = append(shares, share)
	}
	slices.SortFunc(shares, func(a, b Share) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(b.Cost, a.Cost), cmp.Compare(b.ToolCalls, a.ToolCalls), cmp.Compare(a.Server, b.Server), cmp.Compare(a.KeyID, b.KeyID))
	})
	return shares
}
