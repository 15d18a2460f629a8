package billing

import (
	"io"
	"slices"
	"strconv"
	"time"

	"bulkhead/internal/sheet"
)

var lineColumns = []string{"plan", "from", "to", "quantity", "included", "price", "per", "line_amount"}

// WriteCSV writes a row for each line, and for each server and key. An invoice's total is there
// twice: amount splits it between fees, servers and keys, and line_amount between its lines.
func WriteCSV(w io.Writer, invoices ...Invoice) error {
	header := []string{"invoice", "month", "tenant", "item", "server", "key_id", "key_name"}
	for _, m := range Meters {
		header = append(header, m.String())
	}
	rows := [][]string{slices.Concat(header, []string{"amount", "currency"}, lineColumns)}
	figure := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	for _, invoice := range invoices {
		money := invoice.Currency.Decimal
		add := func(item string, share Share, ofLine ...string) {
			row := []string{strconv.FormatInt(invoice.Number, 10), invoice.Month.String(), invoice.Tenant, item, share.Server, share.KeyID, share.KeyName}
			for _, m := range Meters {
				row = append(row, figure(share.Of(m)))
			}
			rows = append(rows, slices.Concat(row, []string{money(share.Cost), string(invoice.Currency)}, ofLine))
		}
		for _, line := range invoice.Lines {
			var share Share
			if line.Item == FeeItem {
				share.Cost = line.Amount
			}
			add(line.Item, share, line.Plan, line.From.Format(time.RFC3339), line.To.Format(time.RFC3339),
				figure(line.Quantity), figure(line.Included), money(line.Price), strconv.FormatInt(line.Per, 10), money(line.Amount))
		}
		for _, share := range invoice.Shares {
			add("usage", share, make([]string, len(lineColumns))...)
		}
	}
	return sheet.Write(w, rows)
}
