package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/catalog/install"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	buildQueue = "builds"
	// maxAttempts stops a build that takes Bulkhead down with it from doing so forever.
	maxAttempts   = 10
	roomInterval  = 2 * time.Second
	logSaveDelay  = time.Second
	failureStderr = 8 << 10
)

var errObsolete = errors.New("the build was replaced or its server deleted")

type buildArgs struct {
	TenantID string `json:"tenant_id"`
	BuildID  int64  `json:"build_id"`
}

func (buildArgs) Kind() string { return "catalog.build" }

func (buildArgs) InsertOpts() river.InsertOpts { return river.InsertOpts{Queue: buildQueue} }

type runningBuild struct {
	row    buildRow
	log    *buildLog
	cancel context.CancelCauseFunc
	// These belong to its worker. lackedSecret is set if it failed for that reason.
	whom         nodes.For
	lackedSecret bool
}

// outcome is what a successful build hands over.
type outcome struct {
	template   sandbox.Template
	inspection Inspection
	settings   settings
	pins       *Pins
	// items are all of its definitions, even those that the pins had no room for.
	items []Item
}

// workBuild runs one build to a stored result. A failure of the server's own is
// a result: only a failure to store one is returned for River to retry.
func (s *Service) workBuild(jobCtx context.Context, job *river.Job[buildArgs]) error {
	ctx, cancel := context.WithCancelCause(jobCtx)
	defer cancel(nil)
	build, err := s.beginBuild(ctx, job.Args, cancel)
	if build == nil {
		return err
	}
	s.notify(build.row.TenantID)
	defer s.endBuild(build)
	if job.Attempt > maxAttempts {
		return s.finish(jobCtx, build, outcome{}, install.Failf("The build was interrupted %d times. Rebuild to try again.", maxAttempts))
	}

	ctx, stop := context.WithTimeoutCause(ctx, s.config.BuildTimeout, install.Failf("The build took longer than %v.", s.config.BuildTimeout))
	defer stop()
	ctx, whom, leave := s.runtime.Events.BeginBuild(ctx)
	defer leave()
	build.whom = whom
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		s.keepLogSaved(ctx, build)
	}()
	result, err := s.buildWithRemedies(ctx, build)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop()
	<-saved

	switch {
	case errors.Is(err, errObsolete):
		return nil
	case err != nil && jobCtx.Err() != nil:
		build.log.step("Bulkhead is stopping. The build will resume when it starts again.")
		s.saveLog(jobCtx, build)
		return river.JobSnooze(0)
	case err != nil && fault.From(err).RetryAfter > 0 && time.Since(build.row.CreatedAt) < s.config.BuildTimeout:
		build.log.step("Waiting: %s", fault.From(err).Message)
		s.saveLog(jobCtx, build)
		return river.JobSnooze(roomInterval)
	}
	build.lackedSecret = err != nil && fault.From(err).Code == secretMissing
	return s.finish(jobCtx, build, result, s.failureOf(build, err))
}

// beginBuild registers a build as running. It returns nil for one that is not
// wanted, or that must wait because its tenant has all but one of the workers.
func (s *Service) beginBuild(ctx context.Context, args buildArgs, cancel context.CancelCauseFunc) (build *runningBuild, err error) {
	err = s.locked(ctx, args.TenantID, func(ctx context.Context) error {
		var row buildRow
		if err := s.of(ctx, args.TenantID).Where("id = ?", args.BuildID).Find(&row).Error; err != nil || row.Status != Building {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		held := 0
		for _, other := range s.running {
			if other.row.TenantID == row.TenantID {
				held++
			}
		}
		if held >= max(1, s.config.Builds-1) {
			return river.JobSnooze(roomInterval)
		}
		build = &runningBuild{row: row, log: newBuildLog(row), cancel: cancel}
		s.running[row.ID] = build
		return nil
	})
	return build, err
}

func (s *Service) endBuild(build *runningBuild) {
	s.mu.Lock()
	delete(s.running, build.row.ID)
	s.mu.Unlock()
	s.notify(build.row.TenantID)
}

func (s *Service) cancelBuilds(match func(buildRow) bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, build := range s.running {
		if match(build.row) {
			build.cancel(errObsolete)
		}
	}
}

func (s *Service) keepLogSaved(ctx context.Context, build *runningBuild) {
	var saved int64
	ticker := time.NewTicker(logSaveDelay)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if news, _ := build.log.read(saved); news.Text != "" {
				saved = news.Next
				s.saveLog(ctx, build)
			}
		}
	}
}

func (s *Service) saveLog(ctx context.Context, build *runningBuild) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := s.of(ctx, build.row.TenantID).Model(&buildRow{ID: build.row.ID}).Updates(build.logColumns()).Error; err != nil {
		s.config.Log.Warn("A build's log was not stored", "build", build.row.ID, "error", err)
	}
}

func (b *runningBuild) logColumns() map[string]any {
	all, _ := b.log.read(0)
	return map[string]any{"log": []byte(all.Text), "log_offset": all.Offset}
}

