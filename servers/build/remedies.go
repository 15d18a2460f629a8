package build

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
)

// compiler is what a dependency needs when it comes with native code and no prebuilt form.
var compiler = []string{"build-essential", "python3-dev"}

// remedy cures one kind of failure, which it knows by the output. It changes the lock so
// that it applies only once, and reports whether it did.
type remedy struct {
	symptom *regexp.Regexp
	apply   func(*Builder, context.Context, *Run) (changed bool, err error)
}

var remedies = []remedy{
	// These are the words of setuptools, Python's subprocess, a shell, node-gyp, CMake and Meson.
	{regexp.MustCompile(`(?:gcc|g\+\+|\bcc|c\+\+|\bmake)'?(?: failed)?: (?:No such file|(?:command )?not found)|No such file or directory: '(?:make|\S*gcc|cc|\S*g\+\+)'|not found: make|No CMAKE_\w+_COMPILER|Unknown compiler`), (*Builder).addCompiler},
	// This is how Python reports that a library no longer has what its caller expects.
	{regexp.MustCompile(`(?m)^[ |]*(?:ImportError|ModuleNotFoundError|AttributeError|TypeError): `), (*Builder).backdate},
}

// Build builds again for as long as a remedy applies to the failure.
func (s *Builder) Build(ctx context.Context, build *Run) (Outcome, error) {
	release, err := s.reserveMemory(ctx, build)
	if err != nil {
		return Outcome{}, err
	}
	defer release()
	for {
		result, err := s.attempt(ctx, build)
		var stderr string
		if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
			stderr = ended.Stderr
		} else if failure, ok := errors.AsType[*install.Failure](err); ok {
			stderr = failure.Stderr
		}
		if !slices.ContainsFunc(remedies, func(r remedy) bool {
			if !r.symptom.MatchString(stderr) {
				return false
			}
			changed, failure := r.apply(s, ctx, build)
			if failure != nil && ctx.Err() == nil {
				build.Log.Step("That did not work. %s", s.FailureOf(build, failure).Reason)
			}
			return changed && failure == nil
		}) {
			return result, err
		}
	}
}

// addCompiler adds one to the system packages of a source that a package manager failed to install.
func (s *Builder) addCompiler(ctx context.Context, build *Run) (changed bool, err error) {
	version, err := s.Store.FindVersion(ctx, build.Row.TenantID, build.Row.ServerID, build.Row.Version)
	if err != nil {
		return false, err
	}
	row, r, locker, err := s.openSource(ctx, build.Row.TenantID, version.SourceID)
	if err != nil || locker.Lock.Compiler || version.Installed.Layer != "" || !slices.Contains([]string{spec.SourceNPM, spec.SourcePyPI, spec.SourceGit}, r.Type) {
		return false, err
	}
	build.Log.Step("A dependency must be compiled, so a compiler is added to the system packages")
	if err := s.saveInstall(ctx, row, install.Result{}); err != nil {
		return false, err
	}
	locker.Lock.Compiler, locker.Lock.System = true, nil
	return true, locker.Save(locker.Lock)
}

// backdate is for a PyPI server that its dependencies have left behind, as happens when it sets
// no upper bounds on them. It replaces the lock of a build's source, unless that version of the package has ever worked here.
func (s *Builder) backdate(ctx context.Context, build *Run) (changed bool, err error) {
	tenantID := build.Row.TenantID
	version, err := s.Store.FindVersion(ctx, tenantID, build.Row.ServerID, build.Row.Version)
	if err != nil {
		return false, err
	}
	row, r, locker, err := s.openSource(ctx, tenantID, version.SourceID)
	if err != nil || r.Type != spec.SourcePyPI || version.Installed.Layer == "" || locker.Lock.AsOf != "" {
		return false, err
	}
	var worked bool
	err = s.DB.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM server_versions v JOIN server_sources src ON src.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.inspection IS NOT NULL AND src.resolved_version = ?)`, tenantID, row.ServerID, row.ResolvedVersion).Scan(&worked).Error
	if err != nil || worked {
		return false, err
	}
	job := build.job()
	job.Step("The server fails inside its newest dependencies, so it is resolved again as of its own release")
	if job.Setup, err = s.setupOf(ctx, tenantID, r.Build); err != nil {
		return false, err
	}
	job.Setup.System = version.Installed.SystemLayer
	dated, err := s.Installer.Backdate(ctx, job, install.Request{Type: r.Type, Package: r.Package}, locker.Lock)
	if err != nil || slices.Equal(dated.Packages, locker.Lock.Packages) {
		return false, err
	}
	// The install goes first, so that an interruption leaves none that differs from its lock.
	if err := s.saveInstall(ctx, row, install.Result{SystemLayer: version.Installed.SystemLayer, Base: version.Installed.Base}); err != nil {
		return false, err
	}
	return true, locker.SaveSource(dated)
}
