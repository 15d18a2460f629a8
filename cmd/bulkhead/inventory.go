package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"bulkhead/guardrail"
	"bulkhead/internal/postgres"
	"bulkhead/servers/inventory"
	"bulkhead/servers/scan"
	"bulkhead/tenants"
)

func newInventoryCommand(where *storage) *cobra.Command {
	var asJSON, asCycloneDX bool
	var tenant string
	cmd := &cobra.Command{
		Use:   "inventory",
		Short: "List every tenant's packages, dependencies included",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, log *slog.Logger) error {
				all, err := inventory.Read(ctx, db.Gorm)
				if err == nil && tenant != "" {
					store := tenants.NewStore(db.Gorm, log)
					defer store.Close()
					_, err = store.TenantBySlug(ctx, tenant)
					all = all.OfTenant(tenant)
				}
				switch {
				case err != nil:
					return err
				case asJSON:
					return json.NewEncoder(cmd.OutOrStdout()).Encode(all)
				case asCycloneDX:
					return all.WriteCycloneDX(cmd.OutOrStdout())
				}
				return printInventory(cmd.OutOrStdout(), all)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	cmd.Flags().BoolVar(&asCycloneDX, "cyclonedx", false, "print it as a CycloneDX bill of materials")
	cmd.Flags().StringVar(&tenant, "tenant", "", "list only this tenant's")
	cmd.MarkFlagsMutuallyExclusive("json", "cyclonedx")
	return cmd
}

func usersOf(uses []inventory.Use) []string {
	names := []string{}
	for _, use := range uses {
		names = append(names, use.Tenant+"/"+use.Server)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func printInventory(out io.Writer, all inventory.Inventory) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells { // Packages' authors chose these.
			cells[i] = strings.Join(strings.Fields(scan.Visible(cmp.Or(cell, "-"))), " ")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports it.
	}
	row("PACKAGE", "VERSION", "NEWER", "LAST USE", "NOTES", "SERVERS")
	for _, p := range all.Packages {
		var notes []string
		for note, applies := range map[string]bool{"BLOCKED": p.Blocked != nil, "dependency": !p.Direct(), "maintainers changed": p.MaintainersChanged()} {
			if applies {
				notes = append(notes, note)
			}
		}
		slices.Sort(notes)
		used := "never"
		if p.LastUsedAt != nil {
			used = p.LastUsedAt.UTC().Format(time.DateOnly)
		}
		row(p.Ecosystem+":"+p.Name, p.Version, p.Newer, used, strings.Join(notes, ", "), strings.Join(usersOf(p.Uses), ", "))
	}
	return table.Flush()
}

func newBlockCommands(where *storage) []*cobra.Command {
	var reason string
	command := func(verb, short string, change func(context.Context, *guardrail.Store, inventory.Key) error) *cobra.Command {
		return &cobra.Command{Use: verb + " [ECOSYSTEM:]PACKAGE[@VERSION]", Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
			key, err := inventory.ParseBlock(args[0])
			if err != nil {
				return err
			}
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				store := guardrail.NewStore(db.Gorm)
				if err := change(ctx, store, key); err != nil {
					return err
				}
				all, err := inventory.Read(ctx, db.Gorm)
				uses, told := all.Stopped(inventory.Block{Key: key}), map[string]bool{}
				for _, use := range uses {
					if !told[use.TenantID] {
						told[use.TenantID], err = true, cmp.Or(err, where.record(ctx, db, use.TenantID, "admin "+verb, strings.TrimSpace(key.Spec()+". "+reason)))
					}
				}
				if err = cmp.Or(err, where.awaitGuardrails(ctx, db, store)); err != nil {
					return err
				}
				if verb == "block" && len(uses) == 0 {
					cmd.PrintErrf("No server has %s, so nothing has stopped. It can't be installed from now on.\n", key.Spec())
					for _, other := range all.Resembling(key) {
						cmd.PrintErrf("Did you mean %q?\n", other.Spec())
					}
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{verb + "ed": key.Spec(), "servers": usersOf(uses)})
			})
		}}
	}
	block := command("block", "Stop every server that is or depends on a package, and refuse its builds", func(ctx context.Context, store *guardrail.Store, key inventory.Key) error {
		return store.Block(ctx, key, reason)
	})
	block.Flags().StringVar(&reason, "reason", "", "what tenants and callers are told")
	return []*cobra.Command{block, command("unblock", "Lift a block. Its servers come back with their data", func(ctx context.Context, store *guardrail.Store, key inventory.Key) error {
		return store.Unblock(ctx, key)
	})}
}
