package audit

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"slices"

	"bulkhead/internal/sheet"
)

// exportPage is small because each record may hold MaxArgsBytes.
const exportPage = 250

// pages calls use with every record that the query selects and that exists now,
// oldest first. The first call comes only if the query is good, and may be empty.
func (t *Trail) pages(ctx context.Context, tenantID string, q Query, use func([]Record) error) error {
	if err := t.Flush(ctx); err != nil {
		return err
	}
	if end := t.stored.Load().Chains[tenantID].Head.Seq + 1; q.Before == 0 || q.Before > end {
		q.Before = end
	}
	for q.OldestFirst, q.Limit = true, exportPage; ; {
		records, err := t.search(ctx, tenantID, q)
		if err == nil {
			err = use(records)
		}
		if err != nil || len(records) < exportPage {
			return err
		}
		q.After = records[len(records)-1].Seq
	}
}

// WriteJSONL writes the records that a query selects, one on each line.
func (t *Trail) WriteJSONL(ctx context.Context, w io.Writer, tenantID string, q Query) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return t.pages(ctx, tenantID, q, func(records []Record) error {
		for _, r := range records {
			if err := encoder.Encode(r); err != nil {
				return err
			}
		}
		return nil
	})
}

// WriteCSV writes them for a spreadsheet, which takes no cell for a formula.
func (t *Trail) WriteCSV(ctx context.Context, w io.Writer, tenantID string, q Query) error {
	rows := [][]string{append(slices.Clone(columns), "action", "mac")}
	return t.pages(ctx, tenantID, q, func(records []Record) error {
		for _, r := range records {
			rows = append(rows, append(r.values(), r.Action, base64.StdEncoding.EncodeToString(r.MAC)))
		}
		err := sheet.Write(w, rows)
		rows = rows[:0]
		return err
	})
}
