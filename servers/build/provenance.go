package build

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/servers/install"
	"bulkhead/servers/provenance"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

const evidenceTimeout = time.Minute

// artifactOf returns the locked hash of a source's own package or image. signable is false for a source that has none.
func artifactOf(source spec.Source, lock install.Lock) (hash string, signable bool) {
	switch {
	case source.Type == spec.SourceNPM || source.Type == spec.SourcePyPI:
		return lock.OwnHash(source.Type, source.Package), true
	case source.Image != "":
		return lock.Version, true
	}
	return "", false
}

// attestStored is attest for a source as it is stored, at the start of a build.
func (s *Builder) attestStored(ctx context.Context, build *Run, sourceID int64) error {
	var row store.SourceRow
	var r spec.Recipe
	var lock install.Lock
	err := s.Store.Of(ctx, build.Row.TenantID).Omit("source").Take(&row, sourceID).Error
	if err := errors.Join(err, jsondoc.Decode(row.Summary, &r), jsondoc.Decode(row.Lock, &lock)); err != nil {
		return err
	}
	if s.attest(ctx, build, r, &lock) {
		err = s.saveLock(ctx, &row, lock)
	}
	return cmp.Or(err, s.failIfUnproven(ctx, build, sourceID, r.Source, lock))
}

// attestOnLock has a source checked as soon as it is resolved, and so before its install scripts run.
func (s *Builder) attestOnLock(ctx context.Context, build *Run, sourceID int64, r spec.Recipe, locker *install.Locker) {
	save := locker.Save
	locker.Save = func(install.Lock) error {
		s.attest(ctx, build, r, &locker.Lock)
		if err := save(locker.Lock); err != nil {
			return err
		}
		return s.failIfUnproven(ctx, build, sourceID, r.Source, locker.Lock)
	}
}

// attest gives the lock and the build a record of the locked artifact, and reports whether the lock
// has changed. What was verified stays so. A rebuild asks again about anything else.
func (s *Builder) attest(ctx context.Context, build *Run, r spec.Recipe, lock *install.Lock) (changed bool) {
	artifact, _ := artifactOf(r.Source, *lock)
	switch known := lock.Provenance; {
	case artifact == "" || s.Provenance.Verify == nil:
		return false
	case build.Provenance != nil && build.Provenance.Artifact == artifact:
	case known != nil && known.Artifact == artifact && (known.IsVerified() || known.Status != provenance.Unchecked && !build.Row.Reinstall):
		build.Provenance = known
	default:
		record := s.check(ctx, build, r, install.Package{Name: r.Package, Version: lock.Version, Hash: artifact})
		if record.Artifact, build.Provenance = artifact, &record; record.IsVerified() {
			build.Log.Step("Its provenance is verified: it comes from %s", record.Origin)
		} else {
			build.Log.Step("It has no verified provenance. %s", strings.TrimSuffix(record.Reason, "."))
		}
	}
	changed, lock.Provenance = lock.Provenance != build.Provenance, build.Provenance
	return changed
}

func (s *Builder) check(ctx context.Context, build *Run, r spec.Recipe, own install.Package) provenance.Record {
	ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	var evidence []provenance.Evidence
	var err error
	switch {
	case r.Image != "":
		evidence, err = s.Installer.ImageEvidence(ctx, build.job(), s.imageOf(ctx, build.Row.TenantID, r.Source, &install.Locker{}), own.Hash)
	case slices.ContainsFunc(r.Build.Registries, func(from spec.Registry) bool {
		return from.Type == r.Type && (from.Scope == "" || strings.HasPrefix(own.Name, from.Scope+"/"))
	}):
		// To ask the operator's registry would give a private name away.
		return provenance.Record{Status: provenance.None, Reason: "It may come from the tenant's own registry, which is not asked for attestations."}
	default:
		evidence, err = s.Installer.PackageEvidence(ctx, build.job(), r.Type, own)
	}
	if err != nil {
		return provenance.Record{Status: provenance.Unchecked, Reason: s.FailureOf(build, err).Reason}
	}
	return s.Provenance.Verify(ctx, evidence)
}

// failIfUnproven applies the operator's guardrail. That spares what the operator publishes, and a
// source that has served, which must be installed again whenever its layer is lost.
func (s *Builder) failIfUnproven(ctx context.Context, build *Run, sourceID int64, source spec.Source, lock install.Lock) error {
	_, signable := artifactOf(source, lock)
	if s.Provenance.Required == nil || build.Provenance.IsVerified() || signable && lock.Version == "" || source.Type == spec.SourceRemote || build.Row.TenantID == publisher.TenantID {
		return nil
	}
	required, err := s.Provenance.Required(ctx)
	if err != nil || !required {
		return err
	}
	if served, err := s.Store.HasServed(ctx, build.Row.TenantID, sourceID); err != nil || served {
		return err
	}
	why := "Only npm and PyPI packages and images can have any."
	if signable {
		why = cmp.Or(build.Provenance, &provenance.Record{Reason: "Its lock has no hash to check."}).Reason
	}
	return install.Failf("The operator requires verified provenance, and this source has none. %s", why)
}
