package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"bulkhead/backup"
	"bulkhead/cluster"
	"bulkhead/cluster/transfer"
	"bulkhead/internal/postgres"
	"bulkhead/migrations"
	"bulkhead/sandboxes/stored"
)

// publishPatience is how long a backup waits for the data folders to reach the bucket.
const publishPatience = 30 * time.Minute

// withScratch calls use with a cluster whose DB is not set. Its Scratch is in the data folder, and removed afterwards.
func (s storage) withScratch(ctx context.Context, log *slog.Logger, use func(transfer.Cluster) error) (err error) {
	c := transfer.Cluster{Log: log}
	if c.Key, err = s.key(); err != nil {
		return err
	}
	if c.Bucket, err = s.openBucket(ctx); err != nil {
		return err
	}
	if err = os.MkdirAll(s.dataDir, 0o700); err == nil {
		c.Scratch, err = os.MkdirTemp(s.dataDir, "scratch")
	}
	if err != nil {
		return fmt.Errorf("--data-dir must have room for all of the backup's files: %w", err)
	}
	return errors.Join(use(c), os.RemoveAll(c.Scratch))
}

func backUpCluster(cmd *cobra.Command, where storage, source backup.Source, path string) error {
	ctx := cmd.Context()
	return where.withScratch(ctx, warnings(cmd), func(c transfer.Cluster) (err error) {
		if c.DB, err = postgres.Open(ctx, postgres.Config{URL: where.databaseURL, Log: c.Log}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.DB.Close()) }()
		if is, err := transfer.IsCluster(ctx, c.DB); !is {
			return errors.Join(errors.New("the database is not one that a cluster has served from"), err)
		}
		pooled, err := c.DB.Pool.Acquire(ctx)
		if err != nil {
			return err
		}
		holder := pooled.Hijack()
		defer func() { _ = holder.Close(context.WithoutCancel(ctx)) }()
		if err := stored.HoldObjects(ctx, holder); err != nil {
			return err
		}
		if err := where.publishFolders(ctx, c); err != nil {
			return fmt.Errorf("copy the data folders to the bucket: %w", err)
		}
		source.DB, source.DataDir, source.LeaveOut = c.DB, c.Scratch, transfer.Tables
		source.Fill = func(ctx context.Context, tx pgx.Tx, dir string) error {
			return c.Export(ctx, tx, dir, !source.WithoutImages)
		}
		return writeBackup(cmd, source, path)
	})
}

// publishFolders fails rather than let a backup have a data folder from long ago.
func (s storage) publishFolders(ctx context.Context, c transfer.Cluster) error {
	ctx, cancel := context.WithTimeout(ctx, publishPatience)
	defer cancel()
	held, errHeld := stored.Index{DB: c.DB.Pool}.Held(ctx)
	fronts, err := cluster.Members(ctx, c.DB.Pool)
	switch err = cmp.Or(errHeld, err); {
	case err != nil || len(held) == 0:
		return err
	case len(fronts) == 0:
		return fmt.Errorf("the newest copies of %d are on workers, and no front is running", len(held))
	}
	return s.askRunningShards(ctx, c.DB, publishFolders)
}

// restoreCluster restores as for one host, into a scratch folder, and then moves that into the cluster.
func (s storage) restoreCluster(ctx context.Context, in io.Reader, to backup.Target) (done backup.Summary, err error) {
	err = s.withScratch(ctx, to.Log, func(c transfer.Cluster) (err error) {
		if objects, err := c.Bucket.List(ctx, ""); err != nil || len(objects) > 0 {
			return cmp.Or(err, fmt.Errorf("%s is not empty, and a restore overwrites nothing: choose another prefix", s.store))
		}
		to.DataDir = filepath.Join(c.Scratch, "data")
		if done, err = backup.Restore(ctx, in, to); err != nil {
			return err
		}
		if c.DB, err = postgres.Open(ctx, postgres.Config{URL: s.databaseURL, Log: c.Log}); err == nil {
			if err = migrations.Apply(ctx, c.DB.SQL); err == nil {
				err = c.Import(ctx, to.DataDir)
			}
			err = errors.Join(err, c.DB.Close())
		}
		if err != nil {
			return fmt.Errorf("the restore did not finish, so begin again with a new database and an empty prefix: %w", err)
		}
		return nil
	})
	return done, err
}
