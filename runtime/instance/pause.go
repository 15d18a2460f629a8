package instance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
)

// quiet is the locks of what needs a guest to be left alone.
type quiet struct {
	// snapshotting is held by a snapshot, or by a sign of life that one must wait for.
	snapshotting sync.Mutex
	// pauses counts those who keep the guest paused. snapshotting guards it.
	pauses int
	// settling holds up the end that a server's exit brings, until the agent has said
	// what the exit means for the bake.
	settling sync.Mutex
	// dialing holds up new connections while the guest must have none.
	dialing sync.RWMutex
}

// startingRetry is the wait for a sandbox that is starting.
const startingRetry = 20 * time.Millisecond

var errPaused = &fault.Error{
	Kind: fault.Unavailable, Code: "sandbox_busy", RetryAfter: 5 * time.Second,
	Message: "The sandbox is held still, for a copy of its data folder or for lack of disk. Try again shortly.",
}

// pause stops the guest where it is, with all that it wrote to its data drive in the drive's file.
// It runs again once each caller has called resume.
func (s *Sandbox) pause(ctx context.Context) (resume func(), err error) {
	defer s.keepRunning(ctx, 0)()
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	if err := errors.Join(context.Cause(s.life), context.Cause(ctx)); err != nil {
		return nil, err
	}
	if s.pauses == 0 {
		if err := s.inTime(s.machine.Pause); err != nil {
			_ = s.inTime(s.machine.Resume) // It may never have stopped.
			return nil, fmt.Errorf("pause its sandbox: %w", err)
		}
	}
	s.pauses++
	return s.unpause, nil
}

func (s *Sandbox) unpause() {
	defer s.keepRunning(s.life, 0)()
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	if s.pauses--; s.pauses > 0 {
		return
	}
	// One that stays paused is found hung, and ended.
	if err := s.inTime(s.machine.Resume); s.life.Err() == nil {
		s.host.logFailure("resume a paused sandbox", err)
	}
}

func (s *Sandbox) inTime(step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.life, s.host.StartTimeout)
	defer cancel()
	return step(ctx)
}

// Still implements datafolder.User. The sandbox first finishes its calls, or has time to.
func (s *Sandbox) Still(ctx context.Context, sleep bool) (resume func(), err error) {
	for !s.started.Load() && s.life.Err() == nil {
		select {
		case <-time.After(startingRetry):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	letCallsIn := func() {}
	if s.life.Err() == nil {
		letCallsIn = s.host.Front.Quiet(ctx, node.Question{Tenant: s.tenant, Sandbox: s.id, Sleep: sleep})
	}
	unpause, err := s.pause(ctx)
	if err == nil {
		return func() {
			unpause()
			letCallsIn()
		}, nil
	}
	if letCallsIn(); s.life.Err() == nil {
		return nil, err
	}
	<-s.gone
	return nil, nil
}
