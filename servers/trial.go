package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/riverqueue/river"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/plaintext"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/build"
	"bulkhead/servers/install"
	"bulkhead/servers/pins"
	"bulkhead/servers/scan"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

// RolloutReview is what an upgrade changes. It is a stored format.
type RolloutReview struct {
	// Failure says why the new version could not be installed.
	Failure string `json:"failure,omitempty"`
	// Dependencies and Definitions are unified diffs from the version that Sample runs.
	Sample       string `json:"sample,omitempty"`
	Dependencies string `json:"dependencies,omitempty"`
	Definitions  string `json:"definitions,omitempty"`
	// Digests are the new and changed definitions, and Findings the scanner's in them.
	Digests  []string       `json:"digests,omitempty"`
	Findings []scan.Finding `json:"findings,omitempty"`
	// Unlisted says why the definitions are not known. Each tenant then reviews its own.
	Unlisted string `json:"unlisted,omitempty"`
}

type trialArgs struct {
	ID string `json:"id"`
	// TenantID is that of a server to try it as, which decides where it runs.
	TenantID string `json:"tenant_id,omitempty"`
}

func (trialArgs) Kind() string { return "catalog.trial" }

func (trialArgs) InsertOpts() river.InsertOpts { return river.InsertOpts{Queue: store.BuildQueue} }

// workTrial prepares a rollout's review.
func (s *Rollouts) workTrial(jobCtx context.Context, job *river.Job[trialArgs]) error {
	row, err := s.findRollout(jobCtx, job.Args.ID)
	if fault.Is(err, fault.NotFound) || err == nil && row.Status != Preparing {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeoutCause(jobCtx, s.buildTimeout, install.Failf("The trial took longer than %v.", s.buildTimeout))
	defer stop()
	ctx, whom, leave := s.runtime.Events.BeginBuild(ctx)
	defer leave()
	row.Status, err = spec.Ready, install.Failf("The trial was interrupted %d times.", maxAttempts)
	if job.Attempt <= maxAttempts {
		err = s.try(ctx, &row, whom)
	}
	if jobCtx.Err() != nil {
		return river.JobSnooze(0)
	}
	if err != nil && fault.From(cmp.Or(context.Cause(ctx), err)).RetryAfter > 0 && time.Since(job.CreatedAt) < s.buildTimeout {
		return river.JobSnooze(roomInterval)
	}
	if err != nil {
		row.Status, row.Review = spec.Failed, RolloutReview{Failure: s.trialFailure(ctx, err)}
	}
	return s.db.WithContext(jobCtx).Select("*").Updates(&row).Error
}

func (s *Rollouts) trialFailure(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	failure := s.builder.FailureOf(&build.Run{}, err)
	return strings.TrimSpace(failure.Reason + "\n" + plaintext.Tail(failure.Stderr, 2048))
}

// try installs the new version, and starts it as one of its servers would be. Nobody has
// reviewed it yet, so it gets no secret, no mount, no data folder and no network.
func (s *Rollouts) try(ctx context.Context, r *rolloutRow, whom nodes.For) error {
	members, err := s.Members(ctx, r.Rollout)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(members, func(m Member) bool { return m.serves() && s.live.shard.Has(m.TenantID) })
	if i < 0 {
		return install.Failf("No server serves %s@%s from the operator's registry as its newest version.", r.Package, r.FromVersion)
	}
	sample := members[i]
	whom.Owner = sample.ServerID
	old, err := s.store.FindVersion(ctx, sample.TenantID, sample.ServerID, sample.Version)
	if err != nil {
		return err
	}
	var stored store.SourceRow
	var source spec.Source
	var before, after install.Lock
	if err := errors.Join(s.store.Of(ctx, sample.TenantID).Take(&stored, old.SourceID).Error, jsondoc.Decode(stored.Summary, &source), jsondoc.Decode(stored.Lock, &before)); err != nil {
		return err
	}
	log := build.NewLog(store.BuildRow{})
	next := store.Version{Settings: old.Settings}
	next.Installed, err = s.installer.Package(ctx, install.Job{Tenant: sample.TenantID, For: whom, Output: log, Step: log.Step}, install.Request{
		Type: r.Ecosystem, Package: r.Package, Version: r.ToVersion, Bin: source.Bin, Features: source.Features,
		SaveLock: func(lock install.Lock) error {
			after, r.Lock, r.ToVersion = lock, jsondoc.Encode(lock), lock.Version
			found, err := s.blocklist.Find(stored.Summary, r.Lock)
			if found != nil {
				return &install.Failure{Reason: found.Refusal.Message}
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	r.Review = RolloutReview{Sample: sample.Tenant + "/" + sample.Server, Dependencies: pins.Difference(packageLines(before), packageLines(after), 0)}
	pins, err := s.builder.Try(ctx, sample.TenantID, next, log, whom)
	if err == nil && len(jsondoc.Encode(pins)) > maxScannedBytes {
		err = install.Failf("The server presents more than %d MiB, which is too much for one review.", maxScannedBytes>>20)
	}
	if err != nil && fault.From(cmp.Or(context.Cause(ctx), err)).RetryAfter > 0 { // The host had no room.
		return err
	}
	if err != nil {
		r.Review.Unlisted = s.trialFailure(ctx, err)
		return nil
	}
	r.Review.compare(old.Pins, pins)
	r.Items = jsondoc.Encode(pins)
	return nil
}

func packageLines(lock install.Lock) string {
	var lines []string
	for _, p := range lock.Packages {
		lines = append(lines, fmt.Sprintf("%s %.24s\n", p, p.Hash))
	}
	slices.Sort(lines)
	return scan.Visible(strings.Join(lines, ""))
}

// compare shows each new or changed definition whole, since a rollout accepts all of it.
func (review *RolloutReview) compare(before, after *pins.Pins) {
	old, now := map[pins.Subject][]pins.Item{}, map[pins.Subject]bool{}
	for _, item := range before.Items() {
		old[item.Subject] = append(old[item.Subject], item)
	}
	text := func(item pins.Item) string {
		return fmt.Sprintf("%s %.200q\n", item.Kind, item.Name) + item.Outline()
	}
	around := scan.Neighbours{Own: toolNames(after)}
	for _, item := range after.Items() {
		now[item.Subject] = true
		earlier, was := old[item.Subject], ""
		if slices.ContainsFunc(earlier, func(e pins.Item) bool { return e.Digest == item.Digest }) {
			continue
		}
		if len(earlier) > 0 {
			was = text(earlier[0])
		}
		review.Definitions += pins.Difference(was, text(item), wholeDefinition)
		review.Digests, review.Findings = append(review.Digests, item.Digest), append(review.Findings, scan.Definition(item.Body, around)...)
	}
	for _, item := range before.Items() {
		if !now[item.Subject] {
			review.Definitions += pins.Difference(text(item), "", 0)
		}
	}
}
