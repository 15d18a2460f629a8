package audit

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"bulkhead/internal/keyfile"
)

// maxProblems bounds what is listed for one tenant.
const maxProblems = 20

// Report is the state of one tenant's chain.
type Report struct {
	// Tenant is its name, or its ID if the database has lost it.
	Tenant   string   `json:"tenant"`
	Records  int64    `json:"records"`
	Problems []string `json:"problems"`
}

func (r *Report) problem(format string, args ...any) {
	switch {
	case len(r.Problems) < maxProblems:
		r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
	case len(r.Problems) == maxProblems:
		r.Problems = append(r.Problems, "and more")
	}
}

func span(first, last int64) string {
	if first == last {
		return fmt.Sprintf("record %d was", first)
	}
	return fmt.Sprintf("records %d to %d were", first, last)
}

// Verify checks every tenant's records against the key and the heads in the data
// folder. It changes nothing, and may run while the trail is open elsewhere.
func Verify(ctx context.Context, db *pgxpool.Pool, dataDir string) ([]Report, error) {
	return verify(ctx, db, dataDir, func() (heads, error) { return readHeads(filepath.Join(dataDir, Folder)) })
}

func verify(ctx context.Context, db *pgxpool.Pool, dataDir string, read func() (heads, error)) (reports []Report, err error) {
	key, err := keyfile.Read(filepath.Join(dataDir, KeyFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s has no %s: name the data folder that Bulkhead serves from", dataDir, KeyFile)
	}
	if err != nil {
		return nil, err
	}
	// A head is noted after its record is stored, and a floor before its records are
	// deleted. So heads are read before the snapshot is taken, and floors after.
	before, err := read()
	if err != nil {
		return nil, err
	}
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, `SELECT id::text, slug FROM tenants ORDER BY slug`)
		tenants, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct{ ID, Slug string }])
		if err != nil {
			return err
		}
		after, err := read()
		if err != nil {
			return err
		}
		for _, tenant := range tenants {
			report, err := verifyChain(ctx, tx, key, tenant.ID, after.Chains[tenant.ID].Floor, before.Chains[tenant.ID].Head)
			if err != nil {
				return err
			}
			report.Tenant = tenant.Slug
			reports = append(reports, report)
			delete(before.Chains, tenant.ID)
		}
		for _, id := range slices.Sorted(maps.Keys(before.Chains)) {
			if c := after.Chains[id]; !c.Deleted && c.Head.Seq > c.Floor.Seq {
				reports = append(reports, Report{Tenant: id, Problems: []string{span(c.Floor.Seq+1, c.Head.Seq) + " removed, with the tenant"}})
			}
		}
		return nil
	})
	return reports, err
}

func verifyChain(ctx context.Context, tx pgx.Tx, key []byte, tenantID string, last, head link) (Report, error) {
	report := Report{Problems: []string{}}
	rows, _ := tx.Query(ctx, selectRecords+` AND (seq > $2 OR seq < 1) ORDER BY seq`, tenantID, last.Seq)
	defer rows.Close()
	for rows.Next() {
		r, err := scanRecord(rows)
		if err != nil {
			return report, err
		}
		switch report.Records++; {
		case r.Seq < 1:
			report.problem("record %d was added", r.Seq)
			continue
		case r.Seq > last.Seq+1:
			report.problem("%s removed", span(last.Seq+1, r.Seq-1))
		case !hmac.Equal(r.seal(key, last.MAC), r.MAC) || r.Seq == head.Seq && !hmac.Equal(r.MAC, head.MAC):
			report.problem("record %d was edited or added", r.Seq)
		}
		last = link{r.Seq, r.MAC}
	}
	if last.Seq < head.Seq {
		report.problem("the trail is truncated: %s removed from its end", span(last.Seq+1, head.Seq))
	}
	return report, rows.Err()
}
