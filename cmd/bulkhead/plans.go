package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	strict "github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"bulkhead/billing"
	"bulkhead/cmd/bulkhead/client"
	"bulkhead/internal/postgres"
	"bulkhead/tenants"
)

// newPlanCommand is the operator's side of billing. Each subcommand prints the plans as JSON.
func newPlanCommand(where *storage) *cobra.Command {
	group := &cobra.Command{Use: "plan", Short: "Define plans, with prices and limits, and put tenants on them"}
	add := func(use, short string, args int, change func(context.Context, *postgres.DB, []string) error) {
		group.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args), RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				if err := change(ctx, db, args); err != nil {
					return err
				}
				plans, err := billing.NewPlans(db.Pool).List(ctx)
				if err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"plans": plans})
			})
		}})
	}
	add("list", "Print the plans", 0, func(context.Context, *postgres.DB, []string) error { return nil })
	add("put FILE", "Add or replace the plan in a JSON file, or - for standard input", 1, func(ctx context.Context, db *postgres.DB, args []string) error {
		data, err := client.ReadInput(group.InOrStdin(), args[0])
		if err != nil {
			return err
		}
		var plan billing.Plan
		if err := strict.Unmarshal(data, &plan, strict.RejectUnknownMembers(true)); err != nil {
			return fmt.Errorf("%s is not a plan: %w", args[0], err)
		}
		_, err = billing.NewPlans(db.Pool).Put(ctx, plan)
		return err
	})
	add("delete PLAN", "Delete a plan that no tenant is on", 1, func(ctx context.Context, db *postgres.DB, args []string) error {
		return billing.NewPlans(db.Pool).Delete(ctx, args[0])
	})
	add("assign TENANT PLAN", "Put a tenant on a plan, from now on", 2, func(ctx context.Context, db *postgres.DB, args []string) error {
		store := tenants.NewStore(db.Gorm, nil)
		defer store.Close()
		tenant, err := store.TenantBySlug(ctx, args[0])
		if err != nil {
			return err
		}
		if err := billing.NewPlans(db.Pool).Assign(ctx, tenant.ID, args[1]); err != nil {
			return err
		}
		return where.record(ctx, db, tenant.ID, "admin plan assign", fmt.Sprintf("The tenant was put on the plan %q.", args[1]))
	})
	return group
}

func newInvoicesCommand(where *storage) *cobra.Command {
	return &cobra.Command{
		Use: "invoices MONTH", Short: "Print every tenant's invoice for a month, such as 2026-12, as CSV by server and key", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			month, err := billing.ParseMonth(args[0])
			if err != nil {
				return err
			}
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				invoices, err := billing.NewPlans(db.Pool).InvoicesOf(ctx, month)
				if err != nil {
					return err
				}
				return billing.WriteCSV(cmd.OutOrStdout(), invoices...)
			})
		},
	}
}
