package migrations

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"

	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/rivermigrate"
)

// Versions are the migrations that a database has had. It is part of a backup's format.
type Versions struct {
	// Schema lists them all, since a release may add a lower number than its highest.
	Schema []int64 `json:"schema"`
	Queue  int     `json:"queue"`
}

type migrators struct {
	schema *goose.Provider
	queue  *rivermigrate.Migrator[*sql.Tx]
}

func newMigrators(db *sql.DB) (m migrators, err error) {
	if m.schema, err = goose.NewProvider(goose.DialectPostgres, db, files, goose.WithDisableGlobalRegistry(true), goose.WithAllowOutofOrder(true)); err != nil {
		return m, fmt.Errorf("read the migrations: %w", err)
	}
	if m.queue, err = rivermigrate.New(riverdatabasesql.New(db), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return m, fmt.Errorf("read the job queue's migrations: %w", err)
	}
	return m, nil
}

// know refuses the versions of a newer release.
func (m migrators) know(v Versions) error {
	for _, version := range v.Schema {
		if !slices.ContainsFunc(m.schema.ListSources(), func(s *goose.Source) bool { return s.Version == version }) {
			return fmt.Errorf("the database has had migration %d, which this Bulkhead does not know: run the newer release that wrote it", version)
		}
	}
	if v.Queue > len(m.queue.AllVersions()) {
		return fmt.Errorf("the database's job queue has version %d, which this Bulkhead does not know: run the newer release that wrote it", v.Queue)
	}
	return nil
}

// Applied reads a database's versions, and writes nothing.
func Applied(ctx context.Context, db *sql.DB) (v Versions, err error) {
	var hasSchema, hasQueue bool
	err = db.QueryRowContext(ctx, `SELECT to_regclass('goose_db_version') IS NOT NULL, to_regclass('river_migration') IS NOT NULL`).Scan(&hasSchema, &hasQueue)
	if err == nil && hasQueue {
		err = db.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM river_migration`).Scan(&v.Queue)
	}
	if err != nil || !hasSchema {
		return v, err
	}
	rows, err := db.QueryContext(ctx, `SELECT DISTINCT version_id FROM goose_db_version WHERE version_id > 0 ORDER BY 1`)
	if err != nil {
		return v, err
	}
	defer func() { _ = rows.Close() }() // Err reports it.
	for rows.Next() {
		var version int64
		if err := rows.Scan(&version); err != nil {
			return v, err
		}
		v.Schema = append(v.Schema, version)
	}
	return v, rows.Err()
}

// ApplyExactly gives a database the schema of an earlier release, or of this one, so
// that a backup's rows fit it. If it refuses, it has changed nothing.
func ApplyExactly(ctx context.Context, db *sql.DB, want Versions) error {
	m, err := newMigrators(db)
	if err == nil {
		err = m.know(want)
	}
	if err != nil {
		return err
	}
	has, err := Applied(ctx, db)
	if err != nil {
		return err
	}
	if has.Queue > want.Queue || slices.ContainsFunc(has.Schema, func(v int64) bool { return !slices.Contains(want.Schema, v) }) {
		return fmt.Errorf("the database already has a newer schema than the backup's: use an empty one")
	}
	if has.Queue < want.Queue {
		if _, err := m.queue.Migrate(ctx, rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{TargetVersion: want.Queue}); err != nil {
			return fmt.Errorf("migrate the job queue: %w", err)
		}
	}
	for _, version := range want.Schema {
		if !slices.Contains(has.Schema, version) {
			if _, err := m.schema.ApplyVersion(ctx, version, true); err != nil {
				return fmt.Errorf("migrate the database: %w", err)
			}
		}
	}
	return nil
}
