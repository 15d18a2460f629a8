package build

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/published"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// adopt builds a version of a published source. It takes the operator's layers, and unless the
// tenant starts the server differently or asked for a rebuild, the operator's inspection too. No
// sandbox starts then: the tenant's own snapshot is baked at its first session.
func (s *Builder) adopt(ctx context.Context, build *Run, version store.Version) (Outcome, error) {
	tenantID := build.Row.TenantID
	origin, err := s.Store.FindVersion(ctx, publisher.TenantID, version.PublishedID, version.PublishedVersion)
	if err != nil {
		return Outcome{}, err
	}
	if !s.Usable(publisher.TenantID, origin) {
		return Outcome{}, s.awaitReinstall(ctx, build, version)
	}
	build.Log.Step("Using the operator's install of published version %d", version.PublishedVersion)
	version.Installed = origin.Installed
	if err := s.saveInstall(ctx, &store.SourceRow{ID: version.SourceID, TenantID: tenantID}, version.Installed); err != nil {
		return Outcome{}, err
	}
	var release published.Release
	var inspection Inspection
	var reviewed *pins.Pins
	err = s.DB.WithContext(ctx).Where("server_id = ? AND number = ?", version.PublishedID, version.PublishedVersion).Take(&release).Error
	if err := errors.Join(err, jsondoc.Decode(release.Inspection, &inspection), jsondoc.Decode(release.Pins, &reviewed)); err != nil {
		return Outcome{}, fmt.Errorf("read a published version: %w", err)
	}
	var result Outcome
	build.Provenance = inspection.Provenance
	if build.Row.Reinstall || !published.StartsAlike(version.Settings, origin.Settings) {
		result, err = s.examine(ctx, build, version)
	} else {
		build.Log.Step("Its tools are those that the operator accepted")
		version.Pins = reviewed
		result = Outcome{Template: TemplateOf(version), Inspection: inspection, Settings: version.Settings, Pins: reviewed, Items: reviewed.Items()}
		if err = s.Secrets.CheckSharing(tenantID, version.Settings.Isolation, version.Settings.Secrets); err == nil {
			_, err = s.Secrets.Bind(tenantID, build.Row.ServerID, result.Template, version.Settings.Secrets)
		}
	}
	result.Published, result.Reviewed = true, reviewed.Items()
	return result, err
}

// awaitReinstall has the publisher make a version's lost layers again, once for all who need them.
// It returns why the build waits, or that it can't go on.
func (s *Builder) awaitReinstall(ctx context.Context, build *Run, version store.Version) error {
	var last store.BuildRow
	err := s.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		err := errors.Join(published.Locked(tx).Take(&published.Row{ServerID: version.PublishedID}).Error,
			tx.Select("status", "ended_at").Where("tenant_id = ? AND server_id = ? AND version = ?", publisher.TenantID, version.PublishedID, version.PublishedVersion).Order("id DESC").Limit(1).Find(&last).Error)
		if err != nil || last.Status == spec.Building || last.EndedAt != nil && last.EndedAt.After(build.Row.CreatedAt) && last.Status == spec.Failed {
			return err
		}
		last.Status = spec.Building
		_, err = s.Store.Queue(ctx, tx, store.ServerRow{TenantID: publisher.TenantID, ID: version.PublishedID}, version.PublishedVersion, false)
		return err
	})
	if err != nil {
		return err
	}
	if last.Status == spec.Failed { // Its reason may quote the operator's source.
		return install.Failf("Published version %d had to be installed again, and that failed. Ask the operator, and then rebuild.", version.PublishedVersion)
	}
	wait := fault.New(fault.Unavailable, "server_building", "The operator's copy of published version %d is being installed again.", version.PublishedVersion)
	wait.RetryAfter = time.Second
	return wait
}
