package gateway

import (
	"cmp"
	"context"
	"errors"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
)

// upstream is a running server: a sandbox's, or a session with a remote one.
type upstream = *catalog.Upstream

// suspended is what wakes an upstream. It is stored.
type suspended = catalog.Suspended

// startUpstream gives a server with data folders the one of scope's key, or the tenant's.
func startUpstream(ctx context.Context, servers *catalog.Service, route catalog.Route, to scope) (upstream, error) {
	up, err := servers.Open(ctx, route, cmp.Or(to.KeyID, catalog.TenantScope))
	if ended, ok := errors.AsType[*sandbox.Ended](err); ok {
		return nil, fault.New(fault.Unavailable, "server_failed", "Server %q did not start. %s", route.Name, ended.Reason)
	}
	return up, err
}

func discardUpstream(servers *catalog.Service, tenantID string, state suspended) {
	servers.Discard(tenantID, state.StateID)
}
