package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"gorm.io/gorm"

	"bulkhead/catalog/install"
	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

type serverRow struct {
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
	Sampling       bool
	Private        bool
	Trusted        bool
	Previews       []int `gorm:"serializer:json"`
	CreatedAt      time.Time
	UpdatedAt      time.Time
}

func (serverRow) TableName() string { return "servers" }

func (r *serverRow) tune(def Definition) {
	r.PoolWarm, r.PoolMin = def.Pool.Warm, def.Pool.Min
	r.SleepSeconds, r.IdleSeconds, r.CallSeconds = def.Timeouts.SleepSeconds, def.Timeouts.IdleSeconds, def.Timeouts.CallSeconds
	r.Access = encode(access{def.Egress.normal(), def.Secrets, def.recipe().logins()})
	r.Pinning, r.Sampling, r.Private = def.Pinning, def.Sampling, def.Private
	r.Previews = def.Previews
}

type sourceRow struct {
	ID              int64
	TenantID        string
	ServerID        string
	Source          []byte
	Summary         []byte
	Lock            []byte
	ResolvedVersion string
	Install         []byte
}

func (sourceRow) TableName() string { return "server_sources" }

type versionRow struct {
	TenantID   string
	ServerID   string
	Number     int
	SourceID   int64
	Settings   []byte
	Inspection []byte
	Pins       []byte
	CreatedAt  time.Time
}

func (versionRow) TableName() string { return "server_versions" }

// superseded is the status of a build that a newer one replaced.
const superseded Status = "superseded"

type buildRow struct {
	ID        int64
	TenantID  string
	ServerID  string
	Version   int
	Reinstall bool
	Status    Status
	Failure   []byte
	Log       []byte
	LogOffset int64
	CreatedAt time.Time
	EndedAt   *time.Time
}

func (buildRow) TableName() string { return "server_builds" }

