// Package store is the rows of servers, with their sources, versions and builds. Every query names
// its tenant, and a build and its job are added in one transaction.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
)

// ServerRow is a server, with the settings that apply at once.
type ServerRow struct {
	ID             string
	TenantID       string
	Name           string
	Version        int
	ServingVersion int
	BuildID        int64
	PoolWarm       int
	PoolMin        int
	SleepSeconds   int
	IdleSeconds    int
	CallSeconds    int
	Access         []byte
	Pinning        string
	Boundary       spec.Boundary
	Sampling       bool
	Private        bool
	Trusted        bool
	Previews       []int    `gorm:"serializer:json"`
	DisabledTools  []string `gorm:"serializer:json"`
	CreatedAt      time.Time
	UpdatedAt      time.Time
}

// TableName is for gorm.
func (ServerRow) TableName() string { return "servers" }

// Tune takes from def the settings that need no new version.
func (r *ServerRow) Tune(def spec.Definition) {
	r.PoolWarm, r.PoolMin = def.Pool.Warm, def.Pool.Min
	r.SleepSeconds, r.IdleSeconds, r.CallSeconds = def.Timeouts.SleepSeconds, def.Timeouts.IdleSeconds, def.Timeouts.CallSeconds
	r.Access = jsondoc.Encode(spec.Access{Egress: def.Egress.Normal(), Secrets: def.Secrets, Logins: def.Recipe().Logins()})
	r.Pinning, r.Sampling, r.Private = def.Pinning, def.Sampling, def.Private
	r.Previews, r.DisabledTools, r.Boundary = def.Previews, def.DisabledTools, def.Boundary
}

// Describe is the reverse of Tune, but for the egress rules.
func (r ServerRow) Describe(def *spec.Definition) {
	def.Name, def.Pool = r.Name, spec.Pool{Warm: r.PoolWarm, Min: r.PoolMin}
	def.Previews, def.DisabledTools = append([]int{}, r.Previews...), append([]string{}, r.DisabledTools...)
	def.Timeouts.SleepSeconds, def.Timeouts.IdleSeconds, def.Timeouts.CallSeconds = r.SleepSeconds, r.IdleSeconds, r.CallSeconds
	def.Pinning, def.Sampling, def.Private, def.Boundary = r.Pinning, r.Sampling, r.Private, r.Boundary
}

// SourceRow is a recipe with its lock and its newest install. Versions may share one.
type SourceRow struct {
	ID              int64
	TenantID        string
	ServerID        string
	Source          []byte
	Summary         []byte
	Lock            []byte
	ResolvedVersion string
	Install         []byte
	// ApartBytes is the size of the files that Source leaves to its pieces.
	ApartBytes int
	// These are set for a published source: the publisher's server, and the number of its version.
	PublishedID      *string
	PublishedVersion int
}

// TableName is for gorm.
func (SourceRow) TableName() string { return "server_sources" }

// VersionRow is a version, and what its build learned.
type VersionRow struct {
	TenantID   string
	ServerID   string
	Number     int
	SourceID   int64
	Settings   []byte
	Inspection []byte
	Pins       []byte
	CreatedAt  time.Time
}

// TableName is for gorm.
func (VersionRow) TableName() string { return "server_versions" }

// Superseded is the status of a build that a newer one replaced.
const Superseded spec.Status = "superseded"

// BuildRow is one build of a version.
type BuildRow struct {
	ID        int64
	TenantID  string
	ServerID  string
	Version   int
	Reinstall bool
	Status    spec.Status
	Failure   []byte
	Log       []byte
	LogOffset int64
	CreatedAt time.Time
	EndedAt   *time.Time
}

// TableName is for gorm.
func (BuildRow) TableName() string { return "server_builds" }

// Version is one version of a server, with its source's newest install.
type Version struct {
	SourceID  int64
	Settings  spec.Settings
	Installed install.Result
	Pins      *pins.Pins
	// mounts is how many its recipe has. An install that an edit handed on has none yet.
	Mounts int
	// These are as in SourceRow.
	PublishedID      string
	PublishedVersion int
}

// Store reads and writes the rows.
type Store struct {
	DB   *gorm.DB
	Jobs *river.Client[*sql.Tx]
	Pool *pgxpool.Pool
}

// Of scopes a query to one tenant.
func (s *Store) Of(ctx context.Context, tenantID string) *gorm.DB {
	return s.DB.WithContext(ctx).Where("tenant_id = ?", tenantID)
}

// FindServer returns a NotFound fault for a name that the tenant doesn't have.
func (s *Store) FindServer(ctx context.Context, tenantID, name string) (ServerRow, error) {
	var rows []ServerRow
	if plaintext.IsText(name) {
		if err := s.Of(ctx, tenantID).Where("name = ?", name).Find(&rows).Error; err != nil {
			return ServerRow{}, fmt.Errorf("read server: %w", err)
		}
	}
	if len(rows) == 0 {
		return ServerRow{}, routes.NotFound(name)
	}
	return rows[0], nil
}

// FindVersion reads a version without its files.
func (s *Store) FindVersion(ctx context.Context, tenantID, serverID string, number int) (Version, error) {
	var row struct {
		SourceID                         int64
		Settings, Install, Pins, Summary []byte
		PublishedID                      string
		PublishedVersion                 int
	}
	err := s.DB.WithContext(ctx).Raw(`
		SELECT v.source_id, v.settings, v.pins, s.install, s.summary, coalesce(s.published_id::text, '') AS published_id, s.published_version
		FROM server_versions v JOIN server_sources s ON s.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.number = ?`, tenantID, serverID, number).Take(&row).Error
	if err != nil {
		return Version{}, fmt.Errorf("read version %d: %w", number, err)
	}
	v := Version{SourceID: row.SourceID, Settings: spec.Settings{Subprocesses: true}, PublishedID: row.PublishedID, PublishedVersion: row.PublishedVersion}
	var r spec.Recipe
	err = errors.Join(jsondoc.Decode(row.Settings, &v.Settings), jsondoc.Decode(row.Install, &v.Installed), jsondoc.Decode(row.Pins, &v.Pins), jsondoc.Decode(row.Summary, &r))
	v.Mounts = len(r.Mounts)
	return v, err
}

// KeptVersion is FindVersion for a number that a caller gave.
func (s *Store) KeptVersion(ctx context.Context, server ServerRow, number int) (Version, error) {
	if number >= 1 && number <= server.Version {
		if found, err := s.FindVersion(ctx, server.TenantID, server.ID, number); !errors.Is(err, gorm.ErrRecordNotFound) {
			return found, err
		}
	}
	return Version{}, fault.New(fault.NotFound, "version_not_found", "Server %q has no version %d. The newest %d are kept.", server.Name, number, keptVersions)
}
