package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"bulkhead/audit"
	"bulkhead/cluster"
	"bulkhead/cluster/transfer"
	"bulkhead/cmd/bulkhead/client"
	"bulkhead/internal/postgres"
)

func newAuditCommand() *cobra.Command {
	var where storage
	var asJSON bool
	verify := &cobra.Command{
		Use:   "verify",
		Short: "Check that no audit record was edited, added or removed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A mistyped folder must not get a new database, with nothing wrong in it.
			if _, err := os.Stat(filepath.Join(where.dataDir, audit.KeyFile)); errors.Is(err, os.ErrNotExist) && !where.clustered() {
				return fmt.Errorf("%s has no %s: name the folder that Bulkhead serves from with --data-dir", where.dataDir, audit.KeyFile)
			}
			return withDatabase(cmd, where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				reports, err := where.verifyTrail(ctx, db)
				if err != nil {
					return err
				}
				return printReports(cmd, reports, asJSON)
			})
		},
	}
	verify.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each tenant")
	parent := &cobra.Command{Use: "audit", Short: "Follow the audit trail, or check it"}
	where.addFlags(verify.Flags())
	where.addClusterFlags(verify.Flags())
	parent.AddCommand(verify, client.AuditCommand())
	return parent
}

func (s storage) verifyTrail(ctx context.Context, db *postgres.DB) ([]audit.Report, error) {
	if !s.clustered() {
		return audit.Verify(ctx, db.Pool, s.dataDir)
	}
	key, errKey := s.key()
	scratch, err := os.MkdirTemp(s.dataDir, "verify")
	if err = cmp.Or(errKey, err); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	return audit.VerifyShards(ctx, db.Pool, s.dataDir, func() ([]string, error) {
		return transfer.FetchShards(ctx, cluster.Files{DB: db.Pool, Key: key}, scratch, audit.HeadsPath)
	})
}

func printReports(cmd *cobra.Command, reports []audit.Report, asJSON bool) (err error) {
	out, broken := cmd.OutOrStdout(), 0
	for _, report := range reports {
		broken += min(len(report.Problems), 1)
		switch {
		case asJSON:
			err = json.NewEncoder(out).Encode(report)
		case len(report.Problems) == 0:
			_, err = fmt.Fprintf(out, "%s: ok, %d records\n", report.Tenant, report.Records)
		default:
			for _, problem := range report.Problems {
				_, err = fmt.Fprintf(out, "%s: %s\n", report.Tenant, problem)
			}
		}
	}
	if broken > 0 {
		return fmt.Errorf("the audit trail was tampered with, for %d of %d tenants", broken, len(reports))
	}
	return err
}
