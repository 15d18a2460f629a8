package nodes

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/sandboxes/stored"
)

// Worker is one of a cluster's, as the operator sees it.
type Worker struct {
	stored.Worker
	// The rest is zero unless it is Up.
	Up      bool
	Address string
	node.Load
	// Unusual says that it runs another driver or base image than most, and so gets no new sandboxes that those can run.
	Unusual bool
}

// Workers lists a cluster's by name, with those that are away.
func (n *Node) Workers(ctx context.Context) ([]Worker, error) {
	known, err := n.cfg.Cluster.Index.Workers(ctx)
	byVolume := map[string]Worker{}
	for _, w := range known {
		byVolume[w.Volume] = Worker{Worker: w}
	}
	for _, w := range n.fleet.up() {
		info := w.info.Load()
		seen := byVolume[info.Volume]
		seen.Info, seen.Up, seen.Address, seen.Load, seen.Unusual = *info, true, w.address, *w.load.Load(), !n.fleet.suits(w, need{})
		byVolume[info.Volume] = seen
	}
	return slices.SortedFunc(maps.Values(byVolume), func(a, b Worker) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Volume, b.Volume))
	}), err
}

// Drain has a worker put every tenant's sandboxes to sleep and take no more, or lets it take them again.
func (n *Node) Drain(ctx context.Context, volume string, draining bool) error {
	w := n.fleet.onVolume(volume)
	if w == nil {
		return fault.New(fault.Conflict, "worker_away", "That worker is away, so nothing was changed.")
	}
	_, err := call(ctx, w.link, node.Sync, node.Desired{Draining: &draining})
	return err
}

// GiveUp is stored.Index.Forget, for a worker that is away.
func (n *Node) GiveUp(ctx context.Context, volume string) ([]stored.Folder, error) {
	if n.fleet.onVolume(volume) != nil {
		return nil, fault.New(fault.Conflict, "worker_up", "That worker is back, so nothing was given up.")
	}
	return n.cfg.Cluster.Index.Forget(ctx, volume)
}
