package instance

import (
	"context"
	"fmt"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/runtime/sandbox"
)

// WarmUp has a spare whose server runs do now what would slow its first call.
func (s *Sandbox) WarmUp(ctx context.Context, rehearsal []string, patience time.Duration) error {
	return sandbox.Step(s.host.observed(ctx, s.driver), "spare.warm", func() error {
		return s.call(ctx, func(ctx context.Context) error { return s.warmUp(ctx, rehearsal, patience) })
	})
}

func (s *Sandbox) warmUp(ctx context.Context, rehearsal []string, patience time.Duration) error {
	if err := s.guest.Warm(ctx, patience); err != nil || len(rehearsal) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the server did not answer its rehearsal within %s", patience))
	defer cancel()
	answered := make(chan error, 1)
	go func() { // The sandbox's end unblocks it.
		defer contain.Panic(func(cause error) { answered <- cause })
		_, err := sandbox.Rehearse(s.server.Stdio(), rehearsal)
		answered <- err
	}()
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