// settings is the part of a definition, beside its source, that a version fixes.
type settings struct {
	Args         []string          `json:"args,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Transport    Transport         `json:"transport"`
	Isolation    string            `json:"isolation"`
	Snapshot     string            `json:"snapshot"`
	Limits       sandbox.Limits    `json:"limits"`
	Secrets      []Binding         `json:"secrets,omitempty"`
	Data         *Data             `json:"data,omitempty"`
	Subprocesses bool              `json:"subprocesses"`
}

func (d Definition) settings() settings {
	return settings{d.Args, d.Env, d.Transport, d.Isolation, d.Snapshot, d.Limits, d.Secrets, d.Data, d.Subprocesses}
}

// version is one version of a server, with its source's newest install.
type version struct {
	sourceID  int64
	settings  settings
	installed install.Result
	pins      *Pins
	// mounts is how many its recipe has. An install that an edit handed on has none yet.
	mounts int
}

// template is what the runtime needs to make copies of the version, once bind
// has added its secrets.
func (v version) template() sandbox.Template {
	env := map[string]string{}
	for _, set := range []map[string]string{v.installed.Env, v.settings.Env} {
		for name, value := range set {
			env[name] = value
		}
	}
	args := v.settings.Args
	if len(args) == 0 {
		args = v.installed.DefaultArgs
	}
	var rehearsed int
	if v.pins != nil {
		rehearsed = v.pins.Rehearsed
	}
	return sandbox.Template{
		Rehearsal: rehearsalOf(rehearsed),
		OwnRoot:   v.installed.OwnRoot,
		Layers:    v.installed.Layers(),
		Mounts:    v.installed.Mounts,
		Limits:    v.settings.Limits,
		Process: sandbox.Process{
			Argv: append(append([]string{}, v.installed.Argv...), args...), Env: env,
			Dir: v.installed.Dir, User: v.installed.User, NoSubprocesses: !v.settings.Subprocesses,
		},
		Runtime:     v.installed.Runtime,
		BeforeStart: v.settings.Snapshot == SnapshotBeforeStart,
		Port:        uint16(v.settings.Transport.Port),
		DataMB:      v.settings.Data.sizeMB(),
	}
}

// usable reports whether a version can serve without being installed again.
func (s *Service) usable(tenantID string, v version) bool {
	return v.installed.Runtime == remoteRuntime || s.installer.Usable(tenantID, v.installed) && len(v.installed.Mounts) == v.mounts
}

// of scopes a query to one tenant.
func (s *Service) of(ctx context.Context, tenantID string) *gorm.DB {
	return s.db.WithContext(ctx).Where("tenant_id = ?", tenantID)
}

func (s *Service) findServer(ctx context.Context, tenantID, name string) (serverRow, error) {
	var rows []serverRow
	if isText(name) {
		if err := s.of(ctx, tenantID).Where("name = ?", name).Find(&rows).Error; err != nil {
			return serverRow{}, fmt.Errorf("read server: %w", err)
		}
	}
	if len(rows) == 0 {
		return serverRow{}, notFound(name)
	}
	return rows[0], nil
}

func (s *Service) findVersion(ctx context.Context, tenantID, serverID string, number int) (version, error) {
	var row struct {
		SourceID                         int64
		Settings, Install, Pins, Summary []byte
	}
	err := s.db.WithContext(ctx).Raw(`
		SELECT v.source_id, v.settings, v.pins, s.install, s.summary
		FROM server_versions v JOIN server_sources s ON s.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.number = ?`, tenantID, serverID, number).Take(&row).Error
	if err != nil {
		return version{}, fmt.Errorf("read version %d: %w", number, err)
	}
	v := version{sourceID: row.SourceID, settings: settings{Subprocesses: true}}
	var r recipe
	err = errors.Join(decode(row.Settings, &v.settings), decode(row.Install, &v.installed), decode(row.Pins, &v.pins), decode(row.Summary, &r))
	v.mounts = len(r.Mounts)
	return v, err
}

// describe reads the servers that match a condition on servers s, by name, without their files.
func (s *Service) describe(ctx context.Context, tenantID, condition, value string, limit int) ([]Server, error) {
	var rows []struct {
		Row                                   serverRow `gorm:"embedded"`
		Source, Settings, Inspection, Failure []byte
		ResolvedVersion                       string
		Status                                Status
	}
	err := s.db.WithContext(ctx).Raw(`
		SELECT s.*, src.summary AS source, src.resolved_version, v.settings, serving.inspection, b.status, b.failure
		FROM servers s
		JOIN server_versions v ON v.server_id = s.id AND v.number = s.version
		JOIN server_sources src ON src.id = v.source_id
		JOIN server_builds b ON b.id = s.build_id
		LEFT JOIN server_versions serving ON serving.server_id = s.id AND serving.number = s.serving_version
		WHERE s.tenant_id = ? AND `+condition+` ORDER BY s.name LIMIT ?`, tenantID, value, limit).Scan(&rows).Error
	if err != nil {
		return nil, fmt.Errorf("read servers: %w", err)
	}
	servers := make([]Server, len(rows))
	for i, joined := range rows {
		row := joined.Row
		server := Server{
			ID: row.ID, Definition: NewDefinition(), Status: joined.Status, Driver: s.runtime.Info().Driver.Name,
			Version: row.Version, ServingVersion: row.ServingVersion, ResolvedVersion: joined.ResolvedVersion,
			Inspection: Inspection{Tools: []Tool{}}, CreatedAt: row.CreatedAt.UTC(), UpdatedAt: row.UpdatedAt.UTC(),
		}
		var failure install.Failure
		var reach access
		var r recipe
		err := errors.Join(decode(row.Access, &reach), decode(joined.Source, &r), decode(joined.Settings, &server.Definition),
			decode(joined.Inspection, &server.Inspection), decode(joined.Failure, &failure))
		if err != nil {
			return nil, fmt.Errorf("read server %s: %w", row.Name, err)
		}
		server.Source, server.Build, server.Mounts = r.Source, r.Build, r.Mounts
		server.Name, server.Pool = row.Name, Pool{row.PoolWarm, row.PoolMin}
		server.Previews = append([]int{}, row.Previews...)
		server.Timeouts = Timeouts{row.SleepSeconds, row.IdleSeconds, row.CallSeconds}
		server.Pinning, server.Sampling, server.Private = row.Pinning, row.Sampling, row.Private
		server.Warnings = s.Warnings(server.Source)
		if live := s.lookup(tenantID, row.Name); live != nil {
			server.flag(live.route)
		}
		server.Egress, server.MissingSecrets = reach.Egress.normal(), s.missingSecrets(tenantID, server.Secrets)
		server.DataUsage.Folders, server.DataUsage.Bytes = s.runtime.Data.Usage(tenantID, row.ID)
		server.Error, server.Stderr, server.BlockedHosts = failure.Reason, failure.Stderr, failure.Blocked
		if (server.Status == Failed || server.Status == Quarantined) && row.ServingVersion != 0 {
			server.Error += fmt.Sprintf(" Version %d is still serving.", row.ServingVersion)
		}
		servers[i] = server
	}
	return servers, nil
}

func notFound(name string) error {
	return fault.New(fault.NotFound, "server_not_found", "There is no server named %.64q.", name)
}

// decode reads a stored document. A NULL column leaves into as it is.
func decode(data []byte, into any) error {
	if len(data) == 0 {
		return nil
	}
	return json.Unmarshal(data, into)
}

// encode writes a document of this package's own types, which can't fail once
// they are validated.
func encode(document any) []byte {
	var data bytes.Buffer
	if r, large := document.(recipe); large {
		data.Grow(r.encodedBytes() * 4 / 3) // The encoder doubles a buffer that is fuller than that.
	}
	// "<" and its like would take six bytes each.
	if err := jsonv2.MarshalWrite(&data, document, jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false)); err != nil {
		panic(fmt.Sprintf("catalog: encode %T: %v", document, err))
	}
	return data.Bytes()
}
