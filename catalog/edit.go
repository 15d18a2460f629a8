package catalog

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"

	"github.com/google/uuid"
	"gorm.io/gorm"

	"bulkhead/catalog/install"
	"bulkhead/internal/fault"
)

const (
	// keptBuilds is how many of a server's builds keep their log.
	keptBuilds = 10
	// keptVersions is how many of its newest versions are kept, beside the one
	// that serves. Each may hold its own 64 MiB of files.
	keptVersions = 50
)

// Create adds a server and queues its first build. Like the other changes, it
// returns the server's Summary.
func (s *Service) Create(ctx context.Context, tenantID string, def Definition) (*Server, error) {
	return s.CreateToFit(ctx, tenantID, def, []string{FieldWarm, FieldMemory})
}

// CreateToFit is Create, once the fields that are not among those given are fitted to the tenant's Room.
func (s *Service) CreateToFit(ctx context.Context, tenantID string, def Definition, given []string) (*Server, error) {
	return s.changeServer(ctx, tenantID, def.Name, func(ctx context.Context) error {
		s.Room(tenantID, def.Name).Fit(&def, given)
		if err := s.CanCreate(ctx, tenantID, def); err != nil {
			return err
		}
		server := serverRow{ID: uuid.NewString(), TenantID: tenantID, Name: def.Name}
		server.tune(def)
		return s.commit(ctx, &server, func(tx *gorm.DB) error {
			if err := tx.Create(&server).Error; err != nil {
				return err
			}
			sourceID, err := addSource(tx, server, def.recipe(), recipe{}, 0)
			if err != nil {
				return err
			}
			return s.addVersion(ctx, tx, &server, sourceID, def.settings())
		})
	})
}

// CanCreate returns the error that Create would, as things are.
func (s *Service) CanCreate(ctx context.Context, tenantID string, def Definition) error {
	if err := def.Validate(); err != nil {
		return err
	}
	s.mu.RLock()
	count, taken := len(s.servers[tenantID]), s.servers[tenantID][def.Name] != nil
	s.mu.RUnlock()
	if taken {
		conflict := fault.New(fault.Conflict, "server_exists", "A server named %q already exists. Choose another name, or edit that one.", def.Name)
		conflict.Field = "name"
		return conflict
	}
	if count >= s.config.MaxServers {
		return fault.New(fault.Conflict, "too_many_servers", "A tenant may have at most %d servers. Delete one first.", s.config.MaxServers)
	}
	if err := s.permitFleet(tenantID, Definition{}, def); err != nil {
		return err
	}
	return s.permit(ctx, tenantID, def.recipe())
}

func (s *Service) permit(ctx context.Context, tenantID string, r recipe) error {
	if err := s.refuseBlocked(r.Source); err != nil {
		return err
	}
	if s.config.Permit != nil {
		if err := s.config.Permit(ctx, r.Source); err != nil {
			return err
		}
	}
	if s.config.PermitBuild != nil && !r.Build.IsZero() {
		if err := s.config.PermitBuild(ctx, r.Source, r.Build); err != nil {
			return err
		}
	}
	return s.Folders().check(ctx, tenantID, r.Mounts)
}

// Update replaces a server's definition with what revise makes of it, and no other change
// comes between. A change to its source or its settings makes a new version and queues
// its build; any other applies at once.
func (s *Service) Update(ctx context.Context, tenantID, name string, revise func(*Server) (Definition, error)) (*Server, error) {
	return s.editServer(ctx, tenantID, name, func(old *Server) (Definition, error) {
		def, err := revise(old)
		if err != nil {
			return def, err
		}
		return def, def.Validate()
	})
}

// Patch applies a JSON merge patch (RFC 7396) to a server's definition, with the
// effects of Update. A null brings back a field's default, as far as the tenant has Room.
func (s *Service) Patch(ctx context.Context, tenantID, name string, patch []byte) (*Server, error) {
	fields, err := parseObject(patch)
	if err != nil {
		return nil, err
	}
	return s.edit(ctx, tenantID, name, func(old Definition) (Definition, error) {
		def, err := patched(old, patch, fields)
		given := keptByPatch(fields)
		if old.Source.Type == SourceRemote { // Its pool and its memory have meant nothing so far.
			given = givenOfPlan(fields)
		}
		s.Room(tenantID, name).Fit(&def, given)
		return def, err
	})
}

