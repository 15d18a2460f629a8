package migrations_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"bulkhead/internal/postgres/pgtest"
	"bulkhead/migrations"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func TestProcessesMayMigrateTogether(t *testing.T) {
	db := pgtest.New(t)
	if err := db.Gorm.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public").Error; err != nil {
		t.Fatal(err)
	}
	var group errgroup.Group
	for range 4 {
		group.Go(func() error { return migrations.Apply(t.Context(), db.SQL) })
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if err := db.Gorm.Exec("SELECT FROM tenants, river_job").Error; err != nil {
		t.Fatal(err)
	}
}

func TestNewerDatabaseIsRefused(t *testing.T) {
	// A release may add a number below its highest.
	for _, version := range []int{9999, 6} {
		db := pgtest.New(t)
		if err := db.Gorm.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (?, true)", version).Error; err != nil {
			t.Fatal(err)
		}
		if err := migrations.Apply(t.Context(), db.SQL); err == nil || !strings.Contains(err.Error(), "newer release") {
			t.Fatalf("version %d gave %v", version, err)
		}
	}
}
