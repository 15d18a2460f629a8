package templates

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/riverqueue/river"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
)

const (
	queue        = "templates"
	buildsAtOnce = 2
	maxAttempts  = 3
	logBytes     = 256 << 10
	// retryAfter is how long a build waits for its tenant's other one, or for room on the host.
	retryAfter = 2 * time.Second
)

var errObsolete = errors.New("the template was replaced or deleted")

type buildArgs struct {
	TenantID string `json:"tenant_id"`
	Name     string `json:"name"`
	BuildID  string `json:"build_id"`
}

func (buildArgs) Kind() string { return "build-template" }

// run is a build while it runs.
type run struct {
	buildArgs
	log    *tail.Buffer
	cancel context.CancelCauseFunc
}

func (r *run) text() string { return plaintext.Clean(r.log.String()) }

func (r *run) step(format string, args ...any) {
	_, _ = fmt.Fprintf(r.log, "==> "+format+"\n", args...)
}

func (b built) recipe() ondemand.Recipe {
	env := map[string]string{}
	maps.Copy(env, b.Installed.Env)
	if env["PATH"] != "" { // An image's.
		env["PATH"] += ":" + sandbox.ToolsDir
	}
	maps.Copy(env, b.Definition.Env)
	return ondemand.Recipe{
		Layers: b.Installed.Layers(), OwnRoot: b.Installed.OwnRoot, Limits: b.Definition.Limits, Warm: *b.Definition.Warm,
		Setup: ondemand.Setup{Shell: b.Shell, TemplateEnv: env},
	}
}

// abandon stops the build of a template, if that is running.
func (s *Service) abandon(tenantID, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.running[tenantID]; running != nil && running.Name == name {
		running.cancel(errObsolete)
	}
}

// begin returns no run while the tenant has another. It holds edits, so a build that has been replaced never begins.
func (s *Service) begin(ctx context.Context, args buildArgs, cancel context.CancelCauseFunc) (row, *run, error) {
	s.edits.Lock()
	defer s.edits.Unlock()
	r, err := s.find(ctx, args.TenantID, args.Name)
	if fault.Is(err, fault.NotFound) || err == nil && (r.BuildID != args.BuildID || r.Status != spec.Building) {
		return r, nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.running[args.TenantID] != nil {
		return r, nil, cmp.Or(err, river.JobSnooze(retryAfter))
	}
	s.running[args.TenantID] = &run{args, tail.New(logBytes), cancel}
	return r, s.running[args.TenantID], nil
}

// work takes a build to a stored result. Only a failure to store one is returned for River to retry.
func (s *Service) work(jobCtx context.Context, job *river.Job[buildArgs]) error {
	ctx, cancel := context.WithCancelCause(jobCtx)
	defer cancel(nil)
	r, running, err := s.begin(ctx, job.Args, cancel)
	if running == nil {
		return err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.running, r.TenantID)
	}()
	ctx, stop := context.WithTimeoutCause(ctx, s.config.BuildTimeout, install.Failf("The build took longer than %v.", s.config.BuildTimeout))
	defer stop()
	ctx, whom, leave := s.config.Runtime.Events.BeginBuild(ctx)
	defer leave()
	var result built
	if err = install.Failf("The build was interrupted %d times. Store the template again to try again.", maxAttempts); job.Attempt <= maxAttempts {
		result, err = s.build(ctx, &r, running, whom)
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	switch {
	case jobCtx.Err() != nil:
		return river.JobSnooze(0)
	case err != nil && fault.From(err).RetryAfter > 0 && time.Since(job.CreatedAt) < s.config.BuildTimeout:
		return river.JobSnooze(retryAfter)
	case errors.Is(err, errObsolete):
		return nil
	case err != nil:
		r.Status, r.Failure = spec.Failed, s.failureOf(r, err)
	default:
		r.Status, r.Built = spec.Ready, &result
	}
	r.Log = running.text()
	s.edits.Lock()
	defer s.edits.Unlock()
	stored := s.of(jobCtx, r.TenantID).Where("build_id = ?", r.BuildID).Select("*").Updates(&r)
	if stored.RowsAffected > 0 {
		s.announce(r, r.Status == spec.Ready)
	}
	return stored.Error
}

func (s *Service) failureOf(r row, err error) *install.Failure {
	failure, hidden := install.FailureOf(err)
	if hidden {
		s.config.Log.Error("A template's build failed", "tenant", r.TenantID, "template", r.Name, "error", err)
	}
	// The installer names a server's fields.
	failure.Reason = strings.NewReplacer("source.login", "login", "build.apt", "apt", "the server's allowed hosts", "the hosts in allow").Replace(failure.Reason)
	return failure
}

func (s *Service) build(ctx context.Context, r *row, running *run, whom nodes.For) (result built, err error) {
	d, in := r.Definition, s.config.Installer
	job := install.Job{Tenant: r.TenantID, For: whom, Owner: ondemand.BuildOwner(r.Name), Output: running.log, Step: running.step}
	s.config.Runtime.Pools.SetEgress(r.TenantID, job.Owner, sandbox.Egress{Allow: d.Allow})
	defer s.config.Runtime.Pools.SetEgress(r.TenantID, job.Owner, sandbox.Egress{})
	locker := &install.Locker{Lock: r.Lock, Save: func(lock install.Lock) error { r.Lock = lock; return nil }}
	if len(d.Apt) > 0 {
		if job.Setup.System, err = in.System(ctx, job, d.Apt, locker); err != nil {
			return result, err
		}
	}
	if result.Definition = d; d.Image == "" {
		result.Installed, err = in.Template(ctx, job, install.TemplateRequest{Pip: d.Pip, NPM: d.NPM, Run: d.Run, Env: d.Env})
	} else {
		request := install.ImageRequest{Image: d.Image, Lock: locker.Source(), SaveLock: locker.SaveSource}
		if d.Login != "" {
			request.Login = func(target string) (string, error) {
				return s.config.Secrets.RegistryLogin(ctx, r.TenantID, d.Login, target)
			}
		}
		result.Installed, err = in.Image(ctx, job, request)
	}
	if err == nil {
		running.step("Taking its snapshot, and trying a copy")
		result.Shell, err = s.findShell(ctx, r.TenantID, result, whom)
	}
	return result, err
}

// findShell returns the first that runs in a copy.
func (s *Service) findShell(ctx context.Context, tenantID string, b built, whom nodes.For) (string, error) {
	recipe := b.recipe()
	box, err := s.config.Runtime.Launch(ctx, tenantID, s.config.Sandboxes.Template(b.Definition.Name, recipe), whom)
	if err != nil {
		return "", err
	}
	defer box.Destroy()
	for _, shell := range []string{"bash", "sh"} {
		exit, err := box.Exec(ctx, sandbox.Process{Argv: []string{shell, "-c", ":"}, Env: recipe.Setup.TemplateEnv, Dir: sandbox.WorkDir, Root: true}, nil, nil, nil)
		if !errors.As(err, new(guest.Refusal)) && (err != nil || exit.OK()) {
			return shell, err
		}
	}
	return "", install.Failf("Neither bash nor sh runs in it, so it could run no command. Check the image, and PATH in env.")
}