func (s *Service) edit(ctx context.Context, tenantID, name string, revise func(Definition) (Definition, error)) (*Server, error) {
	return s.editServer(ctx, tenantID, name, func(old *Server) (Definition, error) { return revise(old.Definition) })
}

func (s *Service) editServer(ctx context.Context, tenantID, name string, revise func(*Server) (Definition, error)) (*Server, error) {
	return s.changeServer(ctx, tenantID, name, func(ctx context.Context) error {
		old, err := s.Get(ctx, tenantID, name)
		if err != nil {
			return err
		}
		def, err := revise(old)
		if err != nil {
			return err
		}
		if def.Name != name {
			return fault.BadField("name", "A server can't be renamed, because its name is in its URL. Add a new server instead.")
		}
		if err := s.permitFleet(tenantID, old.Definition, def); err != nil {
			return err
		}
		server, err := s.findServer(ctx, tenantID, name)
		if err != nil {
			return err
		}
		current, err := s.findVersion(ctx, tenantID, server.ID, server.Version)
		if err != nil {
			return err
		}
		server.tune(def)
		newSource := !def.recipe().sameAs(old.recipe())
		if newSource {
			if err := s.permit(ctx, tenantID, def.recipe()); err != nil {
				return err
			}
		}
		return s.commit(ctx, &server, func(tx *gorm.DB) (err error) {
			if !newSource && bytes.Equal(encode(def.settings()), encode(old.settings())) {
				if old.Status == Failed && !reflect.DeepEqual(def.Egress.normal(), old.Egress) {
					return s.queueNewest(ctx, tx, &server, false) // A refusal may have been the cause.
				}
				return nil
			}
			sourceID := current.sourceID
			if newSource {
				if sourceID, err = addSource(tx, server, def.recipe(), old.recipe(), current.sourceID); err != nil {
					return err
				}
			}
			return s.addVersion(ctx, tx, &server, sourceID, def.settings())
		})
	})
}

// Rebuild installs the server's newest version again, from its lock.
func (s *Service) Rebuild(ctx context.Context, tenantID, name string) (*Server, error) {
	return s.changeServer(ctx, tenantID, name, func(ctx context.Context) error {
		server, err := s.findServer(ctx, tenantID, name)
		if err != nil {
			return err
		}
		return s.commit(ctx, &server, func(tx *gorm.DB) error { return s.queueNewest(ctx, tx, &server, true) })
	})
}

// Delete removes a server, stops its builds, ends its sessions and wipes its data folders.
func (s *Service) Delete(ctx context.Context, tenantID, name string) error {
	return s.change(ctx, tenantID, func(ctx context.Context) error {
		server, err := s.findServer(ctx, tenantID, name)
		if err != nil {
			return err
		}
		if err := s.of(ctx, tenantID).Delete(&server).Error; err != nil {
			return fmt.Errorf("delete server: %w", err)
		}
		s.retire(server)
		s.cancelBuilds(func(build buildRow) bool { return build.ServerID == server.ID })
		return s.runtime.Data.Wipe(ctx, tenantID, server.ID)
	})
}

func (s *Service) changeServer(ctx context.Context, tenantID, name string, apply func(context.Context) error) (server *Server, err error) {
	err = s.change(ctx, tenantID, func(ctx context.Context) error {
		if err := apply(ctx); err != nil {
			return err
		}
		server, err = s.Summary(ctx, tenantID, name)
		return err
	})
	return server, err
}

// commit runs write and saves server in one transaction, then brings memory in
// line. The tenant's lock is held.
func (s *Service) commit(ctx context.Context, server *serverRow, write func(tx *gorm.DB) error) error {
	previousBuild := server.BuildID
	err := s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := write(tx); err != nil {
			return err
		}
		return tx.Where("tenant_id = ?", server.TenantID).Select("*").Updates(server).Error
	})
	if err != nil {
		return fmt.Errorf("save server %s: %w", server.Name, err)
	}
	s.publish(*server, func(live *served) { live.building = live.building || server.BuildID != previousBuild })
	if server.BuildID != previousBuild {
		s.cancelBuilds(func(build buildRow) bool { return build.ID == previousBuild })
	}
	return nil
}

