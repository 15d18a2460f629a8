package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"bulkhead/audit"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/firecracker"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

var (
	driverVersions = map[string]sandbox.Versions{gvisor.Name: gvisor.Versions, firecracker.Name: firecracker.Versions}
	recoverers     = map[string]sandbox.Recover{gvisor.Name: gvisor.Recover, firecracker.Name: firecracker.Recover}
)

func (s storage) trust() state.Trust {
	return state.Trust{StateDir: s.dataDir, Drivers: driverVersions}
}

// newRuntimesCommand is about the state that older runtimes made. Each subcommand prints all of it.
func newRuntimesCommand(where *storage) *cobra.Command {
	group := &cobra.Command{Use: "runtimes", Short: "Keep sleeping state and snapshots from running under a gVisor or Firecracker that is no longer trusted"}
	add := func(use, short string, count int, change func(ctx context.Context, args []string) error) {
		group.AddCommand(&cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(count), RunE: func(cmd *cobra.Command, args []string) error {
			return withDatabase(cmd, *where, func(ctx context.Context, db *postgres.DB, _ *slog.Logger) error {
				if err := change(ctx, args); err != nil {
					return err
				}
				report, err := reportRuntimes(ctx, db, where.trust())
				if err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			})
		}})
	}
	add("list", "Print the lowest trusted versions, and the state that is older", 0, func(context.Context, []string) error { return nil })
	add("trust DRIVER VERSION", "Set the lowest trusted version of a driver", 2, func(_ context.Context, args []string) error {
		return where.trust().SetLowest(args[0], args[1])
	})
	add("allow STATE", "Let an older state wake", 1, func(_ context.Context, args []string) error {
		tenantID, err := where.trust().Allow(args[0])
		if err != nil {
			return err
		}
		return audit.Leave(where.dataDir, tenantID, "admin runtimes allow", "The state "+args[0]+" may wake under a runtime that is no longer trusted.")
	})
	add("recover STATE FILE", "Write a state's files to a gzipped tar, without running it", 2, func(ctx context.Context, args []string) error {
		tenantID, err := where.trust().Inspect(args[0], func(driver, snapshot, programs string) error {
			return recoverFiles(ctx, driver, snapshot, programs, args[1])
		})
		if err != nil {
			return err
		}
		return audit.Leave(where.dataDir, tenantID, "admin runtimes recover", "The files of the state "+args[0]+" were copied out.")
	})
	return group
}

func recoverFiles(ctx context.Context, driver, snapshot, programs, path string) error {
	read := recoverers[driver]
	if read == nil {
		return fmt.Errorf("the state is of the driver %.40q, which this release doesn't have", driver)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	compressed := gzip.NewWriter(file)
	archive := tar.NewWriter(compressed)
	if err := read(ctx, snapshot, programs, archive); err != nil {
		return err
	}
	if err := errors.Join(archive.Close(), compressed.Close()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

type runtimesReport struct {
	LowestTrusted map[string]string `json:"lowest_trusted"`
	Older         []olderState      `json:"older"`
}

type olderState struct {
	state.Older
	Slug string `json:"tenant"`
	// Of is a server's name, or the ID of a sandbox or a snapshot of the API's.
	Of string `json:"of"`
}

func reportRuntimes(ctx context.Context, db *postgres.DB, trust state.Trust) (report runtimesReport, err error) {
	report = runtimesReport{map[string]string{}, []olderState{}}
	for driver := range trust.Drivers {
		if report.LowestTrusted[driver], err = trust.Lowest(driver); err != nil {
			return report, err
		}
	}
	states, err := trust.Untrusted()
	for _, found := range states {
		older := olderState{Older: found}
		err = errors.Join(err, db.Pool.QueryRow(ctx, `SELECT coalesce((SELECT slug FROM tenants WHERE id = $1), ''), coalesce(
			(SELECT name FROM servers WHERE tenant_id = $1 AND id::text = $2),
			(SELECT id FROM api_sandboxes WHERE tenant_id = $1 AND state_id = $3),
			(SELECT id FROM sandbox_snapshots WHERE tenant_id = $1 AND state_id = $3), '')`, found.Tenant, found.Owner, found.ID).Scan(&older.Slug, &older.Of))
		report.Older = append(report.Older, older)
	}
	return report, err
}

// warnOfUntrusted tells the operator what waits for their word, as after an upgrade.
func (p *workerRole) warnOfUntrusted(driver sandbox.DriverInfo) {
	trust := storage{dataDir: p.dir}.trust()
	if lowest, err := trust.Lowest(driver.Name); err != nil || lowest != driver.Versions.First {
		if older, err := trust.Untrusted(); len(older) > 0 || err != nil {
			p.log.Warn("Some sleeping state was made by a runtime that is no longer trusted. Run `bulkhead admin runtimes list`", "states", len(older), "error", err)
		}
	}
}
