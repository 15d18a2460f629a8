package ondemand

import (
	"context"
	"maps"
	"slices"
	"time"

	"bulkhead/billing"
)

const (
	budgetCheckEvery = 2 * time.Second
	minMemoryMB      = 64
)

// DefaultLimits are UsualLimits, with no more memory than the tenant's plan allows.
func (s *Service) DefaultLimits(tenantID string) Limits {
	limits := UsualLimits
	if s.config.Billing != nil {
		if most := s.config.Billing.Account(tenantID).Plan.Limits.MemoryMB; most != nil {
			limits.MemoryMB = min(limits.MemoryMB, max(*most, minMemoryMB))
		}
	}
	return limits
}

func (s *Service) bill(snapshot Snapshot) {
	if s.config.Billing != nil {
		state, _ := s.config.Runtime.States.Find(context.Background(), snapshot.TenantID, snapshot.StateID) // It is then free until the next start.
		s.billed.Store(snapshot.ID, s.config.Billing.Keep(billing.User{TenantID: snapshot.TenantID, KeyID: snapshot.KeyID}, state.Bytes))
	}
}

func (s *Service) unbill(snapshot Snapshot) {
	if release, found := s.billed.LoadAndDelete(snapshot.ID); found {
		release.(func())()
	}
}

// pauseStopped pauses the sandboxes of tenants whose budget has stopped them, which
// would otherwise run up cost until their TTL. It runs again and again, for those that
// were still starting, and for a pause that failed.
func (s *Service) pauseStopped(context.Context) error {
	s.mu.Lock()
	tenantIDs := slices.Collect(maps.Keys(s.live))
	s.mu.Unlock()
	for _, tenantID := range tenantIDs {
		if !s.config.Billing.Account(tenantID).Stopped {
			continue
		}
		for _, l := range s.lives(Caller{TenantID: tenantID}) {
			if l.box() != nil {
				l.pauseUnasked(nil)
			}
		}
	}
	return nil
}
