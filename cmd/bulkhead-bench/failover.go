package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"bulkhead/e2e/instance"
)

const (
	failoverPatience = 2 * time.Minute
	failoverRetry    = 50 * time.Millisecond
)

// failOver kills a tenant's front, and returns the time until the other has answered a call in a session that was
// open. The cluster is whole again when it returns.
func (r *rig) failOver(ctx context.Context, o *ours, server string, in *instance.Light, s subject) (time.Duration, error) {
	owner, other, err := r.FrontOf(ctx, o.Slug)
	if err != nil {
		return 0, err
	}
	in.URL = o.at(other, server)
	limited, cancel := context.WithTimeout(ctx, failoverPatience)
	defer cancel()
	start := time.Now()
	if err := owner.Kill(); err != nil {
		return 0, err
	}
	for err := s.call(limited, in); err != nil; err = s.call(limited, in) {
		// A client sends again what a gateway could not deliver. Any other failure is a lost session or a wrong reply.
		if failure, ok := errors.AsType[*instance.Failure](err); !ok || failure.Status != http.StatusBadGateway && failure.Status != http.StatusServiceUnavailable {
			return 0, fmt.Errorf("%v after its front was killed: %w\n%s", time.Since(start), err, other.Output())
		}
		time.Sleep(failoverRetry)
	}
	took := time.Since(start)
	return took, r.mend(ctx)
}
