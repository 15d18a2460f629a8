package servers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/build"
	"bulkhead/servers/published"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// restore loads the shard's servers at start-up.
func (s *Live) restore(ctx context.Context) error {
	var rows []store.ServerRow
	if err := cmp.Or(s.rekeyPins(ctx), s.restoreSuspensions(ctx), s.db.WithContext(ctx).Where(s.shard.Where("tenant_id")).Find(&rows).Error); err != nil {
		return err
	}
	for _, row := range rows {
		if err := s.locks.change(ctx, row.TenantID, func(ctx context.Context) error { return s.restoreServer(ctx, row) }); err != nil {
			return fmt.Errorf("server %s: %w", row.Name, err)
		}
	}
	return nil
}

// restoreServer offers a server's serving version, or queues its reinstall when
// its layer is gone or was made on another base image.
func (s *Live) restoreServer(ctx context.Context, server store.ServerRow) error {
	var pending []int
	err := s.store.Of(ctx, server.TenantID).Model(&store.BuildRow{}).Where("server_id = ? AND status = ?", server.ID, spec.Building).Pluck("version", &pending).Error
	if err != nil {
		return err
	}
	var newest store.BuildRow
	if err := s.store.Of(ctx, server.TenantID).Select("status").Take(&newest, server.BuildID).Error; err != nil {
		return err
	}
	s.publish(server, func(live *served) {
		live.building, live.quarantined = len(pending) > 0, newest.Status == spec.Quarantined
	})
	if err := s.applyBlocks(ctx, server); err != nil {
		return err
	}
	if _, err := s.lookup(server.TenantID, server.Name).route.Items.Load(ctx, nil); err != nil || server.ServingVersion == 0 {
		return err
	}
	serving, err := s.store.FindVersion(ctx, server.TenantID, server.ID, server.ServingVersion)
	if err != nil {
		return err
	}
	s.publish(server, func(live *served) {
		live.route.Isolation, live.route.Pins, live.secrets = serving.Settings.Isolation, serving.Pins, serving.Settings.Secrets
		live.route.Vouched, _ = serving.Settings.SignedTools.Verify() // After an error it has no tools.
		live.transport, live.published = serving.Settings.Transport, serving.PublishedID != ""
	})
	if s.builder.Usable(server.TenantID, serving) {
		s.publish(server, func(live *served) { live.template = new(build.TemplateOf(serving)) })
		return nil
	}
	for _, version := range pending {
		if version == server.ServingVersion {
			return nil
		}
	}
	err = s.commit(ctx, &server, func(tx *gorm.DB) error {
		if server.ServingVersion == server.Version {
			return s.store.QueueNewest(ctx, tx, &server, false)
		}
		// The newest version keeps its own status while the older one is put back.
		_, err := s.store.Queue(ctx, tx, server, server.ServingVersion, false)
		return err
	})
	s.publish(server, func(live *served) { live.building = true })
	return err
}

func (s *Live) restoreSuspensions(ctx context.Context) error {
	var ids []string
	err := s.db.WithContext(ctx).Table("tenants").Where("suspended_at IS NOT NULL").Pluck("id", &ids).Error
	for _, id := range ids {
		s.suspended.Store(id, true)
	}
	return err
}

// collectAfter protects a layer or snapshot that a build has made but not yet recorded.
const collectAfter = time.Hour

// Collect lets the runtime remove the layers and snapshots that no server's
// serving or newest version needs, and that are not among others, which are by tenant.
func (s *Live) Collect(ctx context.Context, others map[string][]string) error {
	var rows []store.ServerRow
	if err := s.db.WithContext(ctx).Where(s.shard.Where("tenant_id")).Find(&rows).Error; err != nil {
		return err
	}
	shared, err := published.Layers(s.db.WithContext(ctx))
	if err != nil {
		return err
	}
	keep := map[string][]sandbox.Template{}
	for tenantID, layers := range others {
		if s.shard.Has(tenantID) {
			keep[tenantID] = []sandbox.Template{{Layers: layers}}
		}
	}
	if len(shared) > 0 && s.shard.Has(publisher.TenantID) {
		keep[publisher.TenantID] = []sandbox.Template{{Layers: shared}}
	}
	for _, row := range rows {
		newest, err := s.store.FindVersion(ctx, row.TenantID, row.ID, row.Version)
		if err != nil {
			return err
		}
		if len(newest.Installed.Layers()) > 0 {
			// Even if a secret is missing, the template names its layer.
			bound, _ := s.secrets.Bind(row.TenantID, row.ID, build.TemplateOf(newest), newest.Settings.Secrets)
			keep[row.TenantID] = append(keep[row.TenantID], bound)
		}
		if live := s.lookup(row.TenantID, row.Name); live != nil && live.template != nil {
			keep[row.TenantID] = append(keep[row.TenantID], *cmp.Or(live.offered, live.template))
		}
	}
	return s.runtime.Cache.Collect(ctx, keep, collectAfter)
}

// LayersInUse lists the layers of every server's serving and newest versions, by tenant, whatever their shard.
func LayersInUse(ctx context.Context, db *gorm.DB) (map[string][]string, error) {
	var rows []store.ServerRow
	layers, stored := map[string][]string{}, &store.Store{DB: db}
	if err := db.WithContext(ctx).Find(&rows).Error; err != nil {
		return nil, err
	}
	shared, err := published.Layers(db.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	layers[publisher.TenantID] = shared
	for _, row := range rows {
		for _, number := range slices.Compact([]int{row.Version, cmp.Or(row.ServingVersion, row.Version)}) {
			v, err := stored.FindVersion(ctx, row.TenantID, row.ID, number)
			if err != nil {
				return nil, err
			}
			owner := row.TenantID
			if v.PublishedID != "" {
				owner = publisher.TenantID
			}
			layers[owner] = append(layers[owner], v.Installed.Layers()...)
		}
	}
	return layers, nil
}

// rebaked keeps what a server says of its snapshot true when that is baked again, as after
// an upgrade, and so perhaps at another moment.
func (s *Live) rebaked(event node.Rebaked) {
	tenantID, t, baked := event.Tenant, event.Template, event.Baked
	stored, _ := s.names.Load([2]string{tenantID, t.Owner})
	name, _ := stored.(string)
	server := s.lookup(tenantID, name)
	if server == nil || server.offered == nil || !server.offered.Equal(t) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	const version = "server_id = ? AND number = ?"
	var row store.VersionRow
	var inspection build.Inspection
	err := s.store.Of(ctx, tenantID).Select("inspection").Where(version, t.Owner, server.route.Version).Take(&row).Error
	if err == nil {
		err = jsondoc.Decode(row.Inspection, &inspection)
	}
	if taken := build.SnapshotTaken(baked); err == nil && (inspection.SnapshotTaken != taken || inspection.SnapshotReason != baked.Why) {
		inspection.SnapshotTaken, inspection.SnapshotReason = taken, baked.Why
		// A build that has ended meanwhile knows better.
		err = s.store.Of(ctx, tenantID).Model(&store.VersionRow{}).Where(version+" AND inspection = ?", t.Owner, server.route.Version, row.Inspection).Update("inspection", jsondoc.Encode(inspection)).Error
		s.writer.Notify(tenantID)
	}
	if err != nil {
		s.log.Warn("When a server's snapshot was taken was not stored", "server", t.Owner, "error", err)
	}
}
