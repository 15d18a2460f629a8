package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"bulkhead/catalog/install"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/upstream"
)

// maxItemsBytes bounds the definitions that one version presents.
const maxItemsBytes = 32 << 20

// build takes a version through its stages: install, bake, and inspect a
// restored copy, which is also the trial of the snapshot.
func (s *Service) build(ctx context.Context, build *runningBuild) (outcome, error) {
	tenantID, log := build.row.TenantID, build.log
	log.step("Building version %d on %s", build.row.Version, s.runtime.Info().Driver.Name)
	version, err := s.findVersion(ctx, tenantID, build.row.ServerID, build.row.Version)
	if err != nil {
		return outcome{}, err
	}
	if err := s.failIfBlocked(ctx, tenantID, version.sourceID); err != nil {
		return outcome{}, err
	}
	if !build.row.Reinstall && s.usable(tenantID, version) {
		log.step("The source has not changed, so its install is reused")
	} else if version.installed, err = s.install(ctx, build, version); err != nil {
		return outcome{}, err
	}

	template, err := s.bind(tenantID, build.row.ServerID, version.template(), version.settings.Secrets)
	if err != nil {
		return outcome{}, err
	}
	var taken, why string
	if template.Runtime == remoteRuntime {
		log.step("Asking the remote server for its tools")
	} else {
		log.step("Starting the server and taking its snapshot")
		baked, err := s.runtime.Bake(ctx, tenantID, template, build.whom)
		if err != nil {
			return outcome{}, err
		}
		taken, why = snapshotTaken(baked), baked.Why
		if why != "" && baked.BeforeStart {
			log.step("The snapshot is taken before the server starts, because %s", why)
		} else if why != "" {
			log.step("The snapshot is taken partway through the server's start, because %s. Each copy does the rest", why)
		}
		log.step("Restoring a copy and asking for its tools")
	}
	launch := func(ctx context.Context) (*upstream.Conn, error) {
		return s.launch(ctx, tenantID, build.row.ServerID, template, version.settings.Transport, build.whom)
	}
	inspector, began := inspector{launch, s.config.AnswerTimeout, log}, time.Now()
	inspection, pins, err := inspector.inspect(ctx)
	if err != nil {
		return outcome{}, err
	}
	// A server of both eras may take its first message for the choice between them.
	if version.pins = pins; taken == SnapshotAfterStart && template.Port == 0 && pins.Stateless == nil {
		pins.Rehearsed = inspector.harmlessRehearsal(ctx, pins.Handshake, min(time.Since(began), inspector.limit))
	}
	inspection.SnapshotTaken, inspection.SnapshotReason = taken, why
	items, size := pins.items(), 0
	for _, item := range items {
		size += len(item.Body)
	}
	if size > maxItemsBytes {
		return outcome{}, install.Failf("The server's tools, prompts and instructions take more than %d MiB, for all kinds of client together.", maxItemsBytes>>20)
	}
	pins.Handshake.trim()
	pins.Stateless.trim()
	return outcome{version.template(), inspection, version.settings, pins, items}, nil
}

// installSource makes the layer of a source. previous is the last install's Packages.
func (s *Service) installSource(ctx context.Context, job install.Job, source Source, locker *install.Locker, previous []string) (result install.Result, err error) {
	tenantID, lock, saveLock := job.Tenant, locker.Source(), locker.SaveSource
	switch source.Type {
	case SourceRemote:
		result = source.asInstalled()
	case SourceSnapshot:
		job.Step("Restoring the snapshot %s", source.Snapshot)
		var box *nodes.Sandbox
		if box, err = s.config.OpenSnapshot(ctx, tenantID, source.Snapshot, job.For); err == nil {
			result, err = s.installer.Promote(ctx, job, box, source.Command)
		}
	case SourceFiles:
		var files map[string][]byte
		if files, err = source.contents(); err == nil {
			result, err = s.installer.Files(ctx, job, files, source.Runtime, source.Command)
		}
	case SourceGit:
		request := install.GitRequest{Dir: source.Dir, Runtime: source.Runtime, Command: source.Command, Locker: locker}
		if request.Repository, err = s.repositoryOf(ctx, tenantID, source.repository()); err == nil {
			result, err = s.installer.Git(ctx, job, request)
		}
	case SourceOCI:
		request := install.ImageRequest{Image: source.Image, Entrypoint: source.Command, Lock: lock, SaveLock: saveLock}
		if source.Login != "" {
			request.Login = func(target string) (string, error) { return s.registryLogin(ctx, tenantID, source.Login, target) }
		}
		result, err = s.installer.Image(ctx, job, request)
	case SourceMCPB:
		request := install.BundleRequest{URL: source.URL, SHA256: source.SHA256, Config: source.Config, Lock: lock, SaveLock: saveLock}
		if request.Data, err = base64.StdEncoding.DecodeString(source.BundleBase64); err == nil {
			result, err = s.installer.Bundle(ctx, job, request)
		}
	default:
		result, err = s.installer.Package(ctx, job, install.Request{
			Type: source.Type, Package: source.Package, Version: source.Version, Bin: source.Bin,
			Lock: lock, Previous: previous, SaveLock: saveLock,
		})
	}
	return result, err
}

// registryLogin takes only a secret that is brokered to the registry, or anyone who can
// edit a server could have any secret sent to a registry of their own.
func (s *Service) registryLogin(ctx context.Context, tenantID, secret, target string) (string, error) {
	if _, found := s.secret(tenantID, secret); found {
		if login, err := s.config.Vault.Brokered(ctx, tenantID, secret, target); err == nil {
			return login, nil
		}
	}
	return "", install.Failf(`source.login needs the secret %s, with the value "user:password" and the host %s. Store it, and rebuild.`, secret, target)
}

// saveLock replaces the lock that row was read with.
func (s *Service) saveLock(ctx context.Context, row *sourceRow, lock install.Lock) error {
	saved := s.of(ctx, row.TenantID).Model(&sourceRow{ID: row.ID}).Where("sha256(coalesce(lock, '')) = decode(?, 'hex')", fmt.Sprintf("%x", sha256.Sum256(row.Lock))).
		Updates(map[string]any{"lock": encode(lock), "resolved_version": lock.Version})
	if saved.Error == nil && saved.RowsAffected == 0 {
		return errors.New("the source was locked by another build")
	}
	row.Lock = encode(lock)
	return cmp.Or(saved.Error, s.failIfBlocked(ctx, row.TenantID, row.ID))
}
