package store

import (
	"context"
	"database/sql"
	"errors"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/jsondoc"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
)

const (
	// keptBuilds is how many of a server's builds keep their log.
	keptBuilds = 10
	// keptVersions is how many of its newest versions are kept, beside the one
	// that serves. Each may hold its own 64 MiB of files.
	keptVersions = 50
)

// AddSource stores a recipe, with what it inherits from old, which is the source previous, if that isn't 0.
func AddSource(tx *gorm.DB, server ServerRow, r, old spec.Recipe, previous int64) (int64, error) {
	row := SourceRow{TenantID: server.TenantID, ServerID: server.ID, Summary: jsondoc.Encode(r.Summary())}
	if previous != 0 {
		var from SourceRow
		var lock install.Lock
		var installed install.Result
		err := errors.Join(tx.Select("lock", "install").Where("tenant_id = ?", server.TenantID).Take(&from, previous).Error, jsondoc.Decode(from.Lock, &lock), jsondoc.Decode(from.Install, &installed))
		if err != nil {
			return 0, err
		}
		lock, installed = r.Inherit(old, lock, installed)
		row.Lock, row.ResolvedVersion, row.Install = jsondoc.Encode(lock), lock.Version, jsondoc.Encode(installed)
	}
	err := createSource(tx, &row, r)
	return row.ID, err
}

// AddVersion adds the server's next version, drops those no longer kept, and queues its build.
func (s *Store) AddVersion(ctx context.Context, tx *gorm.DB, server *ServerRow, sourceID int64, fixed spec.Settings) error {
	server.Version++
	row := VersionRow{TenantID: server.TenantID, ServerID: server.ID, Number: server.Version, SourceID: sourceID, Settings: jsondoc.Encode(fixed)}
	if err := tx.Create(&row).Error; err != nil {
		return err
	}
	// One that still has a sandbox stays, or a block could not tell what that sandbox runs.
	err := tx.Exec(`DELETE FROM server_versions v WHERE tenant_id = ? AND server_id = ? AND number <= ? AND number <> ?
		AND NOT EXISTS (SELECT FROM published_versions WHERE server_id = v.server_id AND number = v.number)
		AND NOT EXISTS (SELECT FROM sandboxes WHERE tenant_id = v.tenant_id AND server_id = v.server_id AND version = v.number AND ended_at IS NULL)`,
		server.TenantID, server.ID, server.Version-keptVersions, server.ServingVersion).Error
	if err == nil {
		err = tx.Exec(`
			DELETE FROM server_sources src WHERE tenant_id = ? AND server_id = ?
			AND NOT EXISTS (SELECT FROM server_versions v WHERE v.source_id = src.id)`, server.TenantID, server.ID).Error
	}
	if err != nil {
		return err
	}
	return s.QueueNewest(ctx, tx, server, false)
}

// QueueNewest makes a new build the one that decides the server's status.
func (s *Store) QueueNewest(ctx context.Context, tx *gorm.DB, server *ServerRow, reinstall bool) error {
	err := tx.Model(&BuildRow{}).Where("tenant_id = ? AND id = ? AND status = ?", server.TenantID, server.BuildID, spec.Building).
		Update("status", Superseded).Error
	if err != nil {
		return err
	}
	if server.BuildID, err = s.Queue(ctx, tx, *server, server.Version, reinstall); err != nil {
		return err
	}
	return tx.Exec(`
		DELETE FROM server_builds WHERE id IN (
			SELECT id FROM server_builds WHERE tenant_id = ? AND server_id = ? AND status <> ? ORDER BY id DESC OFFSET ?)`,
		server.TenantID, server.ID, spec.Building, keptBuilds).Error
}

// Queue adds a build and its job, which commit or vanish together.
func (s *Store) Queue(ctx context.Context, tx *gorm.DB, server ServerRow, version int, reinstall bool) (int64, error) {
	build := BuildRow{TenantID: server.TenantID, ServerID: server.ID, Version: version, Reinstall: reinstall, Status: spec.Building}
	if err := tx.Create(&build).Error; err != nil {
		return 0, err
	}
	sqlTx, ok := tx.Statement.ConnPool.(*sql.Tx)
	if !ok {
		return 0, errors.New("a build can be queued only inside a plain transaction")
	}
	var queue string
	err := tx.Raw(`SELECT CASE WHEN src.published_id IS NULL THEN ? ELSE ? END FROM server_versions v JOIN server_sources src ON src.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.number = ?`, BuildQueue, PublishedQueue, server.TenantID, server.ID, version).Scan(&queue).Error
	if err == nil {
		_, err = s.Jobs.InsertTx(ctx, sqlTx, BuildArgs{TenantID: server.TenantID, BuildID: build.ID}, &river.InsertOpts{Queue: queue})
	}
	return build.ID, err
}

// BuildArgs is the job that runs a build.
type BuildArgs struct {
	TenantID string `json:"tenant_id"`
	BuildID  int64  `json:"build_id"`
}

// Kind is stored with each job, so it never changes.
func (BuildArgs) Kind() string { return "catalog.build" }

// InsertOpts puts the job in BuildQueue.
func (BuildArgs) InsertOpts() river.InsertOpts { return river.InsertOpts{Queue: BuildQueue} }

// BuildQueue is the River queue of builds and trials.
const BuildQueue = "builds"

// PublishedQueue has the builds and moves of published sources, which install nothing and so wait for no install.
const PublishedQueue = "published"

// HasServed reports whether a version with a source has ever served.
func (s *Store) HasServed(ctx context.Context, tenantID string, sourceID int64) (served bool, err error) {
	err = s.DB.WithContext(ctx).Raw("SELECT EXISTS (SELECT FROM server_versions WHERE tenant_id = ? AND source_id = ? AND served)", tenantID, sourceID).Scan(&served).Error
	return served, err
}
