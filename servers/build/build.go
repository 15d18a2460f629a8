// Package build takes one version of a server through its install, its snapshot and its
// inspection. The server's code runs only in sandboxes, and what it writes is bounded. Whether
// the result serves is the caller's decision.
//
// A build is one try at that, and runs as a River job. The guest itself packs what the install wrote into an
// erofs layer, which the host stores and never parses.
package build

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"gorm.io/gorm"

	"bulkhead/internal/gcpace"
	"bulkhead/internal/jsondoc"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/upstream"
	"bulkhead/servers/binding"
	"bulkhead/servers/blocklist"
	"bulkhead/servers/hostfolders"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/provenance"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
	"bulkhead/servers/traffic"
)

// maxItemsBytes bounds the definitions that one version presents.
const maxItemsBytes = 32 << 20

// Builder builds versions. It keeps no state of its own.
type Builder struct {
	Blocklist     *blocklist.List
	DB            *gorm.DB
	Folders       hostfolders.Folders
	Installer     *install.Installer
	Runtime       *nodes.Node
	Secrets       *binding.Secrets
	Store         *store.Store
	Traffic       *traffic.Totals
	AnswerTimeout time.Duration
	Log           *slog.Logger
	Provenance    provenance.Config
	OpenSnapshot  func(ctx context.Context, tenantID, id string, whom nodes.For) (install.Snapshot, error)
}

// attempt takes a version through its stages: install, bake, and inspect a
// restored copy, which is also the trial of the snapshot.
func (s *Builder) attempt(ctx context.Context, build *Run) (Outcome, error) {
	tenantID, log := build.Row.TenantID, build.Log
	// With none that is strong enough, its first sandbox fails, and says why.
	if driver, err := s.Runtime.Boundaries.Driver(tenantID, build.Row.ServerID, false); err == nil {
		log.Step("Building version %d on %s", build.Row.Version, driver)
	}
	version, err := s.Store.FindVersion(ctx, tenantID, build.Row.ServerID, build.Row.Version)
	if err != nil {
		return Outcome{}, err
	}
	if err := s.failIfBlocked(ctx, tenantID, version.SourceID); err != nil {
		return Outcome{}, err
	}
	if version.PublishedID != "" {
		return s.adopt(ctx, build, version)
	}
	if err := s.attestStored(ctx, build, version.SourceID); err != nil {
		return Outcome{}, err
	}
	if !build.Row.Reinstall && s.Usable(tenantID, version) {
		log.Step("The source has not changed, so its install is reused")
	} else if version.Installed, err = s.install(ctx, build, version); err != nil {
		return Outcome{}, err
	}
	return s.examine(ctx, build, version)
}

// examine bakes and inspects a version that is installed.
func (s *Builder) examine(ctx context.Context, build *Run, version store.Version) (Outcome, error) {
	if err := s.Secrets.CheckSharing(build.Row.TenantID, version.Settings.Isolation, version.Settings.Secrets); err != nil {
		return Outcome{}, err
	}
	inspect := s.bakeAndInspect
	if version.Installed.Runtime == spec.RemoteRuntime {
		inspect = s.inspectRemote
	}
	inspection, pins, err := inspect(ctx, build, version)
	if err != nil {
		return Outcome{}, err
	}
	version.Pins, inspection.Provenance = pins, build.Provenance
	items, size := pins.Items(), 0
	for _, item := range items {
		size += len(item.Body)
	}
	if size > maxItemsBytes {
		return Outcome{}, install.Failf("The server's tools, prompts and instructions take more than %d MiB, for all kinds of client together.", maxItemsBytes>>20)
	}
	if err := checkVouched(version.Settings.SignedTools, items); err != nil {
		return Outcome{}, err
	}
	pins.Handshake.Trim()
	pins.Stateless.Trim()
	return Outcome{Template: TemplateOf(version), Inspection: inspection, Settings: version.Settings, Pins: pins, Items: items}, nil
}

// checkVouched refuses a version that presents a tool which its publisher did not sign.
func checkVouched(signature *pins.SignedTools, items []pins.Item) error {
	vouched, err := signature.Verify()
	var others []string
	for _, item := range items {
		if item.Kind == pins.KindTool && !vouched.Has(item.Body) {
			others = append(others, item.Name)
		}
	}
	if err == nil && others != nil {
		return install.Failf("These tools are not as the publisher signed them: %.1000s. For a new release, put its own signature in signed_tools.", strings.Join(others, ", "))
	}
	return err
}

