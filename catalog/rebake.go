package catalog

import (
	"context"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

func snapshotTaken(baked sandbox.Baked) string {
	if baked.BeforeStart {
		return SnapshotBeforeStart
	}
	return SnapshotAfterStart
}

// rebaked keeps what a server says of its snapshot true when that is baked again, as after
// an upgrade, and so perhaps at another moment.
func (s *Service) rebaked(event node.Rebaked) {
	tenantID, t, baked := event.Tenant, event.Template, event.Baked
	stored, _ := s.names.Load(serverKey{tenantID, t.Owner})
	name, _ := stored.(string)
	server := s.lookup(tenantID, name)
	if server == nil || server.offered == nil || !server.offered.Equal(t) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	const version = "server_id = ? AND number = ?"
	var row versionRow
	var inspection Inspection
	err := s.of(ctx, tenantID).Select("inspection").Where(version, t.Owner, server.route.Version).Take(&row).Error
	if err == nil {
		err = decode(row.Inspection, &inspection)
	}
	if taken := snapshotTaken(baked); err == nil && (inspection.SnapshotTaken != taken || inspection.SnapshotReason != baked.Why) {
		inspection.SnapshotTaken, inspection.SnapshotReason = taken, baked.Why
		// A build that has ended meanwhile knows better.
		err = s.of(ctx, tenantID).Model(&versionRow{}).Where(version+" AND inspection = ?", t.Owner, server.route.Version, row.Inspection).Update("inspection", encode(inspection)).Error
		s.notify(tenantID)
	}
	if err != nil {
		s.config.Log.Warn("When a server's snapshot was taken was not stored", "server", t.Owner, "error", err)
	}
}
