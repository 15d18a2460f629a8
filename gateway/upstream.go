package gateway

import (
	"context"
	"errors"
	"io"
	"time"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/runtime/pool"
	"bulkhead/runtime/sandbox"
)

// upstream is all that the gateway needs of a running server. Nothing in it needs
// a sandbox. This file alone knows how one is started, woken and discarded.
type upstream interface {
	// ID names it in records, and Warm says that it was started ahead.
	ID() string
	Warm() bool
	// Stdio carries one message on each line, both ways. It ends with the upstream.
	Stdio() io.ReadWriter
	// Done is closed when it has ended, and Reason then says why.
	Done() <-chan struct{}
	Reason() string
	Stderr() string
	// BlockedSince lists the hosts that it was refused.
	BlockedSince(time.Time) []string
	// Sleep ends it in a way that wakeUpstream undoes. After an error it runs on.
	Sleep(context.Context) (suspended, error)
	Destroy()
}

// suspended is what wakes an upstream. It is stored.
type suspended struct {
	StateID string `json:"state_id,omitempty"`
}

// boxed is a server that speaks on a sandbox's standard input and output.
type boxed struct{ *pool.Sandbox }

func (b boxed) Reason() string { return b.Ended().Reason }

func (b boxed) Sleep(ctx context.Context) (suspended, error) {
	id, err := b.Sandbox.Sleep(ctx)
	return suspended{StateID: id}, err
}

func startUpstream(ctx context.Context, servers *catalog.Service, route catalog.Route) (upstream, error) {
	box, err := servers.Claim(ctx, route)
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return nil, fault.New(fault.Unavailable, "server_failed", "Server %q did not start. %s", route.Name, ended.Reason)
	}
	return boxed{box}, err
}

// wakeUpstream fails with a NotFound fault if it never will succeed.
func wakeUpstream(ctx context.Context, servers *catalog.Service, route catalog.Route, state suspended) (upstream, error) {
	box, err := servers.Wake(ctx, route, state.StateID)
	return boxed{box}, err
}

func discardUpstream(servers *catalog.Service, tenantID string, state suspended) {
	servers.Discard(tenantID, state.StateID)
}
