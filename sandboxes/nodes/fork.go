package nodes

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// Fork starts count copies of a bare sandbox, or none, with the effects on it of Save.
func (s *Sandbox) Fork(ctx context.Context, count int, own sandbox.Egress, whom For) (copies []*Sandbox, err error) {
	var charges []use
	defer func() {
		if err != nil {
			closeAll(charges)
		}
	}()
	for range count {
		charge, err := s.node.charge(s.about.Tenant, whom, s.about.Limits, false)
		if err != nil {
			return nil, err
		}
		charges = append(charges, charge)
	}
	info, fleet := s.worker.info.Load(), s.node.fleet
	wants := need{mb: count * s.about.Limits.MemoryMB, prefer: s.worker, state: &node.State{Driver: s.Driver(), Class: info.Class}}
	if best := fleet.best(wants); best == s.worker || best == nil {
		request := node.StartRequest{Tenant: s.about.Tenant, Fork: &node.Fork{Sandbox: s.ID(), Count: count}, Egress: own}
		if copies, err = s.node.startOn(ctx, s.worker, request, wants, charges); !hasCode(err, "host_full") || fleet.best(wants, s.worker) == nil {
			return copies, s.explain(ctx, err)
		}
	}
	wants.mb, wants.prefer = s.about.Limits.MemoryMB, nil
	return s.forkElsewhere(ctx, own, wants, charges)
}

// forkElsewhere goes through the bucket, and places each copy by itself.
func (s *Sandbox) forkElsewhere(ctx context.Context, own sandbox.Egress, wants need, charges []use) ([]*Sandbox, error) {
	stateID, err := s.Save(ctx)
	if err != nil {
		return nil, err
	}
	defer s.node.States.Discard(s.about.Tenant, stateID)
	copies := make([]*Sandbox, len(charges))
	var starting errgroup.Group
	starting.SetLimit(copiesAtOnce)
	for i, charge := range charges {
		starting.Go(func() (err error) {
			copies[i], err = only(s.node.start(ctx, node.StartRequest{Tenant: s.about.Tenant, Restore: &stateID, Egress: own}, wants, charge))
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		for _, started := range slices.DeleteFunc(copies, func(c *Sandbox) bool { return c == nil }) {
			started.Destroy()
		}
		return nil, err
	}
	return copies, nil
}

const copiesAtOnce = 4