func (s *Builder) bakeAndInspect(ctx context.Context, build *Run, version store.Version) (Inspection, *pins.Pins, error) {
	tenantID, log := build.Row.TenantID, build.Log
	template, err := s.Secrets.Bind(tenantID, build.Row.ServerID, TemplateOf(version), version.Settings.Secrets)
	if err != nil {
		return Inspection{}, nil, err
	}
	if template.Runtime != sandbox.Wasm {
		log.Step("Starting the server and taking its snapshot")
	}
	baked, err := s.Runtime.Bake(ctx, tenantID, template, build.Whom)
	if err != nil {
		return Inspection{}, nil, err
	}
	if baked.Why != "" && baked.BeforeStart {
		log.Step("The snapshot is taken before the server starts, because %s", baked.Why)
	} else if baked.Why != "" {
		log.Step("The snapshot is taken partway through the server's start, because %s. Each copy does the rest", baked.Why)
	}
	log.Step("%s and asking for its tools", map[bool]string{true: "Starting an instance", false: "Restoring a copy"}[template.Runtime == sandbox.Wasm])
	launch := func(ctx context.Context) (*upstream.Conn, error) {
		return s.launch(ctx, tenantID, template, version.Settings.Transport, build.Whom)
	}
	inspector, began := s.inspector(template, log, launch), time.Now()
	inspection, pinned, err := inspector.inspect(ctx)
	if err != nil {
		return Inspection{}, nil, err
	}
	// A server of both eras may take its first message for the choice between them.
	if !baked.BeforeStart && template.Port == 0 && pinned.Stateless == nil {
		pinned.Rehearsed = inspector.harmlessRehearsal(ctx, pinned.Handshake, min(time.Since(began), max(inspector.start, inspector.limit)))
	}
	inspection.SnapshotTaken, inspection.SnapshotReason = SnapshotTaken(baked), baked.Why
	return inspection, pinned, nil
}

// installSource makes the layer of a source. previous is the last install's Packages.
func (s *Builder) installSource(ctx context.Context, job install.Job, source spec.Source, locker *install.Locker, previous []string, installed installedFunc) (result install.Result, err error) {
	tenantID, lock, saveLock := job.Tenant, locker.Source(), locker.SaveSource
	switch source.Type {
	case spec.SourceRemote:
		result = source.AsInstalled()
	case spec.SourceSnapshot:
		job.Step("Restoring the snapshot %s", source.Snapshot)
		var snapshot install.Snapshot
		if snapshot, err = s.OpenSnapshot(ctx, tenantID, source.Snapshot, job.For); err == nil {
			result, err = s.Installer.Promote(ctx, job, snapshot, source.Command)
		}
	case spec.SourceFiles:
		var files []install.File
		if files, err = source.Contents(); err == nil {
			result, err = s.Installer.Files(ctx, job, files, source.Runtime, source.Command)
		}
	case spec.SourceGit:
		request := install.GitRequest{Dir: source.Dir, Runtime: source.Runtime, Command: source.Command, Locker: locker}
		if request.Repository, err = s.repositoryOf(ctx, tenantID, source.Repository()); err == nil {
			result, err = s.Installer.Git(ctx, job, request)
		}
	case spec.SourceOCI:
		result, err = s.Installer.Image(ctx, job, s.imageOf(ctx, tenantID, source, locker))
	case spec.SourceWasm:
		var module []byte
		if source.Image == "" {
			module, err = source.Module()
		}
		if err == nil {
			result, err = s.Installer.Module(ctx, job, module, s.imageOf(ctx, tenantID, source, locker))
		}
	case spec.SourceMCPB:
		request := install.BundleRequest{URL: source.URL, SHA256: source.SHA256, Config: source.Config, Lock: lock, SaveLock: saveLock}
		if request.Data, err = base64.StdEncoding.DecodeString(source.BundleBase64); err == nil {
			result, err = s.Installer.Bundle(ctx, job, request)
		}
	default:
		result, err = s.Installer.Package(ctx, job, install.Request{
			Type: source.Type, Package: source.Package, Version: source.Version, Bin: source.Bin, Python: source.Python, Features: source.Features,
			Lock: lock, Previous: previous, SaveLock: saveLock, Installed: installed,
		})
	}
	return result, err
}