// failureOf returns the part of err that the tenant may see.
func (s *Service) failureOf(build *runningBuild, err error) *install.Failure {
	if err == nil {
		return nil
	}
	var failure install.Failure
	if known, ok := errors.AsType[*install.Failure](err); ok {
		failure = *known
	} else if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		failure = install.Failure{Reason: ended.Reason, Stderr: ended.Stderr}
	} else {
		if fault.From(err).Cause != nil {
			s.config.Log.Error("A build failed", "tenant", build.row.TenantID, "server", build.row.ServerID, "error", err)
		}
		failure.Reason = fault.From(err).Message
	}
	if len(failure.Blocked) == 0 && (failure.Stderr != "" || strings.HasPrefix(failure.Reason, "The server failed")) { // The server itself failed, perhaps for want of a host.
		failure.Blocked = s.traffic.refusedSince(serverKey{build.row.TenantID, build.row.ServerID}, build.row.CreatedAt)
	}
	failure.Reason, failure.Stderr = plaintext.Head(failure.Reason, 4096), plaintext.Tail(failure.Stderr, failureStderr)
	return &failure
}

// finish stores a build's result and, if it is good, puts it into service.
func (s *Service) finish(ctx context.Context, build *runningBuild, result outcome, failure *install.Failure) error {
	row := build.row
	return s.change(ctx, row.TenantID, func(ctx context.Context) error {
		var server serverRow
		var wanted int64
		err := errors.Join(
			s.of(ctx, row.TenantID).Where("id = ?", row.ServerID).Find(&server).Error,
			s.of(ctx, row.TenantID).Model(&buildRow{}).Where("id = ? AND status = ?", row.ID, Building).Count(&wanted).Error)
		if err != nil || wanted == 0 {
			return err
		}
		// A secret that came just now found no failed build to try again.
		if build.lackedSecret && row.ID == server.BuildID && len(s.missingSecrets(row.TenantID, s.lookup(row.TenantID, server.Name).access.Secrets)) == 0 {
			return river.JobSnooze(0)
		}
		route, status := s.lookup(row.TenantID, server.Name).route, Ready
		if err := route.Items.sync(ctx); err != nil {
			return err
		}
		vetted := s.vet(server, route, row.Version, result.items, result.pins)
		if failure != nil {
			status = Failed
		} else if vetted.quarantined {
			status, failure = Quarantined, vetted.objection(row.Version)
		}
		// An older version that is being put back must not displace a newer one.
		serve := status == Ready && row.Version >= server.ServingVersion
		if serve {
			server.ServingVersion, server.Trusted = row.Version, true
		} else if live := s.lookup(row.TenantID, server.Name); live.template == nil && row.Version == server.ServingVersion {
			server.ServingVersion = 0
		}
		var pending int64
		err = s.commit(ctx, &server, func(tx *gorm.DB) error {
			if err := storeResult(tx, build, status, result, failure); err != nil {
				return err
			}
			if status != Failed {
				if err := vetted.store(tx, route.Items, server); err != nil {
					return err
				}
			}
			return tx.Model(&buildRow{}).Where("tenant_id = ? AND server_id = ? AND status = ?", row.TenantID, row.ServerID, Building).Count(&pending).Error
		})
		if err != nil {
			return fmt.Errorf("store a build's result: %w", err)
		}
		if s.config.OnBuilt != nil {
			s.config.OnBuilt(string(status), time.Since(row.CreatedAt))
		}
		news, err := route.Items.load(ctx, vetted.rows)
		s.publish(server, func(live *served) {
			if live.building = pending > 0; row.ID == server.BuildID {
				live.quarantined = status == Quarantined
			}
			if serve {
				live.secrets, live.transport = result.settings.Secrets, result.settings.Transport
				live.template, live.route.Isolation, live.route.Pins = &result.template, result.settings.Isolation, result.pins
			}
		})
		switch status {
		case Failed:
			s.tell(row.TenantID, NoticeFailed, server.Name, "Version %d of server %q failed to build. %s", row.Version, server.Name, failure.Reason)
		case Quarantined:
			s.tell(row.TenantID, NoticeQuarantined, server.Name, "Server %q is quarantined. %s", server.Name, failure.Reason)
		default:
			s.tellChanged(server, news)
		}
		return err
	})
}

func storeResult(tx *gorm.DB, build *runningBuild, status Status, result outcome, failure *install.Failure) error {
	row := build.row
	columns := map[string]any{"status": status, "ended_at": time.Now()}
	switch status {
	case Failed:
		build.log.step("Failed: %s", failure.Reason)
	case Quarantined:
		build.log.step("Quarantined: %s", failure.Reason)
	default:
		build.log.step("Ready: version %d, with %d tools", row.Version, len(result.inspection.Tools))
	}
	if failure != nil {
		columns["failure"] = encode(failure)
	}
	learned := map[string]any{"status": status}
	if status != Failed {
		learned["inspection"], learned["pins"] = encode(result.inspection), encode(result.pins)
	}
	err := tx.Model(&versionRow{}).Where("tenant_id = ? AND server_id = ? AND number = ?", row.TenantID, row.ServerID, row.Version).Updates(learned).Error
	if err != nil {
		return err
	}
	for name, value := range build.logColumns() {
		columns[name] = value
	}
	return tx.Model(&buildRow{ID: row.ID}).Where("tenant_id = ?", row.TenantID).Updates(columns).Error
}
