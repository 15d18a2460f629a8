package servers

import (
	"context"
	"fmt"

	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/internal/rawjson"
	"bulkhead/servers/build"
	"bulkhead/servers/pins"
	"bulkhead/servers/provenance"
	"bulkhead/servers/published"
	"bulkhead/servers/routes"
	"bulkhead/servers/scan"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// departure is a version's loss or change of provenance, as a person accepts it. It names both
// sides and the version, so that accepting one never accepts a later one. It is a stored format.
type departure struct {
	Version int               `json:"version"`
	Before  provenance.Record `json:"before"`
	After   provenance.Record `json:"after"`
}

// departureOf returns how a version leaves the provenance of an earlier one, in words and as an item. why is "" if it doesn't.
func departureOf(version int, before, after *provenance.Record) (why string, item pins.Item) {
	if why = before.Departure(after); why == "" {
		return "", item
	}
	d := departure{version, *before, provenance.Record{Status: provenance.None}}
	if after != nil {
		d.After = *after
	}
	d.After.Reason = "" // Its words may differ at the next build.
	return why, pins.NewItem(pins.KindProvenance, jsondoc.Encode(d))
}

// sides splits the body of such an item for a diff.
func sides(body rawjson.Value) (before, after []byte) {
	return rawjson.Get(body, "before"), rawjson.Get(body, "after")
}

// provenanceOf returns that of a version's last good build, or nil.
func provenanceOf(ctx context.Context, stored *store.Store, tenantID, serverID string, number int) (*provenance.Record, error) {
	var row store.VersionRow
	var inspection struct{ Provenance *provenance.Record }
	err := stored.Of(ctx, tenantID).Select("inspection").Where("server_id = ? AND number = ?", serverID, number).Find(&row).Error
	if err == nil {
		err = jsondoc.Decode(row.Inspection, &inspection)
	}
	if err != nil {
		return nil, fmt.Errorf("read a version's provenance: %w", err)
	}
	return inspection.Provenance, nil
}

// vetProvenance adds to a verdict that a version departs from the last one that served. It doesn't
// hold a rollback, nor a published version, which the operator has accepted.
func (s *Live) vetProvenance(ctx context.Context, v *verdict, server store.ServerRow, route routes.Route, number int, result build.Outcome) error {
	version, err := s.store.FindVersion(ctx, server.TenantID, server.ID, number)
	if err != nil || result.Published {
		return err
	}
	if served, err := s.store.HasServed(ctx, server.TenantID, version.SourceID); err != nil || served {
		return err
	}
	var last int
	err = s.db.WithContext(ctx).Raw("SELECT coalesce(max(number), 0) FROM server_versions WHERE tenant_id = ? AND server_id = ? AND served", server.TenantID, server.ID).Scan(&last).Error
	if err != nil {
		return err
	}
	before, err := provenanceOf(ctx, s.store, server.TenantID, server.ID, last)
	why, item := departureOf(number, before, result.Inspection.Provenance)
	if why == "" || route.Items.Accepts(item.Digest) {
		return err
	}
	v.rows, v.departs = append(v.rows, route.Items.RowOf(item, number)), why
	v.quarantined = server.Pinning == spec.PinningEnforce
	return nil
}

// reviewProvenance adds a finding to the review of a published version that departs from the current one.
func (s *Publishing) reviewProvenance(ctx context.Context, row published.Row, review *PublishedReview) error {
	before, err := provenanceOf(ctx, s.store, publisher.TenantID, row.ServerID, review.From)
	if err != nil {
		return err
	}
	after, err := provenanceOf(ctx, s.store, publisher.TenantID, row.ServerID, review.To)
	if why, item := departureOf(review.To, before, after); why != "" && err == nil {
		review.Findings = append(review.Findings, scan.Finding{Class: string(pins.KindProvenance), Reason: "comes with other provenance", Excerpt: fmt.Sprintf("Version %d %s.", review.To, scan.Visible(why))})
		review.digests = append(review.digests, item.Digest)
	}
	return err
}
