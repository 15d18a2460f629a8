package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"bulkhead/audit"
	"bulkhead/backup"
	"bulkhead/internal/postgres"
)

func newBackupCommand() *cobra.Command {
	var where storage
	var recipients []string
	source := backup.Source{Release: version}
	cmd := &cobra.Command{
		Use:   "backup FILE|-",
		Short: "Write the database, the keys and all user data to one file, whether or not serve is running",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if len(recipients) > 0 {
				if source.Recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(recipients, "\n"))); err != nil {
					return errors.New("--encrypt-to must be an age public key, which starts with age1")
				}
			}
			if where.clustered() {
				return backUpCluster(cmd, where, source, args[0])
			}
			if err := checkBackup(where, args[0]); err != nil {
				return err
			}
			// It is not migrated, so that a new release can back up before its first start.
			if source.DB, err = postgres.Open(cmd.Context(), postgres.Config{DataDir: where.dataDir, URL: where.databaseURL, Log: warnings(cmd)}); err != nil {
				return err
			}
			source.DataDir = where.dataDir
			source.Describe = func(path string) string { return describeDrive(cmd.Context(), source.DB, path) }
			source.Hold = func(ctx context.Context) ([]string, func(), error) {
				return freezeData(ctx, where.dataDir, source.Describe)
			}
			return errors.Join(writeBackup(cmd, source, args[0]), source.DB.Close())
		},
	}
	where.addFlags(cmd.Flags())
	where.addClusterFlags(cmd.Flags())
	cmd.Flags().StringSliceVar(&recipients, "encrypt-to", nil, "an age public key (repeats); without one, whoever has the file has every secret")
	cmd.Flags().BoolVar(&source.WithoutImages, "without-images", false, "leave out installed servers, which a restored instance then builds from their locks")
	return cmd
}

func warnings(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func checkBackup(where storage, path string) error {
	if _, err := os.Stat(filepath.Join(where.dataDir, audit.KeyFile)); err != nil {
		return fmt.Errorf("name the folder that Bulkhead serves from with --data-dir, and run this as root: %w", err)
	}
	if where.databaseURL == "" && usesOutsideDatabase(where.dataDir) {
		return fmt.Errorf("%s was last served with an outside database: pass the same --database-url", where.dataDir)
	}
	dir, _ := filepath.Abs(where.dataDir)
	if file, _ := filepath.Abs(path); path != "-" && strings.HasPrefix(file, dir+"/") {
		return errors.New("write the backup outside the data folder, or the next one would contain it")
	}
	return backup.CheckFinished(where.dataDir)
}

// writeBackup replaces a file only with a whole backup.
func writeBackup(cmd *cobra.Command, source backup.Source, path string) error {
	if path == "-" {
		_, err := backup.Take(cmd.Context(), source, cmd.OutOrStdout())
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a file: name one, or - for standard output", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	done, err := backup.Take(cmd.Context(), source, file)
	if err == nil {
		err = file.CloseAtomicallyReplace()
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(cmd.OutOrStdout()).Encode(done)
}

func newRestoreCommand() *cobra.Command {
	var where storage
	var identity string
	cmd := &cobra.Command{
		Use:   "restore FILE|-",
		Short: "Fill an empty data folder or a cluster's empty bucket, and an empty database, from a backup",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			to := backup.Target{DataDir: where.dataDir, DatabaseURL: where.databaseURL, Log: warnings(cmd)}
			if identity != "" {
				text, err := os.ReadFile(identity)
				if err != nil {
					return fmt.Errorf("--identity: %w", err)
				}
				if to.Identities, err = age.ParseIdentities(strings.NewReader(string(text))); err != nil {
					return fmt.Errorf("--identity: %s is not a file of age keys", identity) // The parser might quote one.
				}
			}
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer func() { _ = file.Close() }() // It is only read.
				in = file
			}
			restore := backup.Restore
			if where.clustered() {
				restore = where.restoreCluster
			}
			done, err := restore(cmd.Context(), in, to)
			if err == nil && where.databaseURL != "" && !where.clustered() {
				err = os.WriteFile(filepath.Join(where.dataDir, lockName), []byte(outsideDatabase), 0o600)
			}
			if err != nil {
				return err
			}
			return json.NewEncoder(cmd.OutOrStdout()).Encode(done)
		},
	}
	where.addFlags(cmd.Flags())
	where.addClusterFlags(cmd.Flags())
	cmd.Flags().StringVar(&identity, "identity", "", "a file with the age key of an encrypted backup")
	return cmd
}
