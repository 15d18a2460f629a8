package catalog

import (
	"context"

	"bulkhead/runtime/pool"
)

// Wake brings back a copy of the server that was put to sleep, whichever version
// it is of. A NotFound error means that it can never wake.
func (s *Service) Wake(ctx context.Context, route Route, stateID string) (*pool.Sandbox, error) {
	return s.runtime.Wake(ctx, route.TenantID, route.Name, stateID)
}

// Discard deletes the state of a copy that will not be woken.
func (s *Service) Discard(tenantID, stateID string) { s.runtime.Discard(tenantID, stateID) }

// CollectSleeping deletes each sleeping state for which keep returns false.
func (s *Service) CollectSleeping(keep func(tenantID, stateID string) bool) error {
	return s.runtime.CollectSleeping(keep)
}
