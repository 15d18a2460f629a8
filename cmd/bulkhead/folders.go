package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"bulkhead/audit"
	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/postgres"
	"bulkhead/servers/hostfolders"
	"bulkhead/tenants"
)

// newFoldersCommand keeps the host folders that a tenant's mounts may copy. Each subcommand prints them.
func newFoldersCommand(where *storage) *cobra.Command {
	group := &cobra.Command{Use: "folders", Short: "Say which of this host's folders a tenant's servers may have copies of"}
	add := func(use, short string, count int, change func(ctx context.Context, f hostfolders.Folders, tenantID, path string) error) {
		group.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(count), RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, log *slog.Logger) error {
				store, folders := tenants.NewStore(db.Gorm, log), hostfolders.Folders{DB: db.Gorm}
				defer store.Close()
				tenant, err := store.TenantBySlug(ctx, args[0])
				if err == nil && change != nil {
					path := filepath.Clean(args[1])
					if err = changeFolders(ctx, folders, where.dataDir, path, func() error { return change(ctx, folders, tenant.ID, path) }); err == nil {
						err = audit.Leave(where.dataDir, tenant.ID, "admin folders "+cmd.Name(), "The host folder "+path)
					}
				}
				if err != nil {
					return err
				}
				list, err := folders.List(ctx, tenant.ID)
				if err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"tenant": tenant.Slug, "folders": append([]hostfolders.HostFolder{}, list...)})
			})
		}})
	}
	add("list TENANT", "Print a tenant's approved folders", 1, nil)
	add("approve TENANT PATH", "Let a tenant's mounts copy a folder, or anything in it", 2, func(ctx context.Context, f hostfolders.Folders, tenantID, path string) error {
		return f.Approve(ctx, tenantID, path, where.dataDir)
	})
	add("revoke TENANT PATH", "Refuse a folder to later builds", 2, func(ctx context.Context, f hostfolders.Folders, tenantID, path string) error {
		return f.Revoke(ctx, tenantID, path)
	})
	return group
}

// changeFolders makes a change to one path in the database, and then to the supervisor's own list.
func changeFolders(ctx context.Context, folders hostfolders.Folders, dataDir, path string, change func() error) error {
	if err := change(); err != nil {
		return err
	}
	list := supervisor.Folders(dataDir)
	stored, err := folders.Paths(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(list.Seed(stored), list.Set(path, slices.Contains(stored, path)))
}
