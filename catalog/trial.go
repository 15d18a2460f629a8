package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/riverqueue/river"

	"bulkhead/catalog/install"
	"bulkhead/catalog/scan"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/upstream"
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

// madeUpSecret stands for each secret in a trial.
const madeUpSecret = "bulkhead-trial"

type trialArgs struct {
	ID string `json:"id"`
}

func (trialArgs) Kind() string { return "catalog.trial" }

func (trialArgs) InsertOpts() river.InsertOpts { return river.InsertOpts{Queue: buildQueue} }

// workTrial prepares a rollout's review.
func (s *Service) workTrial(jobCtx context.Context, job *river.Job[trialArgs]) error {
	row, err := s.findRollout(jobCtx, job.Args.ID)
	if fault.Is(err, fault.NotFound) || err == nil && row.Status != Preparing {
		return nil
	}
	if err != nil {
		return err
	}
	ctx, stop := context.WithTimeoutCause(jobCtx, s.config.BuildTimeout, install.Failf("The trial took longer than %v.", s.config.BuildTimeout))
	defer stop()
	ctx, whom, leave := s.runtime.Events.BeginBuild(ctx)
	defer leave()
	row.Status, err = Ready, install.Failf("The trial was interrupted %d times.", maxAttempts)
	if job.Attempt <= maxAttempts {
		err = s.try(ctx, &row, whom)
	}
	if jobCtx.Err() != nil {
		return river.JobSnooze(0)
	}
	if err != nil && fault.From(cmp.Or(context.Cause(ctx), err)).RetryAfter > 0 && time.Since(job.CreatedAt) < s.config.BuildTimeout {
		return river.JobSnooze(roomInterval)
	}
	if err != nil {
		row.Status, row.Review = Failed, RolloutReview{Failure: s.trialFailure(ctx, err)}
	}
	return s.db.WithContext(jobCtx).Select("*").Updates(&row).Error
}

func (s *Service) trialFailure(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	failure := s.failureOf(&runningBuild{}, err)
	return strings.TrimSpace(failure.Reason + "\n" + plaintext.Tail(failure.Stderr, 2048))
}

// try installs the new version, and starts it as one of its servers would be. Nobody has
// reviewed it yet, so it gets no secret, no mount, no data folder and no network.
func (s *Service) try(ctx context.Context, r *rolloutRow, whom nodes.For) error {
	members, err := s.Members(ctx, r.Rollout)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(members, func(m Member) bool { return m.Version == m.ServingVersion })
	if i < 0 {
		return install.Failf("No server serves %s@%s from the operator's registry as its newest version.", r.Package, r.FromVersion)
	}
	sample := members[i]
	old, err := s.findVersion(ctx, sample.TenantID, sample.ServerID, sample.Version)
	if err != nil {
		return err
	}
	var stored sourceRow
	var source Source
	var before, after install.Lock
	if err := errors.Join(s.of(ctx, sample.TenantID).Take(&stored, old.sourceID).Error, decode(stored.Summary, &source), decode(stored.Lock, &before)); err != nil {
		return err
	}
	log := newBuildLog(buildRow{})
	next := version{settings: old.settings}
	next.installed, err = s.installer.Package(ctx, install.Job{Tenant: sample.TenantID, For: whom, Output: log, Step: log.step}, install.Request{
		Type: r.Ecosystem, Package: r.Package, Version: r.ToVersion, Bin: source.Bin,
		SaveLock: func(lock install.Lock) error {
			after, r.Lock, r.ToVersion = lock, encode(lock), lock.Version
			found, err := s.blockOf(stored.Summary, r.Lock)
			if found != nil {
				return &install.Failure{Reason: found.refusal.Message}
			}
			return err
		},
	})
	if err != nil {
		return err
	}
	r.Review = RolloutReview{Sample: sample.Tenant + "/" + sample.Server, Dependencies: difference(packageLines(before), packageLines(after), 0)}
	pins, err := s.listTrial(ctx, sample.TenantID, next, log, whom)
	if err != nil && fault.From(cmp.Or(context.Cause(ctx), err)).RetryAfter > 0 { // The host had no room.
		return err
	}
	if err != nil {
		r.Review.Unlisted = s.trialFailure(ctx, err)
		return nil
	}
	r.Review.compare(old.pins, pins)
	r.Items = encode(pins)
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

func (s *Service) listTrial(ctx context.Context, tenantID string, v version, log *buildLog, whom nodes.For) (*Pins, error) {
	template := v.template()
	template.BeforeStart, template.Process.Env = true, maps.Clone(template.Process.Env)
	for _, binding := range v.settings.Secrets {
		if binding.Env != "" {
			template.Process.Env[binding.Env] = madeUpSecret
		}
	}
	launch := func(ctx context.Context) (*upstream.Conn, error) {
		return s.launch(ctx, tenantID, "", template, v.settings.Transport, whom)
	}
	_, pins, err := inspector{launch, s.config.AnswerTimeout, log}.inspect(ctx)
	if err != nil {
		return nil, err
	}
	if len(encode(pins)) > maxScannedBytes {
		return nil, install.Failf("The server presents more than %d MiB, which is too much for one review.", maxScannedBytes>>20)
	}
	return pins, nil
}

// compare shows each new or changed definition whole, since a rollout accepts all of it.
func (review *RolloutReview) compare(before, after *Pins) {
	old, now := map[Subject][]Item{}, map[Subject]bool{}
	for _, item := range before.items() {
		old[item.Subject] = append(old[item.Subject], item)
	}
	text := func(item Item) string { return fmt.Sprintf("%s %.200q\n", item.Kind, item.Name) + outline(item.Body) }
	for _, item := range after.items() {
		now[item.Subject] = true
		earlier, was := old[item.Subject], ""
		if slices.ContainsFunc(earlier, func(e Item) bool { return e.Digest == item.Digest }) {
			continue
		}
		if len(earlier) > 0 {
			was = text(earlier[0])
		}
		review.Definitions += difference(was, text(item), wholeDefinition)
		review.Digests, review.Findings = append(review.Digests, item.Digest), append(review.Findings, scan.Definition(item.Body, nil)...)
	}
	for _, item := range before.items() {
		if !now[item.Subject] {
			review.Definitions += difference(text(item), "", 0)
		}
	}
}
