package catalog

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"bulkhead/catalog/install"
	"bulkhead/runtime/sandbox"
)

// brokenInterface is how Python reports that a library no longer has what its caller expects.
var brokenInterface = regexp.MustCompile(`(?m)^[ |]*(?:ImportError|ModuleNotFoundError|AttributeError|TypeError): `)

// buildOrBackdate gives a second chance to a PyPI server that its dependencies have left
// behind, as happens when it sets no upper bounds on them.
func (s *Service) buildOrBackdate(ctx context.Context, build *runningBuild) (outcome, error) {
	result, err := s.build(ctx, build)
	var stderr string
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		stderr = ended.Stderr
	} else if failure, ok := errors.AsType[*install.Failure](err); ok {
		stderr = failure.Stderr
	}
	if !brokenInterface.MatchString(stderr) {
		return result, err
	}
	changed, failure := s.backdate(ctx, build)
	if failure != nil && ctx.Err() == nil {
		build.log.step("It could not be resolved as of its release. %s", s.failureOf(build, failure).Reason)
	}
	if !changed || failure != nil {
		return result, err
	}
	return s.build(ctx, build)
}

// backdate replaces the lock of a build's source, unless that version of the package has ever worked here.
func (s *Service) backdate(ctx context.Context, build *runningBuild) (changed bool, err error) {
	tenantID := build.row.TenantID
	version, err := s.findVersion(ctx, tenantID, build.row.ServerID, build.row.Version)
	if err != nil {
		return false, err
	}
	row, r, locker, err := s.openSource(ctx, tenantID, version.sourceID)
	if err != nil || r.Type != SourcePyPI || version.installed.Layer == "" || locker.Lock.AsOf != "" {
		return false, err
	}
	var worked bool
	err = s.db.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM server_versions v JOIN server_sources src ON src.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.inspection IS NOT NULL AND src.resolved_version = ?)`, tenantID, row.ServerID, row.ResolvedVersion).Scan(&worked).Error
	if err != nil || worked {
		return false, err
	}
	job := build.job()
	job.Step("The server fails inside its newest dependencies, so it is resolved again as of its own release")
	if job.Setup, err = s.setupOf(ctx, tenantID, r.Build); err != nil {
		return false, err
	}
	job.Setup.System = version.installed.SystemLayer
	dated, err := s.installer.Backdate(ctx, job, install.Request{Type: r.Type, Package: r.Package}, locker.Lock)
	if err != nil || slices.Equal(dated.Packages, locker.Lock.Packages) {
		return false, err
	}
	// The install goes first, so that an interruption leaves none that differs from its lock.
	if err := s.saveInstall(ctx, row, install.Result{SystemLayer: version.installed.SystemLayer, Base: version.installed.Base}); err != nil {
		return false, err
	}
	return true, locker.SaveSource(dated)
}
