package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"bulkhead/backup"
	"bulkhead/cluster/transfer"
	"bulkhead/internal/postgres"
	"bulkhead/internal/undo"
	"bulkhead/migrations"
	"bulkhead/runtime/host"
)

// lockName is the file that serve holds locked. It says which database serve uses.
const (
	lockName        = "serve.lock"
	outsideDatabase = "outside database\n"
)

// claimDataDir makes the data folder, and keeps a second serve out of it.
func (s storage) claimDataDir(stop *undo.Stack) (host.Instance, error) {
	if err := os.MkdirAll(s.dataDir, 0o700); err != nil {
		return host.Instance{}, fmt.Errorf("create the data folder: %w", err)
	}
	path := filepath.Join(s.dataDir, lockName)
	lock, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return host.Instance{}, err
	}
	stop.Push(lock.Close)
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return host.Instance{}, fmt.Errorf("another Bulkhead is serving from %s; stop it, or choose another folder with --data-dir", s.dataDir)
	}
	var content []byte
	if s.databaseURL != "" {
		content = []byte(outsideDatabase)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return host.Instance{}, err
	}
	return host.NewInstance(s.dataDir)
}

// claimDatabase keeps a serve with another data folder out of an outside database,
// where each would take the other's builds and sessions for a crash's leftovers.
func (p *front) claimDatabase(ctx context.Context, db *postgres.DB) error {
	if p.databaseURL == "" {
		return nil
	}
	pooled, err := db.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	p.stop.Do(func() { _ = conn.Close(context.WithoutCancel(ctx)) })
	// The wait is for the server to notice that a killed run's connection has gone.
	if _, err := conn.Exec(ctx, `SET lock_timeout = '3s'; SELECT pg_advisory_lock(hashtext('bulkhead serve'))`); err != nil {
		return fmt.Errorf("another Bulkhead is serving from this database; stop it, or give this one a database of its own: %w", err)
	}
	return nil
}

// usesOutsideDatabase keeps an admin command from quietly making a second database.
func usesOutsideDatabase(dataDir string) bool {
	content, _ := os.ReadFile(filepath.Join(dataDir, lockName))
	return string(content) == outsideDatabase
}

// openDatabase migrates it. For a cluster it also writes the keys to the data folder.
func openDatabase(ctx context.Context, where storage, log *slog.Logger) (*postgres.DB, error) {
	key, err := where.key()
	if !where.clustered() {
		err = backup.CheckFinished(where.dataDir)
	}
	if err != nil {
		return nil, err
	}
	db, err := postgres.Open(ctx, postgres.Config{DataDir: where.dataDir, URL: where.databaseURL, Log: log})
	if err != nil {
		return nil, err
	}
	switch err = migrations.Apply(ctx, db.SQL); {
	case err != nil:
	case where.clustered():
		err = transfer.FetchKeys(ctx, db, key, where.dataDir)
	default:
		err = refuseClusters(ctx, db)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func refuseClusters(ctx context.Context, db *postgres.DB) error {
	is, err := transfer.IsCluster(ctx, db)
	if is {
		return errors.New("this database is a cluster's: give its --cluster-key, or to serve it from one host, restore its backup there")
	}
	return err
}
