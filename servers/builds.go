package servers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/plaintext"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/binding"
	"bulkhead/servers/build"
	"bulkhead/servers/install"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
)

const (
	// maxAttempts stops a build that takes Bulkhead down with it from doing so forever.
	maxAttempts  = 10
	roomInterval = 2 * time.Second
	logSaveDelay = time.Second
)

// Builds is the build queue: it runs each build to a stored result, and serves its log.
type Builds struct {
	builder      *build.Builder
	live         *Live
	locks        *locks
	running      *build.Running
	runtime      *nodes.Node
	secrets      *binding.Secrets
	store        *store.Store
	table        *routes.Table
	writer       routes.Writer
	buildTimeout time.Duration
	log          *slog.Logger
	onBuilt      func(status string, took time.Duration)
	workers      int
}

// work runs one build to a stored result. A failure of the server's own is
// a result: only a failure to store one is returned for River to retry.
func (s *Builds) work(jobCtx context.Context, job *river.Job[store.BuildArgs]) error {
	ctx, cancel := context.WithCancelCause(jobCtx)
	defer cancel(nil)
	run, err := s.begin(ctx, job.Args, cancel)
	if run == nil {
		return err
	}
	s.writer.Notify(run.Row.TenantID)
	defer s.writer.Notify(run.Row.TenantID)
	defer s.running.End(run.Row.ID)
	if job.Attempt > maxAttempts {
		return s.finish(jobCtx, run, build.Outcome{}, install.Failf("The build was interrupted %d times. Rebuild to try again.", maxAttempts))
	}

	ctx, stop := context.WithTimeoutCause(ctx, s.buildTimeout, install.Failf("The build took longer than %v.", s.buildTimeout))
	defer stop()
	ctx, whom, leave := s.runtime.Events.BeginBuild(ctx)
	defer leave()
	run.Whom = whom
	run.Whom.Owner = run.Row.ServerID
	saved := make(chan struct{})
	go func() {
		defer close(saved)
		s.keepLogSaved(ctx, run)
	}()
	result, err := s.builder.Build(ctx, run)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop()
	<-saved

	switch {
	case errors.Is(err, build.ErrObsolete):
		return nil
	case err != nil && jobCtx.Err() != nil:
		run.Log.Step("Bulkhead is stopping. The build will resume when it starts again.")
		s.saveLog(jobCtx, run)
		return river.JobSnooze(0)
	case err != nil && fault.From(err).RetryAfter > 0 && time.Since(run.Row.CreatedAt) < s.buildTimeout:
		run.Log.Step("Waiting: %s", fault.From(err).Message)
		s.saveLog(jobCtx, run)
		return river.JobSnooze(roomInterval)
	}
	run.LackedSecret = err != nil && fault.From(err).Code == binding.MissingCode
	return s.finish(jobCtx, run, result, s.builder.FailureOf(run, err))
}

// begin registers a build as running. It returns nil for one that is not
// wanted, or that must wait because its tenant has all but one of the workers.
func (s *Builds) begin(ctx context.Context, args store.BuildArgs, cancel context.CancelCauseFunc) (build *build.Run, err error) {
	err = s.locks.locked(ctx, args.TenantID, func(ctx context.Context) error {
		var row store.BuildRow
		if err := s.store.Of(ctx, args.TenantID).Where("id = ?", args.BuildID).Find(&row).Error; err != nil || row.Status != spec.Building {
			return err
		}
		if build = s.running.Begin(row, cancel, max(1, s.workers-1)); build == nil {
			return river.JobSnooze(roomInterval)
		}
		return nil
	})
	return build, err
}

func (s *Builds) keepLogSaved(ctx context.Context, build *build.Run) {
	var saved int64
	ticker := time.NewTicker(logSaveDelay)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if news, _ := build.Log.Read(saved); news.Text != "" {
				saved = news.Next
				s.saveLog(ctx, build)
			}
		}
	}
}

