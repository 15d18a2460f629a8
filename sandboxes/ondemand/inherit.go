package ondemand

import (
	"cmp"
	"context"
	"errors"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes/nodes"
)

// inherit finds each sandbox of earlier runs where it is. The worker knows better than the
// record, which a crash may have left a step behind.
func (s *Service) inherit(ctx context.Context) error {
	db, runtime := s.config.DB.Where(s.config.Shard.Where("tenant_id")).WithContext(ctx), s.config.Runtime
	var records []Sandbox
	var snapshots []Snapshot
	states, err := runtime.States.List(ctx)
	if err := errors.Join(err, db.Where("state <> ?", Ended).Find(&records).Error, db.Find(&snapshots).Error); err != nil {
		return err
	}
	keep, stateOf := map[node.Ref]bool{}, map[node.Ref]string{}
	for _, state := range states {
		stateOf[node.Ref{Tenant: state.Tenant, ID: state.Sandbox}] = state.ID
	}
	for _, snapshot := range snapshots {
		keep[node.Ref{Tenant: snapshot.TenantID, ID: snapshot.StateID}] = true
		s.bill(snapshot)
	}
	for _, record := range records {
		stored := record
		box, err := runtime.Adopt(ctx, record.TenantID, record.ID, nodes.Payer("", record.KeyID))
		switch stateID := cmp.Or(stateOf[node.Ref{Tenant: record.TenantID, ID: record.ID}], record.StateID); {
		case err == nil:
			box.SetEgress(s.rules(record))
			record.State, record.StateID = Running, ""
		case !fault.Is(err, fault.NotFound):
			return err
		case stateID != "":
			record.State, record.StateID = Paused, stateID
			keep[node.Ref{Tenant: record.TenantID, ID: stateID}] = true
		default:
			record.State, record.EndedAt, record.EndReason = Ended, new(now()), "Bulkhead stopped unexpectedly."
		}
		if record.State != stored.State || record.StateID != stored.StateID {
			if err := s.of(ctx, record.TenantID).Select("*").Updates(&record).Error; err != nil {
				return err
			}
		}
		if record.State != Ended {
			s.adopt(record, box)
		}
	}
	if err := runtime.States.Collect(ctx, func(state node.State) bool { return !state.Bare || keep[state.Ref] }); err != nil {
		s.config.Log.Warn("Sandboxes' state that nothing needs was not removed", "error", err)
	}
	return nil
}
