package servers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/contain"
	"bulkhead/internal/jsondoc"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/scan"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// maxScannedBytes bounds one scan to some seconds.
const maxScannedBytes = 4 << 20

// verdict is what becomes of the definitions that a build found.
type verdict struct {
	// rows are those that were not accepted before. The ones taken on trust now are.
	rows []pins.ItemRow
	// flagged are the rows in which the scanner found something.
	flagged []pins.ItemRow
	// lost are the definitions that clients have now, and would not have if it served.
	lost []pins.ItemRow
	// departs says how it loses or changes its provenance, if it does.
	departs     string
	quarantined bool
}

// vet scans what is new in a version. A server's first version is taken on trust,
// but for what the scanner objects to.
func (s *Live) vet(server store.ServerRow, route routes.Route, version int, items []pins.Item, pinned *pins.Pins) (v verdict) {
	for _, item := range items {
		if !route.Items.Accepts(item.Digest) {
			v.rows = append(v.rows, route.Items.RowOf(item, version))
		}
	}
	if live := s.lookup(server.TenantID, server.Name); len(v.rows) > 0 && version > route.Version && live.offered != nil {
		v.lost = wouldLose(route, pinned)
	}
	route.Pins = pinned
	s.scanRows(route, v.rows)
	v.flagged = slices.DeleteFunc(slices.Clone(v.rows), func(row pins.ItemRow) bool { return row.Findings == nil })
	v.quarantined = len(v.flagged)+len(v.lost) > 0 && server.Pinning == spec.PinningEnforce
	for i, row := range v.rows {
		if !server.Trusted && !v.quarantined && row.Findings == nil {
			v.rows[i].AcceptedAt = new(time.Now())
		}
	}
	return v
}

// wouldLose returns what serves on a route now, and is gone from the next pins or not accepted there.
func wouldLose(route routes.Route, next *pins.Pins) (lost []pins.ItemRow) {
	seen := map[pins.Subject]bool{}
	for _, item := range route.Pins.Items() {
		serves := route.Items.Accepts(route.Pins.Digests(item.Subject)...) && !route.Items.Disputes(item.Subject, route.Version)
		if digests := next.Digests(item.Subject); serves && !seen[item.Subject] && (digests == nil || !route.Items.Accepts(digests...)) {
			lost, seen[item.Subject] = append(lost, pins.ItemRow{Kind: item.Kind, Name: []byte(item.Name)}), true
		}
	}
	return lost
}

// objection says why a quarantined version doesn't serve.
func (v verdict) objection(version int) *install.Failure {
	if v.departs != "" {
		return install.Failf("Version %d %s. A person must accept that on the server's Review page in the dashboard before it serves.", version, v.departs)
	}
	if len(v.flagged) > 0 {
		return install.Failf("The scanner objects to %s. A person must review version %d in the dashboard before it serves.", nameRows(v.flagged), version)
	}
	return install.Failf("Version %d changes or replaces %s, which clients would lose. A person must accept it on the server's Review page in the dashboard before it serves.", version, nameRows(v.lost))
}

// toolNames takes nil too.
func toolNames(pinned *pins.Pins) map[string]bool {
	names := map[string]bool{}
	if pinned != nil {
		for subject := range pinned.BySubject() {
			if subject.Kind == pins.KindTool {
				names[subject.Name] = true
			}
		}
	}
	return names
}

// scanRows fills in the findings of a server's definitions.
func (s *Live) scanRows(route routes.Route, rows []pins.ItemRow) {
	if len(rows) == 0 {
		return
	}
	around := scan.Neighbours{Own: toolNames(route.Pins), Foreign: map[string]string{}}
	for _, row := range rows {
		around.Own[string(row.Name)] = true
	}
	for _, other := range s.table.Routes(route.TenantID) {
		for tool := range toolNames(other.Pins) {
			if other.ServerID != route.ServerID && !around.Own[tool] {
				around.Foreign[tool] = other.Name
			}
		}
	}
	room := maxScannedBytes
	for i, row := range rows {
		if room -= len(row.Body); room < 0 {
			reason := fmt.Sprintf("was not scanned, because the server presents more than %d MiB at once", maxScannedBytes>>20)
			rows[i].Findings = jsondoc.Encode([]scan.Finding{{Class: scan.Hidden, Reason: reason}})
		} else if findings := scan.Definition(row.Body, around); len(findings) > 0 {
			rows[i].Findings = jsondoc.Encode(findings)
		}
	}
}

// store also forgets what waits from versions that neither serve nor are the newest.
func (v verdict) store(tx *gorm.DB, presented *pins.Items, server store.ServerRow) error {
	err := presented.Rows(tx).Where("accepted_at IS NULL AND version NOT IN (?, ?)", server.ServingVersion, server.Version).Delete(&pins.ItemRow{}).Error
	if err != nil || len(v.rows) == 0 {
		return err
	}
	return tx.Clauses(clause.OnConflict{
		Columns:   []clause.Column{{Name: "server_id"}, {Name: "digest"}},
		DoUpdates: clause.AssignmentColumns([]string{"version", "findings", "accepted_at"}),
	}).CreateInBatches(v.rows, 500).Error
}

// acceptItems stores a review that was made elsewhere.
func acceptItems(tx *gorm.DB, presented *pins.Items, items []pins.Item, version int, person string) error {
	var rows []pins.ItemRow
	for _, item := range items {
		if !presented.Accepts(item.Digest) {
			row := presented.RowOf(item, version)
			row.AcceptedAt, row.AcceptedBy = new(time.Now()), person
			rows = append(rows, row)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	return tx.Clauses(clause.OnConflict{
		Columns: []clause.Column{{Name: "server_id"}, {Name: "digest"}}, DoUpdates: clause.AssignmentColumns([]string{"accepted_at", "accepted_by"}),
	}).CreateInBatches(rows, 500).Error
}

func (s *Live) saveItems(items *pins.Items) {
	defer contain.Panic(func(error) {}) // What was not stored stays withheld.
	if err := s.locks.change(context.Background(), items.TenantID, func(ctx context.Context) error { return s.syncItems(ctx, items) }); err != nil {
		s.log.Warn("A changed definition was not stored for review", "server", items.ServerID, "error", err)
	}
}

// syncItems stores what was observed, and reads all anew. The tenant's lock is held.
func (s *Live) syncItems(ctx context.Context, items *pins.Items) error {
	rows := items.TakeUnsaved()
	live := s.lookup(items.TenantID, items.Server)
	if live == nil || live.route.Items != items {
		return nil
	}
	if len(rows) > 0 {
		s.scanRows(live.route, rows)
		if err := s.db.WithContext(ctx).Clauses(clause.OnConflict{DoNothing: true}).CreateInBatches(rows, 500).Error; err != nil {
			items.Forget(rows)
			return fmt.Errorf("store changed definitions: %w", err)
		}
	}
	news, err := items.Load(ctx, rows)
	if err == nil {
		s.tellChanged(live.row, news)
	}
	return err
}