func (s *Builds) saveLog(ctx context.Context, build *build.Run) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := s.store.Of(ctx, build.Row.TenantID).Model(&store.BuildRow{ID: build.Row.ID}).Updates(build.LogColumns()).Error; err != nil {
		s.log.Warn("A build's log was not stored", "build", build.Row.ID, "error", err)
	}
}

// finish stores a build's result and, if it is good, puts it into service.
func (s *Builds) finish(ctx context.Context, build *build.Run, result build.Outcome, failure *install.Failure) error {
	row := build.Row
	return s.locks.change(ctx, row.TenantID, func(ctx context.Context) error {
		var server store.ServerRow
		var wanted int64
		err := errors.Join(
			s.store.Of(ctx, row.TenantID).Where("id = ?", row.ServerID).Find(&server).Error,
			s.store.Of(ctx, row.TenantID).Model(&store.BuildRow{}).Where("id = ? AND status = ?", row.ID, spec.Building).Count(&wanted).Error)
		if err != nil || wanted == 0 {
			return err
		}
		// A secret that came just now found no failed build to try again.
		if build.LackedSecret && row.ID == server.BuildID && len(s.secrets.Missing(row.TenantID, s.live.lookup(row.TenantID, server.Name).access.Secrets)) == 0 {
			return river.JobSnooze(0)
		}
		if _, connected := s.secrets.Inspector(row.TenantID, build.Awaits); connected && len(build.Awaits) > 0 && row.ID == server.BuildID {
			return river.JobSnooze(0)
		}
		route, status := s.live.lookup(row.TenantID, server.Name).route, spec.Ready
		if failure == nil {
			if err := acceptItems(s.store.DB.WithContext(ctx), route.Items, result.Reviewed, row.Version, "the operator"); err != nil {
				return err
			}
		}
		if err := s.live.syncItems(ctx, route.Items); err != nil {
			return err
		}
		vetted := s.live.vet(server, route, row.Version, result.Items, result.Pins)
		if failure != nil {
			status = spec.Failed
		} else if err := s.live.vetProvenance(ctx, &vetted, server, route, row.Version, result); err != nil {
			return err
		} else if vetted.quarantined {
			status, failure = spec.Quarantined, vetted.objection(row.Version)
		}
		// An older version that is being put back must not displace a newer one.
		serve := status == spec.Ready && row.Version >= server.ServingVersion
		if serve {
			server.ServingVersion, server.Trusted = row.Version, true
		} else if live := s.live.lookup(row.TenantID, server.Name); live.template == nil && row.Version == server.ServingVersion {
			server.ServingVersion = 0
		}
		var pending int64
		err = s.live.commit(ctx, &server, func(tx *gorm.DB) error {
			if err := storeResult(tx, build, status, result, failure); err != nil {
				return err
			}
			if status != spec.Failed {
				if err := vetted.store(tx, route.Items, server); err != nil {
					return err
				}
			}
			if serve && len(vetted.flagged) == 0 && result.Template.Runtime != spec.RemoteRuntime {
				if err := releaseFirst(tx, row); err != nil {
					return err
				}
			}
			return tx.Model(&store.BuildRow{}).Where("tenant_id = ? AND server_id = ? AND status = ?", row.TenantID, row.ServerID, spec.Building).Count(&pending).Error
		})
		if err != nil {
			return fmt.Errorf("store a build's result: %w", err)
		}
		if s.onBuilt != nil {
			s.onBuilt(string(status), time.Since(row.CreatedAt))
		}
		news, err := route.Items.Load(ctx, vetted.rows)
		s.live.publish(server, func(live *served) {
			if live.building = pending > 0; row.ID == server.BuildID {
				live.quarantined = status == spec.Quarantined
			}
			if serve {
				live.secrets, live.transport, live.published = result.Settings.Secrets, result.Settings.Transport, result.Published
				live.template, live.route.Isolation, live.route.Pins = &result.Template, result.Settings.Isolation, result.Pins
				live.route.Vouched, _ = result.Settings.SignedTools.Verify() // After an error it has no tools.
			}
		})
		switch status {
		case spec.Failed:
			s.live.tell(row.TenantID, NoticeFailed, server.Name, "Version %d of server %q failed to build. %s", row.Version, server.Name, failure.Reason)
		case spec.Quarantined:
			s.live.tell(row.TenantID, NoticeQuarantined, server.Name, "Server %q is quarantined. %s", server.Name, failure.Reason)
		default:
			s.live.tellChanged(server, news)
		}
		return err
	})
}

