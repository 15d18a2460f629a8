package main

import (
	"context"
	"encoding/json"
	"log/slog"

	"github.com/spf13/cobra"

	"bulkhead/catalog"
	"bulkhead/cmd/bulkhead/client"
	"bulkhead/internal/postgres"
)

// newCatalogCommand is the operator's side of the catalog. Each subcommand prints JSON.
func newCatalogCommand(where *storage) *cobra.Command {
	group := &cobra.Command{Use: "catalog", Short: "Add to the catalog that tenants install from, or hold them to an approved list"}
	add := func(use, short string, args cobra.PositionalArgs, run func(context.Context, *catalog.Catalog, []string) (any, error)) *cobra.Command {
		command := &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				result, err := run(ctx, catalog.New(db.Gorm), args)
				if err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
			})
		}}
		group.AddCommand(command)
		return command
	}
	var token string
	add("sync URL", "Replace a registry's entries with what it lists now", cobra.ExactArgs(1), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		return l.Sync(ctx, args[0], token)
	}).Flags().StringVar(&token, "registry-token", "", "a bearer token for the registry")
	add("publish FILE", "Make an entry of each server in a file that import reads", cobra.ExactArgs(1), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		data, err := client.ReadInput(group.InOrStdin(), args[0])
		if err != nil {
			return nil, err
		}
		ids, warnings, err := l.Publish(ctx, data)
		return map[string]any{"entries": ids, "warnings": warnings}, err
	})
	add("remove ENTRY|URL", "Remove a published entry, or all of a registry's", cobra.ExactArgs(1), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		removed, err := l.Remove(ctx, args[0])
		return map[string]any{"removed": removed}, err
	})
	add("approved", "Print the approved list", cobra.NoArgs, func(ctx context.Context, l *catalog.Catalog, _ []string) (any, error) {
		return approvedList(ctx, l, nil)
	})
	add("approve ENTRY...", "Put entries on the approved list, at their present versions", cobra.MinimumNArgs(1), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		return approvedList(ctx, l, l.Approve(ctx, args...))
	})
	add("unapprove ENTRY", "Take an entry off the approved list", cobra.ExactArgs(1), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		return approvedList(ctx, l, l.Unapprove(ctx, args[0]))
	})
	add("restrict on|off", "Set whether tenants may add only what is approved", cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs), func(ctx context.Context, l *catalog.Catalog, args []string) (any, error) {
		return approvedList(ctx, l, l.Restrict(ctx, args[0] == "on"))
	}).ValidArgs = []string{"on", "off"}
	return group
}

// approvedList describes the list after a change, unless that failed.
func approvedList(ctx context.Context, l *catalog.Catalog, changeErr error) (any, error) {
	if changeErr != nil {
		return nil, changeErr
	}
	restricted, err := l.Restricted(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := l.Approved(ctx)
	sources := map[string]any{}
	for _, entry := range entries {
		sources[entry.ID] = entry.Definition.Source
	}
	return map[string]any{"restricted": restricted, "approved": sources}, err
}
