package catalog

import (
	"context"
	"errors"

	"bulkhead/runtime/node"
)

// Capacity is how much of the host is in use.
type Capacity = node.Capacity

// Capacity is for the operator: it covers every tenant.
func (s *Service) Capacity() Capacity { return s.runtime.Capacity() }

// SetSuspended empties a tenant's pools and keeps its servers from starting, or
// undoes that. Storing it is the caller's part.
func (s *Service) SetSuspended(ctx context.Context, tenantID string, suspended bool) error {
	return s.change(ctx, tenantID, func(context.Context) error {
		if s.suspended.Delete(tenantID); suspended {
			s.suspended.Store(tenantID, true)
		}
		for _, route := range s.Routes(tenantID) {
			s.publish(s.lookup(tenantID, route.Name).row, func(*served) {})
		}
		return nil
	})
}

func (s *Service) restoreSuspensions(ctx context.Context) error {
	var ids []string
	err := s.db.WithContext(ctx).Table("tenants").Where("suspended_at IS NOT NULL").Pluck("id", &ids).Error
	for _, id := range ids {
		s.suspended.Store(id, true)
	}
	return err
}

// DeleteAll deletes a tenant's servers, and all that the runtime keeps for the tenant.
func (s *Service) DeleteAll(ctx context.Context, tenantID string) (err error) {
	for _, route := range s.Routes(tenantID) {
		err = errors.Join(err, s.Delete(ctx, tenantID, route.Name))
	}
	return errors.Join(err, s.runtime.Forget(ctx, tenantID))
}
