package catalog

import (
	"context"
	"strings"

	"bulkhead/internal/fault"
)

// SourceSnapshot is the files of a snapshot that was taken with the sandbox API.
const SourceSnapshot = "snapshot"

func (s Source) validateSnapshot() error {
	if s.Snapshot == "" || len(s.Snapshot) > 64 || !isText(s.Snapshot) {
		return fault.BadField("source.snapshot", "source.snapshot must be a snapshot's ID.")
	}
	if len(s.Command) == 0 || s.Command[0] == "" {
		return fault.BadField("source.command", `source.command must start the server, such as ["python3", "server.py"].`)
	}
	return checkList("source.command", s.Command)
}

// CheckUnused returns a Conflict if the newest or the serving version of a server is
// made from a snapshot, which a rebuild then needs.
func (s *Service) CheckUnused(ctx context.Context, tenantID, snapshotID string) error {
	var sources []struct {
		Name    string
		Summary []byte
	}
	err := s.db.WithContext(ctx).Raw(`SELECT DISTINCT s.name, src.summary FROM servers s
		JOIN server_versions v ON v.server_id = s.id AND v.number IN (s.version, s.serving_version)
		JOIN server_sources src ON src.id = v.source_id WHERE s.tenant_id = ?`, tenantID).Scan(&sources).Error
	var users []string
	for _, row := range sources {
		var source Source
		if decode(row.Summary, &source) == nil && source.Snapshot == snapshotID {
			users = append(users, row.Name)
		}
	}
	if len(users) > 0 {
		return fault.New(fault.Conflict, "snapshot_in_use", "The snapshot is the source of the server %s. Delete that, or give it another source, first.", strings.Join(users, ", "))
	}
	return err
}