// addSource stores a recipe, with what it inherits from old, which is the source previous, if that isn't 0.
func addSource(tx *gorm.DB, server serverRow, r, old recipe, previous int64) (int64, error) {
	row := sourceRow{TenantID: server.TenantID, ServerID: server.ID, Source: encode(r), Summary: encode(r.summary())}
	if previous != 0 {
		var from sourceRow
		var lock install.Lock
		var installed install.Result
		err := errors.Join(tx.Select("lock", "install").Where("tenant_id = ?", server.TenantID).Take(&from, previous).Error, decode(from.Lock, &lock), decode(from.Install, &installed))
		if err != nil {
			return 0, err
		}
		lock, installed = r.inherit(old, lock, installed)
		row.Lock, row.ResolvedVersion, row.Install = encode(lock), lock.Version, encode(installed)
	}
	err := tx.Create(&row).Error
	return row.ID, err
}

func (s *Service) addVersion(ctx context.Context, tx *gorm.DB, server *serverRow, sourceID int64, fixed settings) error {
	server.Version++
	row := versionRow{TenantID: server.TenantID, ServerID: server.ID, Number: server.Version, SourceID: sourceID, Settings: encode(fixed)}
	if err := tx.Create(&row).Error; err != nil {
		return err
	}
	// One that still has a sandbox stays, or a block could not tell what that sandbox runs.
	err := tx.Exec(`DELETE FROM server_versions v WHERE tenant_id = ? AND server_id = ? AND number <= ? AND number <> ?
		AND NOT EXISTS (SELECT FROM sandboxes WHERE tenant_id = v.tenant_id AND server_id = v.server_id AND version = v.number AND ended_at IS NULL)`,
		server.TenantID, server.ID, server.Version-keptVersions, server.ServingVersion).Error
	if err == nil {
		err = tx.Exec(`
			DELETE FROM server_sources src WHERE tenant_id = ? AND server_id = ?
			AND NOT EXISTS (SELECT FROM server_versions v WHERE v.source_id = src.id)`, server.TenantID, server.ID).Error
	}
	if err != nil {
		return err
	}
	return s.queueNewest(ctx, tx, server, false)
}

// queueNewest makes a new build the one that decides the server's status.
func (s *Service) queueNewest(ctx context.Context, tx *gorm.DB, server *serverRow, reinstall bool) error {
	err := tx.Model(&buildRow{}).Where("tenant_id = ? AND id = ? AND status = ?", server.TenantID, server.BuildID, Building).
		Update("status", superseded).Error
	if err != nil {
		return err
	}
	if server.BuildID, err = s.queue(ctx, tx, *server, server.Version, reinstall); err != nil {
		return err
	}
	return tx.Exec(`
		DELETE FROM server_builds WHERE id IN (
			SELECT id FROM server_builds WHERE tenant_id = ? AND server_id = ? AND status <> ? ORDER BY id DESC OFFSET ?)`,
		server.TenantID, server.ID, Building, keptBuilds).Error
}

// queue adds a build and its job, which commit or vanish together.
func (s *Service) queue(ctx context.Context, tx *gorm.DB, server serverRow, version int, reinstall bool) (int64, error) {
	build := buildRow{TenantID: server.TenantID, ServerID: server.ID, Version: version, Reinstall: reinstall, Status: Building}
	if err := tx.Create(&build).Error; err != nil {
		return 0, err
	}
	sqlTx, ok := tx.Statement.ConnPool.(*sql.Tx)
	if !ok {
		return 0, errors.New("a build can be queued only inside a plain transaction")
	}
	_, err := s.jobs.InsertTx(ctx, sqlTx, buildArgs{TenantID: server.TenantID, BuildID: build.ID}, nil)
	return build.ID, err
}
