package servers

import (
	"context"
	"sync"
	"time"

	"bulkhead/servers/routes"
)

// locks keeps a change to the database and the matching change to memory in one order.
type locks struct {
	writer routes.Writer

	// tenantLocks holds a *sync.Mutex for each tenant.
	tenantLocks sync.Map
}

// change runs one change to a tenant's servers, and tells those who watch them.
func (s *locks) change(ctx context.Context, tenantID string, apply func(context.Context) error) error {
	defer s.writer.Notify(tenantID)
	return s.locked(ctx, tenantID, apply)
}

// locked runs apply under the tenant's lock. A caller that leaves can't interrupt
// it between the commit and the update of memory.
func (s *locks) locked(ctx context.Context, tenantID string, apply func(context.Context) error) error {
	stored, _ := s.tenantLocks.LoadOrStore(tenantID, new(sync.Mutex))
	lock := stored.(*sync.Mutex)
	lock.Lock()
	defer lock.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return apply(ctx)
}
