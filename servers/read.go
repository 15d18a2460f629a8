package servers

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/plaintext"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/binding"
	"bulkhead/servers/build"
	"bulkhead/servers/install"
	"bulkhead/servers/routes"
	"bulkhead/servers/scan"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// MaxPage is the most servers that List returns at once.
const MaxPage = 200

// Reader describes servers and their versions.
type Reader struct {
	db      *gorm.DB
	live    *Live
	runtime *nodes.Node
	secrets *binding.Secrets
	store   *store.Store
	listed  func(sourceType string) []string
}

// Get returns a server with its whole definition.
func (s *Reader) Get(ctx context.Context, tenantID, name string) (*Server, error) {
	server, err := s.Summary(ctx, tenantID, name)
	if err != nil || !server.HasFiles() {
		return server, err
	}
	newest, err := s.store.FindVersion(ctx, tenantID, server.ID, server.Version)
	if err != nil {
		return nil, err
	}
	r, err := s.store.LoadRecipe(ctx, tenantID, newest.SourceID)
	server.Source, server.Mounts = r.Source, r.Mounts
	return server, err
}

// Summary is Get without the source's files, which may be large.
func (s *Reader) Summary(ctx context.Context, tenantID, name string) (*Server, error) {
	if !plaintext.IsText(name) {
		return nil, routes.NotFound(name)
	}
	servers, err := s.describe(ctx, tenantID, "s.name = ?", name, 1)
	if err != nil {
		return nil, err
	}
	if len(servers) == 0 {
		return nil, routes.NotFound(name)
	}
	return &servers[0], nil
}

// List returns a page of servers by name, without their sources' files, and the
// next page's cursor, which is empty after the last. A limit of 0 means 50.
func (s *Reader) List(ctx context.Context, tenantID, cursor string, limit int) (servers []Server, next string, err error) {
	if limit = cmp.Or(limit, 50); limit < 1 || limit > MaxPage {
		return nil, "", fault.BadField("limit", "limit must be between 1 and %d.", MaxPage)
	}
	after, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || !plaintext.IsText(string(after)) {
		return nil, "", fault.BadField("cursor", "cursor must be the next_cursor of an earlier page.")
	}
	servers, err = s.describe(ctx, tenantID, "s.name > ?", string(after), limit+1)
	if len(servers) > limit {
		servers = servers[:limit]
		next = base64.RawURLEncoding.EncodeToString([]byte(servers[limit-1].Name))
	}
	return servers, next, err
}

// Packages returns the locked dependency tree of the server's newest version.
// It is empty until the first build has resolved it.
func (s *Reader) Packages(ctx context.Context, tenantID, name string) ([]Package, error) {
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return nil, err
	}
	version, err := s.store.FindVersion(ctx, tenantID, server.ID, server.Version)
	if err != nil {
		return nil, err
	}
	var source store.SourceRow
	if err := s.store.Of(ctx, tenantID).Select("lock").Take(&source, version.SourceID).Error; err != nil {
		return nil, fmt.Errorf("read lock: %w", err)
	}
	var lock install.Lock
	if err := jsondoc.Decode(source.Lock, &lock); err != nil {
		return nil, fmt.Errorf("read lock: %w", err)
	}
	return packagesOf(lock), nil
}

func packagesOf(lock install.Lock) []Package {
	packages, kinds := []Package{}, lock.Extras()
	kinds[""] = lock.Packages
	for _, kind := range []string{install.KindGit, "", install.KindConda, install.KindDebian} {
		for _, p := range kinds[kind] {
			packages = append(packages, Package{Kind: kind, Name: p.Name, Version: p.Version, Hash: p.Hash})
		}
	}
	return packages
}

