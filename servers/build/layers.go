package build

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"

	"bulkhead/internal/jsondoc"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// install makes the layers that a version lacks, or all of them for a rebuild, and
// stores them with its source.
func (s *Builder) install(ctx context.Context, build *Run, version store.Version) (install.Result, error) {
	tenantID := build.Row.TenantID
	row, r, locker, err := s.openSource(ctx, tenantID, version.SourceID)
	if err != nil {
		return install.Result{}, err
	}
	s.attestOnLock(ctx, build, version.SourceID, r, locker)
	job := build.job()
	// A missing secret or folder is found before the slow part.
	var mounts []install.Mount
	if job.Setup, err = s.setupOf(ctx, tenantID, r.Build); err == nil {
		mounts, err = s.mountsOf(ctx, tenantID, r.Mounts)
	}
	if err != nil {
		return install.Result{}, err
	}

	result := version.Installed
	result.MountsLayer, result.Mounts = "", nil
	if !build.Row.Reinstall && s.Installer.Usable(tenantID, result) {
		job.Step("The source has not changed, so its install is reused")
	} else {
		system := install.Result{Layer: result.SystemLayer, Base: result.Base}
		apt := r.Build.Apt
		if locker.Lock.Compiler {
			apt = slices.Concat(apt, compiler)
		}
		if len(apt) > 0 && (build.Row.Reinstall || !s.Installer.Usable(tenantID, system)) {
			if system.Layer, err = s.Installer.System(ctx, job, apt, locker); err != nil {
				return result, err
			}
			// If the first install then fails, the next try has the packages already.
			if result.Layer == "" {
				err = s.saveInstall(ctx, row, install.Result{SystemLayer: system.Layer, Base: s.Runtime.Info().BaseID})
			}
		}
		var installed installedFunc
		if job.Setup.System = system.Layer; err == nil {
			installed, err = s.borrow(ctx, build, row, r, locker)
		}
		if err == nil {
			result, err = s.installSource(ctx, job, r.Source, locker, result.Packages, installed)
		}
		result.SystemLayer = system.Layer
	}
	if err == nil && len(mounts) > 0 {
		result.MountsLayer, err = s.Installer.Mounts(ctx, job, mounts, result.User, locker)
		for _, mount := range r.Mounts {
			result.Mounts = append(result.Mounts, sandbox.Mount{Path: mount.Path, Writable: mount.Writable})
		}
	}
	if err != nil {
		return result, err
	}
	return result, s.saveInstall(ctx, row, result)
}

// openSource reads a source with its files, and its lock.
func (s *Builder) openSource(ctx context.Context, tenantID string, id int64) (row *store.SourceRow, r spec.Recipe, locker *install.Locker, err error) {
	row = &store.SourceRow{}
	locker = &install.Locker{Save: func(lock install.Lock) error { return s.saveLock(ctx, row, lock) }}
	r, err = s.Store.LoadRecipe(ctx, tenantID, id)
	if err := errors.Join(err, s.Store.Of(ctx, tenantID).Omit("source").Take(row, id).Error, jsondoc.Decode(row.Lock, &locker.Lock)); err != nil {
		return nil, r, nil, fmt.Errorf("read source: %w", err)
	}
	return row, r, locker, nil
}

func (s *Builder) saveInstall(ctx context.Context, row *store.SourceRow, result install.Result) error {
	return s.Store.Of(ctx, row.TenantID).Model(&store.SourceRow{ID: row.ID}).Update("install", jsondoc.Encode(result)).Error
}

func (s *Builder) setupOf(ctx context.Context, tenantID string, build spec.Build) (install.Setup, error) {
	setup := install.Setup{Env: build.Env, Run: build.Run}
	for _, registry := range build.Registries {
		address, err := url.Parse(registry.URL)
		if err != nil {
			return setup, err
		}
		own := install.PrivateRegistry{Type: registry.Type, URL: address, Scope: registry.Scope, Only: registry.Only, User: registry.User}
		if own.Login, err = s.Secrets.BuildLogin(ctx, tenantID, registry.Secret, address); err != nil {
			return setup, err
		}
		if own.Login != nil && registry.User != "" {
			own.Login.Pair = false // A password may have a colon.
		} else if registry.Type == spec.SourcePyPI && own.Login != nil && own.Login.Pair {
			return setup, install.Failf("For a Python index, the secret %s must hold only the token or the password. The user goes in build.registries.", registry.Secret)
		} else if registry.Type == spec.SourcePyPI {
			own.User = cmp.Or(own.User, "__token__")
		}
		setup.Registries = append(setup.Registries, own)
	}
	return setup, nil
}

func (s *Builder) repositoryOf(ctx context.Context, tenantID string, r spec.Repository) (install.Repository, error) {
	address, err := url.Parse(r.URL)
	if err != nil {
		return install.Repository{}, err
	}
	login, err := s.Secrets.BuildLogin(ctx, tenantID, r.Login, address)
	return install.Repository{URL: r.URL, Ref: r.Ref, Login: login}, err
}

func (s *Builder) imageOf(ctx context.Context, tenantID string, source spec.Source, locker *install.Locker) install.ImageRequest {
	request := install.ImageRequest{Image: source.Image, Entrypoint: source.Command, Lock: locker.Source(), SaveLock: locker.SaveSource}
	if source.Login != "" {
		request.Login = func(target string) (string, error) {
			return s.Secrets.RegistryLogin(ctx, tenantID, source.Login, target)
		}
	}
	return request
}

func (s *Builder) mountsOf(ctx context.Context, tenantID string, mounts []spec.Mount) ([]install.Mount, error) {
	all := make([]install.Mount, len(mounts))
	for i, mount := range mounts {
		switch all[i].Path = mount.Path; {
		case mount.Git != nil:
			repository, err := s.repositoryOf(ctx, tenantID, *mount.Git)
			if err != nil {
				return nil, err
			}
			all[i].Git = &repository
		case mount.Host != "":
			approved, err := s.Folders.Containing(ctx, tenantID, mount.Host)
			if err != nil {
				return nil, err
			}
			all[i].TarAs = func(w io.Writer, name string) error { return s.Folders.Copy(ctx, w, approved, mount.Host, name) }
		default:
			all[i].Tar = mount.WriteTar
		}
	}
	return all, nil
}