// saveLock replaces the lock that row was read with.
func (s *Builder) saveLock(ctx context.Context, row *store.SourceRow, lock install.Lock) error {
	saved := s.Store.Of(ctx, row.TenantID).Model(&store.SourceRow{ID: row.ID}).Where("sha256(coalesce(lock, '')) = decode(?, 'hex')", fmt.Sprintf("%x", sha256.Sum256(row.Lock))).
		Updates(map[string]any{"lock": jsondoc.Encode(lock), "resolved_version": lock.Version})
	if saved.Error == nil && saved.RowsAffected == 0 {
		return errors.New("the source was locked by another build")
	}
	row.Lock = jsondoc.Encode(lock)
	return cmp.Or(saved.Error, s.failIfBlocked(ctx, row.TenantID, row.ID))
}

// Outcome is what a successful build hands over.
type Outcome struct {
	Template   sandbox.Template
	Inspection Inspection
	Settings   spec.Settings
	Pins       *pins.Pins
	// items are all of its definitions, even those that the pins had no room for.
	Items []pins.Item
	// Published says that its source is, and Reviewed are then the definitions that the operator accepted.
	Published bool
	Reviewed  []pins.Item
}

// SnapshotTaken says when a snapshot was taken, as an Inspection does.
func SnapshotTaken(baked sandbox.Baked) string {
	if baked.BeforeStart {
		return spec.SnapshotBeforeStart
	}
	return spec.SnapshotAfterStart
}

// Usable reports whether a version can serve without being installed again.
func (s *Builder) Usable(tenantID string, v store.Version) bool {
	return v.Installed.Runtime == spec.RemoteRuntime || s.Installer.Usable(tenantID, v.Installed) && (v.PublishedID != "" || len(v.Installed.Mounts) == v.Mounts)
}

// FailureOf returns the part of err that the tenant may see.
func (s *Builder) FailureOf(build *Run, err error) *install.Failure {
	if err == nil {
		return nil
	}
	failure, hidden := install.FailureOf(err)
	if hidden {
		s.Log.Error("A build failed", "tenant", build.Row.TenantID, "server", build.Row.ServerID, "error", err)
	}
	if len(failure.Blocked) == 0 && (failure.Stderr != "" || strings.HasPrefix(failure.Reason, "The server failed")) { // The server itself failed, perhaps for want of a host.
		failure.Blocked = s.Traffic.RefusedSince(build.Row.TenantID, build.Row.ServerID, build.Row.CreatedAt)
	}
	return failure
}

// failIfBlocked is asked before a build and each time that its lock grows, so no
// blocked package's scripts run.
func (s *Builder) failIfBlocked(ctx context.Context, tenantID string, sourceID int64) error {
	var row store.SourceRow
	if err := s.Store.Of(ctx, tenantID).Select("summary", "lock").Take(&row, sourceID).Error; err != nil {
		return err
	}
	found, err := s.Blocklist.Find(row.Summary, row.Lock)
	if found != nil {
		return &install.Failure{Reason: found.Refusal.Message}
	}
	return err
}

// A source may be 96 MiB with its files, so builds share a budget for them.
const (
	// Builds of sources of largeSourceBytes or more hold at most sourceMemoryBytes of them at once.
	largeSourceBytes  = 8 << 20
	sourceMemoryBytes = 128 << 20
)

// sourceMemory is the process's, as its memory is.
var sourceMemory = semaphore.NewWeighted(sourceMemoryBytes)

// reserveMemory waits until there is memory for a build to hold its source's files.
func (s *Builder) reserveMemory(ctx context.Context, build *Run) (release func(), err error) {
	var size int64
	err = s.DB.WithContext(ctx).Raw(`SELECT octet_length(src.source) + src.apart_bytes FROM server_versions v JOIN server_sources src ON src.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.number = ?`, build.Row.TenantID, build.Row.ServerID, build.Row.Version).Scan(&size).Error
	if size = min(size, sourceMemoryBytes); err != nil || size < largeSourceBytes {
		return func() {}, err
	}
	if !sourceMemory.TryAcquire(size) {
		build.Log.Step("Waiting for other builds with large files")
		if err := sourceMemory.Acquire(ctx, size); err != nil {
			return nil, context.Cause(ctx)
		}
	}
	collect := gcpace.Hurry()
	return func() { collect(); sourceMemory.Release(size) }, nil
}
