package build

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"bulkhead/runtime/sandbox"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// compiler is what a dependency needs when it comes with native code and no prebuilt form.
var compiler = []string{"build-essential", "python3-dev"}

// remedy cures one kind of failure, which it knows by the output. It changes the lock so
// that it applies only once, and reports whether it did.
type remedy struct {
	symptom *regexp.Regexp
	apply   func(s *Builder, ctx context.Context, build *Run, output string) (changed bool, err error)
}

var remedies = []remedy{
	// These are the words of setuptools, Python's subprocess, a shell, node-gyp, CMake and Meson.
	{regexp.MustCompile(`(?:gcc|g\+\+|\bcc|c\+\+|\bmake)'?(?: failed)?: (?:No such file|(?:command )?not found)|No such file or directory: '(?:make|\S*gcc|cc|\S*g\+\+)'|not found: make|No CMAKE_\w+_COMPILER|Unknown compiler`), (*Builder).addCompiler},
	{install.BunSymptom, (*Builder).addBun},
	// This is how Python and Node report that a library no longer has what its caller expects.
	{regexp.MustCompile(`(?m)^[ |]*(?:ImportError|ModuleNotFoundError|AttributeError|TypeError): |Cannot find module '/srv/server/node_modules/|ERR_PACKAGE_PATH_NOT_EXPORTED|does not provide an export named`), (*Builder).backdate},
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
			changed, failure := r.apply(s, ctx, build, stderr)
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
func (s *Builder) addCompiler(ctx context.Context, build *Run, _ string) (changed bool, err error) {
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

// addBun has the next install add that to an npm tree, unless that version of it has ever worked here.
func (s *Builder) addBun(ctx context.Context, build *Run, output string) (changed bool, err error) {
	version, err := s.Store.FindVersion(ctx, build.Row.TenantID, build.Row.ServerID, build.Row.Version)
	if err != nil {
		return false, err
	}
	row, _, locker, err := s.openSource(ctx, build.Row.TenantID, version.SourceID)
	use := install.BunUseIn(output)
	if err != nil || locker.Lock.NPM == nil || use <= locker.Lock.Bun {
		return false, err
	}
	if worked, err := s.hasWorked(ctx, row); err != nil || worked {
		return false, err
	}
	build.Log.Step("The server needs Bun, so that is added to its lock")
	if err := s.saveInstall(ctx, row, install.Result{SystemLayer: version.Installed.SystemLayer, Base: version.Installed.Base}); err != nil {
		return false, err
	}
	locker.Lock.Bun = use
	return true, locker.Save(locker.Lock)
}

func (s *Builder) hasWorked(ctx context.Context, row *store.SourceRow) (worked bool, err error) {
	err = s.DB.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM server_versions v JOIN server_sources src ON src.id = v.source_id
		WHERE v.tenant_id = ? AND v.server_id = ? AND v.inspection IS NOT NULL AND src.resolved_version = ?)`, row.TenantID, row.ServerID, row.ResolvedVersion).Scan(&worked).Error
	return worked, err
}

// backdate is for a server that its dependencies have left behind, as happens when it sets
// no upper bounds on them. It replaces the lock of a build's source, unless that version of the package has ever worked here.
func (s *Builder) backdate(ctx context.Context, build *Run, _ string) (changed bool, err error) {
	tenantID := build.Row.TenantID
	version, err := s.Store.FindVersion(ctx, tenantID, build.Row.ServerID, build.Row.Version)
	if err != nil {
		return false, err
	}
	row, r, locker, err := s.openSource(ctx, tenantID, version.SourceID)
	if err != nil || r.Type != spec.SourcePyPI && r.Type != spec.SourceNPM || version.Installed.Layer == "" || locker.Lock.AsOf != "" {
		return false, err
	}
	if worked, err := s.hasWorked(ctx, row); err != nil || worked {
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
