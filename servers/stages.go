package servers

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/servers/pins"
	"bulkhead/servers/published"
	"bulkhead/servers/scan"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// Stage gives a published version to the named tenants, and to a percentage of all. 100 completes the rollout.
type Stage struct {
	Version int      `json:"version"`
	Tenants []string `json:"tenants"`
	Percent int      `json:"percent"`
}

// PublishedReview is how a version differs from the current one. Its Definitions show each new or
// changed one whole, since a rollout accepts all of it.
type PublishedReview struct {
	VersionDiff
	Findings []scan.Finding `json:"findings"`
	digests  []string
}

// Review is for a version that is built.
func (s *Publishing) Review(ctx context.Context, name string, number int) (review PublishedReview, err error) {
	row, err := published.Find(s.db.WithContext(ctx), name)
	if err != nil {
		return review, err
	}
	before := &pins.Pins{}
	after, err := s.pinsOf(ctx, row, number)
	if err == nil && row.Current != 0 {
		before, err = s.pinsOf(ctx, row, row.Current)
	}
	if err == nil {
		review.VersionDiff, err = s.reader.Diff(ctx, publisher.TenantID, name, row.Current, number)
	}
	if err != nil {
		return review, err
	}
	var found RolloutReview
	if len(jsondoc.Encode(after)) > maxScannedBytes {
		return review, fault.New(fault.Conflict, "too_much_to_review", "Version %d presents more than %d MiB, which is too much for one review.", number, maxScannedBytes>>20)
	}
	found.compare(before, after)
	review.From, review.To, review.Definitions = row.Current, number, found.Definitions
	review.Findings, review.digests = append([]scan.Finding{}, found.Findings...), found.Digests
	return review, s.reviewProvenance(ctx, row, &review)
}

// pinsOf returns what tenants get with a version: what was released, or else what its last build found.
func (s *Publishing) pinsOf(ctx context.Context, row published.Row, number int) (pinned *pins.Pins, err error) {
	server, err := s.store.FindServer(ctx, publisher.TenantID, row.Name)
	if err != nil {
		return nil, err
	}
	version, err := s.store.KeptVersion(ctx, server, number)
	if err != nil {
		return nil, err
	}
	if version.Pins == nil || version.Installed.Runtime == spec.RemoteRuntime {
		return nil, fault.New(fault.Conflict, "version_not_built", "Version %d of %s has no install to publish: it is being built, its build failed, or it is remote.", number, row.Name)
	}
	var release published.Release
	if err := s.db.WithContext(ctx).Select("pins").Where("server_id = ? AND number = ?", row.ServerID, number).Find(&release).Error; err != nil || release.Pins == nil {
		return version.Pins, err
	}
	err = jsondoc.Decode(release.Pins, &pinned)
	return pinned, err
}

// RollOut accepts a version's definitions for every tenant that gets it, and replaces the stage. If
// the scanner objects to any, that takes acceptFindings. It returns the servers that now move.
func (s *Publishing) RollOut(ctx context.Context, name, person string, stage Stage, acceptFindings bool) (moved []published.User, err error) {
	if stage.Percent < 0 || stage.Percent > 100 || stage.Percent == 0 && len(stage.Tenants) == 0 {
		return nil, fault.BadField("percent", "Name some tenants, or give a percentage from 1 to 100.")
	}
	review, err := s.Review(ctx, name, stage.Version)
	if err != nil {
		return nil, err
	}
	if len(review.Findings) > 0 && !acceptFindings {
		return nil, fault.BadField("accept_findings", "The scanner objects to version %d: a definition %s. Read its review, and accept the findings only if they are harmless.", stage.Version, review.Findings[0].Reason)
	}
	if live := s.editor.live.lookup(publisher.TenantID, name); live != nil && live.route.Blocks.Of(stage.Version) != nil {
		return nil, live.route.Blocks.Of(stage.Version)
	}
	ids, err := published.TenantIDs(s.db.WithContext(ctx), "tenants", stage.Tenants)
	if err != nil {
		return nil, err
	}
	err = s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		moved, err = s.move(ctx, tx, name, func(row *published.Row) error {
			switch {
			case stage.Percent < 100 && row.Current == 0:
				return fault.BadField("percent", "The first version goes to the whole audience, so percent must be 100. To start with a few tenants, name only those in the audience.")
			case stage.Percent < 100 && row.Current == stage.Version:
				return fault.BadField("version", "Version %d is the current one already.", stage.Version)
			}
			if err := row.Release(tx, stage.Version); err != nil {
				return err
			}
			return row.Stage(tx, stage.Version, ids, stage.Percent)
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return moved, s.acceptOwn(ctx, name, person, review.digests)
}

// acceptOwn spares the operator a second review of the same definitions, on the publisher's own server.
func (s *Publishing) acceptOwn(ctx context.Context, name, person string, reviewed []string) error {
	changes, err := s.reviews.Changes(ctx, publisher.TenantID, name)
	var digests []string
	for _, change := range changes {
		if slices.Contains(reviewed, change.Digest) {
			digests = append(digests, change.Digest)
		}
	}
	if err != nil || len(digests) == 0 {
		return err
	}
	return s.reviews.Accept(ctx, publisher.TenantID, name, person, digests)
}

// RollBack ends the stage, or with none makes the previous version the current one. It returns what RollOut does.
func (s *Publishing) RollBack(ctx context.Context, name string) (moved []published.User, err error) {
	err = s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		moved, err = s.move(ctx, tx, name, func(row *published.Row) error {
			if could, err := row.RollBack(tx); could {
				return err
			}
			return fault.New(fault.Conflict, "nothing_to_roll_back", "%s has no stage and no previous version. To go back further, roll out an earlier version.", name)
		})
		return err
	})
	return moved, err
}

// move changes a published server, and queues the move of each user whose version is then another.
func (s *Publishing) move(ctx context.Context, tx *gorm.DB, name string, change func(*published.Row) error) (moved []published.User, err error) {
	row, err := published.Find(published.Locked(tx), name)
	if err == nil {
		err = change(&row)
	}
	if err != nil {
		return nil, err
	}
	users, err := row.UsersDue(tx)
	moved = slices.DeleteFunc(users, func(u published.User) bool { return u.Due == u.Version })
	for i := 0; i < len(moved) && err == nil; i++ {
		err = s.subscriptions.queueFollow(ctx, tx, moved[i].TenantID, moved[i].Server)
	}
	return moved, err
}

// releaseFirst is for a build of the publisher's in which the scanner found nothing.
func releaseFirst(tx *gorm.DB, build store.BuildRow) error {
	if build.TenantID != publisher.TenantID {
		return nil
	}
	return published.ReleaseFirst(tx, build.ServerID, build.Version)
}
