package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/scan"
	"bulkhead/servers/store"
)

const (
	// These bound the changes that are shown at once. The rest follow as those are decided.
	maxChanges, maxChangesBytes = 500, 4 << 20
	// wholeDefinition is the context of a change's diff: what is accepted is all of it.
	wholeDefinition = 1 << 20
)

// Change is a new or changed definition that no person has accepted.
type Change struct {
	Digest string    `json:"digest"`
	Kind   pins.Kind `json:"kind"`
	Name   string    `json:"name"`
	// Version is the version of the server that presented it.
	Version int       `json:"version"`
	SeenAt  time.Time `json:"seen_at"`
	// Before is the definition that was last accepted under its name, if any.
	Before json.RawMessage `json:"before,omitempty"`
	After  json.RawMessage `json:"after"`
	// Diff is a unified diff of the two, laid out for a person.
	Diff     string         `json:"diff"`
	Findings []scan.Finding `json:"findings"`
}

// Reviews shows the changed definitions that wait for a person, and takes the decision.
type Reviews struct {
	db     *gorm.DB
	live   *Live
	locks  *locks
	store  *store.Store
	writer routes.Writer
}

// Changes returns what waits for review, starting with what the scanner objects to.
func (s *Reviews) Changes(ctx context.Context, tenantID, name string) (changes []Change, err error) {
	err = s.withItems(ctx, tenantID, name, func(ctx context.Context, _ store.ServerRow, presented *pins.Items) error {
		var rows []struct {
			Row    pins.ItemRow `gorm:"embedded"`
			Before []byte
		}
		err := s.db.WithContext(ctx).Raw(`
			SELECT w.*, (
				SELECT body FROM server_items a
				WHERE a.server_id = w.server_id AND a.kind = w.kind AND a.name = w.name AND a.accepted_at IS NOT NULL
				ORDER BY a.accepted_at DESC, a.seen_at LIMIT 1) AS before
			FROM (
				SELECT *, sum(length(body)) OVER shown - length(body) AS preceding_bytes, row_number() OVER shown AS place
				FROM server_items WHERE tenant_id = ? AND server_id = ? AND accepted_at IS NULL
				WINDOW shown AS (ORDER BY findings IS NULL, version DESC, kind DESC, name, seen_at, digest)) w
			WHERE preceding_bytes < ? AND place <= ? ORDER BY place`, tenantID, presented.ServerID, maxChangesBytes, maxChanges).Scan(&rows).Error
		if err != nil {
			return fmt.Errorf("read changed definitions: %w", err)
		}
		for _, each := range rows {
			row := each.Row
			change := Change{Digest: row.Digest, Kind: row.Kind, Name: string(row.Name), Version: row.Version, SeenAt: row.SeenAt.UTC(), Before: each.Before, After: row.Body, Findings: []scan.Finding{}}
			if row.Kind == pins.KindProvenance {
				change.Before, change.After = sides(row.Body)
			}
			if err := jsondoc.Decode(row.Findings, &change.Findings); err != nil {
				return fmt.Errorf("read findings: %w", err)
			}
			changes = append(changes, change)
		}
		return nil
	})
	for i, change := range changes {
		changes[i].Diff = pins.Difference(pins.NewItem(change.Kind, []byte(change.Before)).Outline(), pins.NewItem(change.Kind, []byte(change.After)).Outline(), wholeDefinition)
	}
	return changes, err
}

// Accept records that a person has read exactly these definitions and wants them
// served. Once nothing that the scanner objects to is left of a quarantined version,
// that is inspected again, and serves if clients then lose nothing that waits for review.
//
// Only the dashboard may call it, for a person who is signed in.
func (s *Reviews) Accept(ctx context.Context, tenantID, name, person string, digests []string) error {
	return s.decide(ctx, tenantID, name, digests, func(ctx context.Context, tx *gorm.DB, server *store.ServerRow, presented *pins.Items, chosen *gorm.DB) error {
		if err := chosen.Updates(map[string]any{"accepted_at": time.Now(), "accepted_by": person}).Error; err != nil {
			return err
		}
		server.Trusted = true
		var objections int64
		err := presented.Rows(tx).Where("accepted_at IS NULL AND findings IS NOT NULL AND version = ?", server.Version).Count(&objections).Error
		if live := s.live.lookup(tenantID, name); err != nil || objections > 0 || !live.quarantined || live.building {
			return err
		}
		return s.store.QueueNewest(ctx, tx, server, false)
	})
}

// Dismiss takes changes off the list without accepting them. Each comes back if the
// server presents it again. A quarantined version's own stay until it is replaced.
func (s *Reviews) Dismiss(ctx context.Context, tenantID, name string, digests []string) error {
	return s.decide(ctx, tenantID, name, digests, func(_ context.Context, _ *gorm.DB, server *store.ServerRow, _ *pins.Items, chosen *gorm.DB) error {
		if s.live.lookup(tenantID, name).quarantined {
			chosen = chosen.Where("version <> ?", server.Version)
		}
		return chosen.Delete(&pins.ItemRow{}).Error
	})
}

func (s *Reviews) decide(ctx context.Context, tenantID, name string, digests []string, apply func(ctx context.Context, tx *gorm.DB, server *store.ServerRow, presented *pins.Items, chosen *gorm.DB) error) error {
	digests = slices.Compact(slices.Sorted(slices.Values(digests)))
	if len(digests) == 0 || len(digests) > maxChanges || !plaintext.IsText(strings.Join(digests, "")) {
		return fault.BadField("digest", "Choose between 1 and %d changes.", maxChanges)
	}
	defer s.writer.Notify(tenantID)
	return s.withItems(ctx, tenantID, name, func(ctx context.Context, server store.ServerRow, presented *pins.Items) error {
		var known int64
		if err := presented.Rows(s.db.WithContext(ctx)).Where("digest IN ?", digests).Count(&known).Error; err != nil {
			return fmt.Errorf("read changed definitions: %w", err)
		}
		if int(known) < len(digests) {
			return fault.New(fault.Conflict, "review_outdated", "The server's changes are no longer those that this page shows, so nothing was decided. Reload it.")
		}
		err := s.live.commit(ctx, &server, func(tx *gorm.DB) error {
			return apply(ctx, tx, &server, presented, presented.Rows(tx).Where("accepted_at IS NULL AND digest IN ?", digests))
		})
		if err == nil {
			_, err = presented.Load(ctx, nil)
			s.live.publish(server, func(live *served) { live.route.Reviews++ })
		}
		return err
	})
}

// withItems runs use under the tenant's lock, once all that was observed is stored.
func (s *Reviews) withItems(ctx context.Context, tenantID, name string, use func(context.Context, store.ServerRow, *pins.Items) error) error {
	return s.locks.locked(ctx, tenantID, func(ctx context.Context) error {
		server, err := s.store.FindServer(ctx, tenantID, name)
		if err != nil {
			return err
		}
		presented := s.live.lookup(tenantID, name).route.Items
		if err := s.live.syncItems(ctx, presented); err != nil {
			return err
		}
		return use(ctx, server, presented)
	})
}
