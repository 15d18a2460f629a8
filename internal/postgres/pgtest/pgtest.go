// Package pgtest gives each test a fresh, migrated database on a real
// PostgreSQL cluster that the whole test binary shares.
//
// A package that uses it needs this, which stops and removes the cluster:
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"bulkhead/internal/postgres"
	"bulkhead/migrations"
)

var (
	running atomic.Bool
	serial  atomic.Int64

	// start runs on first use, so tests that need no database don't pay for one.
	start = sync.OnceValue(startCluster)
	dir   string
	admin *postgres.DB
)

// Run runs the tests, removes the cluster and returns the exit status.
func Run(m interface{ Run() int }) int {
	running.Store(true)
	status := m.Run()
	var err error
	if admin != nil {
		err = admin.Close()
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return 1
	}
	return status
}

// New returns an empty, migrated database that is dropped when the test ends. Under -short it skips the test.
func New(t testing.TB) *postgres.DB {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs PostgreSQL")
	}
	if !running.Load() {
		t.Fatal("pgtest needs `func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }`")
	}
	if err := start(); err != nil {
		t.Fatalf("start PostgreSQL: %v", err)
	}
	ctx := context.Background()
	name := fmt.Sprintf("test_%d", serial.Add(1))
	if _, err := admin.Pool.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE migrated STRATEGY file_copy"); err != nil {
		// STRATEGY came with PostgreSQL 15; before it, copying files was the only way.
		if _, err := admin.Pool.Exec(ctx, "CREATE DATABASE "+name+" TEMPLATE migrated"); err != nil {
			t.Fatalf("create a database: %v", err)
		}
	}
	db, err := admin.Sibling(ctx, name)
	if err != nil {
		t.Fatalf("connect to the new database: %v", err)
	}
	t.Cleanup(func() {
		closeErr := db.Close()
		_, dropErr := admin.Pool.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)")
		if err := errors.Join(closeErr, dropErr); err != nil {
			t.Errorf("drop the database: %v", err)
		}
	})
	return db
}

func startCluster() (err error) {
	ctx := context.Background()
	if dir, err = os.MkdirTemp("", "bulkhead-pgtest-"); err != nil {
		return err
	}
	if admin, err = postgres.Open(ctx, postgres.Config{DataDir: dir, Log: slog.New(slog.DiscardHandler), Disposable: true}); err != nil {
		return err
	}
	if _, err := admin.Pool.Exec(ctx, "CREATE DATABASE migrated"); err != nil {
		return err
	}
	template, err := admin.Sibling(ctx, "migrated")
	if err != nil {
		return err
	}
	return errors.Join(migrations.Apply(ctx, template.SQL), template.Close())
}