// describe reads the servers that match a condition on servers s, by name, without their files.
func (s *Reader) describe(ctx context.Context, tenantID, condition, value string, limit int) ([]Server, error) {
	var rows []struct {
		Row                                   store.ServerRow `gorm:"embedded"`
		Source, Settings, Inspection, Failure []byte
		ResolvedVersion                       string
		PublishedVersion                      int
		Status                                spec.Status
	}
	err := s.db.WithContext(ctx).Raw(`
		SELECT s.*, src.summary AS source, src.resolved_version, src.published_version, v.settings, serving.inspection, b.status, b.failure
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
			ID: row.ID, Definition: spec.NewDefinition(), Status: joined.Status,
			Version: row.Version, ServingVersion: row.ServingVersion, ResolvedVersion: joined.ResolvedVersion, PublishedVersion: joined.PublishedVersion,
			Inspection: build.Inspection{Tools: []build.Tool{}}, CreatedAt: row.CreatedAt.UTC(), UpdatedAt: row.UpdatedAt.UTC(),
		}
		var failure install.Failure
		var reach spec.Access
		var r spec.Recipe
		err := errors.Join(jsondoc.Decode(row.Access, &reach), jsondoc.Decode(joined.Source, &r), jsondoc.Decode(joined.Settings, &server.Definition),
			jsondoc.Decode(joined.Inspection, &server.Inspection), jsondoc.Decode(joined.Failure, &failure))
		if err != nil {
			return nil, fmt.Errorf("read server %s: %w", row.Name, err)
		}
		server.Source, server.Build, server.Mounts = r.Source, r.Build, r.Mounts
		row.Describe(&server.Definition)
		server.Warnings = s.Warnings(server.Source)
		alone := server.MayRunAlone()
		if live := s.live.lookup(tenantID, row.Name); live != nil {
			if server.flag(live.route); live.template != nil {
				alone = live.template.MayRunAlone()
			}
		}
		if server.Driver, err = s.runtime.Boundaries.Driver(tenantID, row.ID, alone); err != nil && server.Source.Type != spec.SourceRemote && failure.Reason != fault.From(err).Message {
			server.Warnings = append(server.Warnings, fault.From(err).Message)
		}
		server.Egress, server.MissingSecrets = reach.Egress.Normal(), s.secrets.Missing(tenantID, server.Secrets)
		_, bindings := s.secrets.WithConsent(tenantID, row.Name, server.Source.RemoteTemplate(), server.Secrets)
		server.Connects, _ = s.secrets.Connected(tenantID, bindings)
		server.DataUsage.Folders, server.DataUsage.Bytes = s.runtime.Data.Usage(tenantID, row.ID)
		server.Error, server.Stderr, server.BlockedHosts = failure.Reason, failure.Stderr, failure.Blocked
		if (server.Status == spec.Failed || server.Status == spec.Quarantined) && row.ServingVersion != 0 {
			server.Error += fmt.Sprintf(" Version %d is still serving.", row.ServingVersion)
		}
		servers[i] = server
	}
	return servers, nil
}

// StoredBytes is the size of the largest source, with its files, that is kept of a server,
// or 0 if there is no such server. Reading or editing it takes a few times that in memory.
func (s *Reader) StoredBytes(ctx context.Context, tenantID, name string) (size int64, err error) {
	if !plaintext.IsText(name) {
		return 0, nil
	}
	err = s.db.WithContext(ctx).Raw(`SELECT coalesce(max(octet_length(src.source) + src.apart_bytes), 0) FROM server_sources src JOIN servers s ON s.id = src.server_id
		WHERE s.tenant_id = ? AND src.tenant_id = s.tenant_id AND s.name = ?`, tenantID, name).Scan(&size).Error
	if err != nil {
		return 0, fmt.Errorf("measure server: %w", err)
	}
	return size, nil
}

// CheckUnused returns a Conflict if the newest or the serving version of a server is
// made from a snapshot, which a rebuild then needs.
func (s *Reader) CheckUnused(ctx context.Context, tenantID, snapshotID string) error {
	var sources []struct {
		Name    string
		Summary []byte
	}
	err := s.db.WithContext(ctx).Raw(`SELECT DISTINCT s.name, src.summary FROM servers s
		JOIN server_versions v ON v.server_id = s.id AND v.number IN (s.version, s.serving_version)
		JOIN server_sources src ON src.id = v.source_id WHERE s.tenant_id = ?`, tenantID).Scan(&sources).Error
	var users []string
	for _, row := range sources {
		var source spec.Source
		if jsondoc.Decode(row.Summary, &source) == nil && source.Snapshot == snapshotID {
			users = append(users, row.Name)
		}
	}
	if len(users) > 0 {
		return fault.New(fault.Conflict, "snapshot_in_use", "The snapshot is the source of the server %s. Delete that, or give it another source, first.", strings.Join(users, ", "))
	}
	return err
}

// Warnings returns what a person should know before trusting a source.
func (s *Reader) Warnings(source spec.Source) []string {
	if s.listed == nil || source.Package == "" {
		return nil
	}
	return TypoWarnings(source, s.listed(source.Type))
}

// TypoWarnings says if a source's package is nearly one of those listed.
func TypoWarnings(source spec.Source, listed []string) []string {
	if meant := scan.Lookalike(source.PackageName(), listed); meant != "" {
		return []string{fmt.Sprintf("The package %s is a typo away from %s, which is in the catalog. Check that it is the one you meant: lookalikes are a way to spread malware.", source.Package, meant)}
	}
	return nil
}
