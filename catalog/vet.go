package catalog

import (
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/catalog/install"
	"bulkhead/catalog/scan"
)

// maxScannedBytes bounds one scan to some seconds.
const maxScannedBytes = 4 << 20

// verdict is what becomes of the definitions that a build found.
type verdict struct {
	// rows are those that were not accepted before. The ones taken on trust now are.
	rows []itemRow
	// flagged are the rows in which the scanner found something.
	flagged []itemRow
	// lost are the definitions that clients have now, and would not have if it served.
	lost        []itemRow
	quarantined bool
}

// vet scans what is new in a version. A server's first version is taken on trust,
// but for what the scanner objects to.
func (s *Service) vet(server serverRow, route Route, version int, items []Item, pins *Pins) (v verdict) {
	for _, item := range items {
		if !route.Items.Accepts(item.Digest) {
			v.rows = append(v.rows, route.Items.rowOf(item, version))
		}
	}
	if live := s.lookup(server.TenantID, server.Name); len(v.rows) > 0 && version > route.Version && live.offered != nil {
		v.lost = wouldLose(route, pins)
	}
	route.Pins = pins
	s.scanRows(route, v.rows)
	v.flagged = slices.DeleteFunc(slices.Clone(v.rows), func(row itemRow) bool { return row.Findings == nil })
	v.quarantined = len(v.flagged)+len(v.lost) > 0 && server.Pinning == PinningEnforce
	for i, row := range v.rows {
		if !server.Trusted && !v.quarantined && row.Findings == nil {
			v.rows[i].AcceptedAt = new(time.Now())
		}
	}
	return v
}

// wouldLose returns what serves on a route now, and is gone from the next pins or not accepted there.
func wouldLose(route Route, next *Pins) (lost []itemRow) {
	seen := map[Subject]bool{}
	for _, item := range route.Pins.items() {
		serves := route.Items.Accepts(route.Pins.Digests(item.Subject)...) && !route.Items.Disputes(item.Subject, route.Version)
		if digests := next.Digests(item.Subject); serves && !seen[item.Subject] && (digests == nil || !route.Items.Accepts(digests...)) {
			lost, seen[item.Subject] = append(lost, itemRow{Kind: item.Kind, Name: []byte(item.Name)}), true
		}
	}
	return lost
}

// objection says why a quarantined version doesn't serve.
func (v verdict) objection(version int) *install.Failure {
	if len(v.flagged) > 0 {
		return install.Failf("The scanner objects to %s. A person must review version %d in the dashboard before it serves.", nameRows(v.flagged), version)
	}
	return install.Failf("Version %d changes or replaces %s, which clients would lose. A person must accept it on the server's Review page in the dashboard before it serves.", version, nameRows(v.lost))
}

// scanRows fills in the findings of a server's definitions.
func (s *Service) scanRows(route Route, rows []itemRow) {
	if len(rows) == 0 {
		return
	}
	foreign := map[string]string{}
	eachTool := func(pins *Pins, visit func(string)) {
		if pins == nil {
			return
		}
		for subject := range pins.bySubject() {
			if subject.Kind == KindTool {
				visit(subject.Name)
			}
		}
	}
	for _, other := range s.Routes(route.TenantID) {
		if other.ServerID != route.ServerID {
			eachTool(other.Pins, func(tool string) { foreign[tool] = other.Name })
		}
	}
	eachTool(route.Pins, func(tool string) { delete(foreign, tool) })
	for _, row := range rows {
		delete(foreign, string(row.Name))
	}
	room := maxScannedBytes
	for i, row := range rows {
		if room -= len(row.Body); room < 0 {
			reason := fmt.Sprintf("was not scanned, because the server presents more than %d MiB at once", maxScannedBytes>>20)
			rows[i].Findings = encode([]scan.Finding{{Class: scan.Hidden, Reason: reason}})
		} else if findings := scan.Definition(row.Body, foreign); len(findings) > 0 {
			rows[i].Findings = encode(findings)
		}
	}
}

// store also forgets what waits from versions that neither serve nor are the newest.
func (v verdict) store(tx *gorm.DB, presented *Items, server serverRow) error {
	err := presented.in(tx).Where("accepted_at IS NULL AND version NOT IN (?, ?)", server.ServingVersion, server.Version).Delete(&itemRow{}).Error
	if err != nil || len(v.rows) == 0 {
		return err
	}
	return tx.Clauses(clause.OnConflict{
		Columns:   []clause.Column{{Name: "server_id"}, {Name: "digest"}},
		DoUpdates: clause.AssignmentColumns([]string{"version", "findings", "accepted_at"}),
	}).CreateInBatches(v.rows, 500).Error
}

// Warnings returns what a person should know before trusting a source.
func (s *Service) Warnings(source Source) []string {
	if s.config.Listed == nil || source.Package == "" {
		return nil
	}
	return TypoWarnings(source, s.config.Listed(source.Type))
}

// TypoWarnings says if a source's package is nearly one of those listed.
func TypoWarnings(source Source, listed []string) []string {
	if meant := scan.Lookalike(source.PackageName(), listed); meant != "" {
		return []string{fmt.Sprintf("The package %s is a typo away from %s, which is in the catalog. Check that it is the one you meant: lookalikes are a way to spread malware.", source.Package, meant)}
	}
	return nil
}

// PackageName is the package as its registry knows it, without extras.
func (s Source) PackageName() string {
	if s.Type == SourcePyPI {
		return install.ProjectName(s.Package)
	}
	return s.Package
}
