package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"bulkhead/catalog/install"
	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// install makes the layers that a version lacks, or all of them for a rebuild, and
// stores them with its source.
func (s *Service) install(ctx context.Context, build *runningBuild, version version) (install.Result, error) {
	tenantID := build.row.TenantID
	row, r, locker, err := s.openSource(ctx, tenantID, version.sourceID)
	if err != nil {
		return install.Result{}, err
	}
	job := build.job()
	// A missing secret or folder is found before the slow part.
	var mounts []install.Mount
	if job.Setup, err = s.setupOf(ctx, tenantID, r.Build); err == nil {
		mounts, err = s.mountsOf(ctx, tenantID, r.Mounts)
	}
	if err != nil {
		return install.Result{}, err
	}

	result := version.installed
	result.MountsLayer, result.Mounts = "", nil
	if !build.row.Reinstall && s.installer.Usable(tenantID, result) {
		job.Step("The source has not changed, so its install is reused")
	} else {
		system := install.Result{Layer: result.SystemLayer, Base: result.Base}
		apt := r.Build.Apt
		if locker.Lock.Compiler {
			apt = slices.Concat(apt, compiler)
		}
		if len(apt) > 0 && (build.row.Reinstall || !s.installer.Usable(tenantID, system)) {
			if system.Layer, err = s.installer.System(ctx, job, apt, locker); err != nil {
				return result, err
			}
			// If the first install then fails, the next try has the packages already.
			if result.Layer == "" {
				err = s.saveInstall(ctx, row, install.Result{SystemLayer: system.Layer, Base: s.runtime.Info().BaseID})
			}
		}
		if job.Setup.System = system.Layer; err == nil {
			result, err = s.installSource(ctx, job, r.Source, locker, result.Packages)
		}
		result.SystemLayer = system.Layer
	}
	if err == nil && len(mounts) > 0 {
		result.MountsLayer, err = s.installer.Mounts(ctx, job, mounts, result.User, locker)
		for _, mount := range r.Mounts {
			result.Mounts = append(result.Mounts, sandbox.Mount{Path: mount.Path, Writable: mount.Writable})
		}
	}
	if err != nil {
		return result, err
	}
	return result, s.saveInstall(ctx, row, result)
}

func (b *runningBuild) job() install.Job {
	return install.Job{Tenant: b.row.TenantID, Owner: b.row.ServerID, For: b.whom, Output: b.log, Step: b.log.step}
}

// openSource reads a source with its files, and its lock.
func (s *Service) openSource(ctx context.Context, tenantID string, id int64) (row *sourceRow, r recipe, locker *install.Locker, err error) {
	row = &sourceRow{}
	locker = &install.Locker{Save: func(lock install.Lock) error { return s.saveLock(ctx, row, lock) }}
	r, err = s.loadRecipe(ctx, tenantID, id)
	if err := errors.Join(err, s.of(ctx, tenantID).Omit("source").Take(row, id).Error, decode(row.Lock, &locker.Lock)); err != nil {
		return nil, r, nil, fmt.Errorf("read source: %w", err)
	}
	return row, r, locker, nil
}

func (s *Service) saveInstall(ctx context.Context, row *sourceRow, result install.Result) error {
	return s.of(ctx, row.TenantID).Model(&sourceRow{ID: row.ID}).Update("install", encode(result)).Error
}

func (s *Service) setupOf(ctx context.Context, tenantID string, build Build) (install.Setup, error) {
	setup := install.Setup{Env: build.Env, Run: build.Run}
	for _, registry := range build.Registries {
		address, err := url.Parse(registry.URL)
		if err != nil {
			return setup, err
		}
		own := install.PrivateRegistry{Type: registry.Type, URL: address, Scope: registry.Scope, Only: registry.Only, User: registry.User}
		if own.Login, err = s.buildLogin(ctx, tenantID, registry.Secret, address); err != nil {
			return setup, err
		}
		if own.Login != nil && registry.User != "" {
			own.Login.Pair = false // A password may have a colon.
		} else if registry.Type == SourcePyPI && own.Login != nil && own.Login.Pair {
			return setup, install.Failf("For a Python index, the secret %s must hold only the token or the password. The user goes in build.registries.", registry.Secret)
		} else if registry.Type == SourcePyPI {
			own.User = cmp.Or(own.User, "__token__")
		}
		setup.Registries = append(setup.Registries, own)
	}
	return setup, nil
}

// buildLogin takes only a secret that is brokered to the address. It is nil for no secret.
func (s *Service) buildLogin(ctx context.Context, tenantID, name string, address *url.URL) (*install.Login, error) {
	if name == "" {
		return nil, nil
	}
	target := install.Target(address)
	if secret, found := s.secret(tenantID, name); found {
		value, err := s.config.Vault.Brokered(ctx, tenantID, name, target)
		if err == nil {
			credential := sandbox.Credential{Secret: name, Placeholder: secret.Placeholder, Hosts: secret.Hosts}
			return &install.Login{Credential: credential, Authority: s.config.Vault.AuthorityPEM(tenantID), Pair: strings.Contains(value, ":")}, nil
		}
		if !fault.Is(err, fault.Forbidden) {
			return nil, err
		}
	}
	return nil, install.Failf("The build needs the secret %s, brokered to the host %s. Store it so, and the build starts again.", name, target)
}

func (s *Service) repositoryOf(ctx context.Context, tenantID string, r Repository) (install.Repository, error) {
	address, err := url.Parse(r.URL)
	if err != nil {
		return install.Repository{}, err
	}
	login, err := s.buildLogin(ctx, tenantID, r.Login, address)
	return install.Repository{URL: r.URL, Ref: r.Ref, Login: login}, err
}

func (s *Service) mountsOf(ctx context.Context, tenantID string, mounts []Mount) ([]install.Mount, error) {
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
			approved, err := s.Folders().containing(ctx, tenantID, mount.Host)
			if err != nil {
				return nil, err
			}
			all[i].TarAs = func(w io.Writer, name string) error { return s.Folders().copy(ctx, w, approved, mount.Host, name) }
		default:
			all[i].Tar = mount.writeTar
		}
	}
	return all, nil
}