func storeResult(tx *gorm.DB, build *build.Run, status spec.Status, result build.Outcome, failure *install.Failure) error {
	row := build.Row
	columns := map[string]any{"status": status, "ended_at": time.Now()}
	switch status {
	case spec.Failed:
		build.Log.Step("Failed: %s", failure.Reason)
	case spec.Quarantined:
		build.Log.Step("Quarantined: %s", failure.Reason)
	default:
		build.Log.Step("Ready: version %d, with %s", row.Version, plaintext.Count(len(result.Inspection.Tools), "tool"))
	}
	if failure != nil {
		columns["failure"] = jsondoc.Encode(failure)
	}
	learned := map[string]any{"status": status}
	if status == spec.Ready {
		learned["served"] = true
	}
	if status != spec.Failed {
		learned["inspection"], learned["pins"] = jsondoc.Encode(result.Inspection), jsondoc.Encode(result.Pins)
	}
	err := tx.Model(&store.VersionRow{}).Where("tenant_id = ? AND server_id = ? AND number = ?", row.TenantID, row.ServerID, row.Version).Updates(learned).Error
	if err != nil {
		return err
	}
	for name, value := range build.LogColumns() {
		columns[name] = value
	}
	return tx.Model(&store.BuildRow{ID: row.ID}).Where("tenant_id = ?", row.TenantID).Updates(columns).Error
}

// Log returns the log of the server's newest build, from a byte offset.
func (s *Builds) Log(ctx context.Context, tenantID, name string, offset int64) (build.LogChunk, error) {
	chunk, _, err := s.readLog(ctx, tenantID, name, 0, offset)
	return chunk, err
}

// FollowLog calls emit with the log of the server's newest build, from a
// byte offset and as it grows. It returns after a chunk that is Done, when emit
// fails or when ctx ends. If a newer build takes over, it follows that one from
// its start.
func (s *Builds) FollowLog(ctx context.Context, tenantID, name string, offset int64, emit func(build.LogChunk) error) error {
	var build int64
	for {
		changed := s.table.Changed(tenantID)
		chunk, grew, err := s.readLog(ctx, tenantID, name, build, offset)
		if err != nil {
			return err
		}
		if chunk.Text != "" || chunk.Done || chunk.Build != build {
			if err := emit(chunk); err != nil || chunk.Done {
				return err
			}
		}
		build, offset = chunk.Build, chunk.Next
		select {
		case <-changed:
		case <-grew:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// readLog reads from offset, or from the start if the newest build is not the
// one expected. While the build runs, grew is closed when there is more.
func (s *Builds) readLog(ctx context.Context, tenantID, name string, expected, offset int64) (chunk build.LogChunk, grew <-chan struct{}, err error) {
	if offset < 0 {
		return chunk, nil, fault.BadField("offset", "offset can't be negative.")
	}
	server, err := s.store.FindServer(ctx, tenantID, name)
	if err != nil {
		return chunk, nil, err
	}
	if expected != 0 && expected != server.BuildID {
		offset = 0
	}
	if running := s.running.Find(server.BuildID); running != nil {
		chunk, grew = running.Log.Read(offset)
	} else {
		var run store.BuildRow
		if err := s.store.Of(ctx, tenantID).Where("id = ?", server.BuildID).Find(&run).Error; err != nil {
			return chunk, nil, fmt.Errorf("read build log: %w", err)
		}
		chunk, _ = build.NewLog(run).Read(offset)
		chunk.Done = run.Status != spec.Building && run.Status != store.Superseded
	}
	chunk.Build = server.BuildID
	return chunk, grew, nil
}
