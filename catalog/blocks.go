package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"gorm.io/gorm"

	"bulkhead/catalog/install"
	"bulkhead/catalog/inventory"
	"bulkhead/internal/fault"
)

// blockedBy starts each refusal, and so marks the builds to try again when a block is lifted.
const blockedBy = "The operator has blocked "

// Blocks says which versions of one server hold a blocked package. It answers from memory,
// and is safe for concurrent use. Nil blocks nothing.
type Blocks struct {
	byVersion atomic.Pointer[map[int]*blockedVersion]
}

type blockedVersion struct {
	refusal *fault.Error
	block   inventory.Block
}

func (b *Blocks) of(version int) *blockedVersion {
	if b != nil {
		if blocked := b.byVersion.Load(); blocked != nil {
			return (*blocked)[version]
		}
	}
	return nil
}

// Of returns why a version may not run, or nil.
func (b *Blocks) Of(version int) error {
	if found := b.of(version); found != nil {
		return found.refusal
	}
	return nil
}

// blockOf returns nil if a stored source and its lock hold nothing that is blocked.
func (s *Service) blockOf(source, lock []byte) (*blockedVersion, error) {
	blocks := s.blocks.Load()
	if blocks == nil || len(*blocks) == 0 {
		return nil, nil
	}
	components, err := inventory.Components(source, lock)
	for _, c := range components {
		block := blocks.Of(c.Key)
		if block == nil {
			continue
		}
		text := blockedBy + inventory.Key{Name: c.Name, Version: block.Version}.Spec() + map[bool]string{true: ".", false: ", which this server depends on."}[c.Direct]
		if block.Reason != "" {
			text += " The reason given: " + block.Reason
		}
		return &blockedVersion{fault.New(fault.Forbidden, "package_blocked", "%s", text), *block}, nil
	}
	return nil, err
}

// refuseBlocked is for a source that has no lock yet.
func (s *Service) refuseBlocked(source Source) error {
	source.Files, source.FilesBase64, source.BundleBase64 = nil, nil, ""
	found, err := s.blockOf(encode(source), nil)
	if found != nil {
		return found.refusal
	}
	return err
}

// failIfBlocked is asked before a build and each time that its lock grows, so no
// blocked package's scripts run.
func (s *Service) failIfBlocked(ctx context.Context, tenantID string, sourceID int64) error {
	var row sourceRow
	if err := s.of(ctx, tenantID).Select("summary", "lock").Take(&row, sourceID).Error; err != nil {
		return err
	}
	found, err := s.blockOf(row.Summary, row.Lock)
	if found != nil {
		return &install.Failure{Reason: found.refusal.Message}
	}
	return err
}

// SetBlocks replaces the blocked packages. When it returns, no version that holds one
// starts, wakes or takes a call. Before Start, it only sets what Start will apply.
func (s *Service) SetBlocks(ctx context.Context, blocks inventory.Blocks) (err error) {
	s.blocks.Store(&blocks)
	s.mu.RLock()
	var tenantIDs []string
	for id := range s.servers {
		tenantIDs = append(tenantIDs, id)
	}
	s.mu.RUnlock()
	for _, id := range tenantIDs {
		err = errors.Join(err, s.change(ctx, id, func(ctx context.Context) (err error) {
			for _, route := range s.Routes(id) {
				server := s.lookup(id, route.Name).row
				err = errors.Join(err, s.applyBlocks(ctx, server), s.retryUnblocked(ctx, server))
			}
			return err
		}))
	}
	return err
}

// applyBlocks brings a server's blocked versions and its pool in line with the blocks. The tenant's lock is held.
func (s *Service) applyBlocks(ctx context.Context, server serverRow) error {
	blocked := map[int]*blockedVersion{}
	if blocks := s.blocks.Load(); blocks != nil && len(*blocks) > 0 {
		var rows []struct {
			Numbers       []int `gorm:"serializer:json"`
			Summary, Lock []byte
		}
		err := s.db.WithContext(ctx).Raw(`
			SELECT (SELECT coalesce(json_agg(number), '[]')::text FROM server_versions WHERE source_id = src.id) AS numbers, summary, lock
			FROM server_sources src WHERE tenant_id = ? AND server_id = ?`, server.TenantID, server.ID).Scan(&rows).Error
		for _, row := range rows {
			found, failed := s.blockOf(row.Summary, row.Lock)
			for _, number := range row.Numbers {
				blocked[number] = found
			}
			err = errors.Join(err, failed)
		}
		if err != nil {
			return fmt.Errorf("look for blocked packages in %s: %w", server.Name, err)
		}
	}
	live := s.lookup(server.TenantID, server.Name)
	before, now := live.route.Blocks.of(server.ServingVersion), blocked[server.ServingVersion]
	live.route.Blocks.byVersion.Store(&blocked)
	if (before == nil) != (now == nil) || now != nil && now.block != before.block {
		s.publish(live.row, func(*served) {})
		s.tellBlocked(server, before, now)
	}
	s.cancelBlockedBuilds(server.ID, live.route.Blocks)
	return nil
}

func (s *Service) tellBlocked(server serverRow, before, now *blockedVersion) {
	switch {
	case s.config.Notify == nil:
	case now != nil:
		s.config.Notify(server.TenantID, Notice{
			Kind: NoticeBlocked, Server: server.Name, Text: fmt.Sprintf("Server %q has stopped serving, and keeps its data. %s", server.Name, now.refusal.Message),
			Occasion: fmt.Sprint("blocked ", server.ID, " ", now.block.CreatedAt.UnixMicro()), // Each start finds it again.
		})
	default:
		s.tell(server.TenantID, NoticeUnblocked, server.Name, "Server %q serves again: the operator has lifted the block on %s.", server.Name, before.block.Name)
	}
}

func (s *Service) cancelBlockedBuilds(serverID string, blocks *Blocks) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, build := range s.running {
		if found := blocks.of(build.row.Version); found != nil && build.row.ServerID == serverID {
			build.cancel(&install.Failure{Reason: found.refusal.Message})
		}
	}
}

// retryUnblocked queues again a build that failed on a block that is gone. The tenant's lock is held.
func (s *Service) retryUnblocked(ctx context.Context, server serverRow) error {
	var build buildRow
	var failure install.Failure
	if err := errors.Join(s.of(ctx, server.TenantID).Select("failure").Take(&build, server.BuildID).Error, decode(build.Failure, &failure)); err != nil {
		return err
	}
	if !strings.HasPrefix(failure.Reason, blockedBy) || s.lookup(server.TenantID, server.Name).route.Blocks.Of(server.Version) != nil {
		return nil
	}
	return s.commit(ctx, &server, func(tx *gorm.DB) error { return s.queueNewest(ctx, tx, &server, false) })
}
