package nodes

import (
	"context"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// States is the sleeping sandboxes and users' snapshots that are stored.
type States struct{ node *Node }

// List describes those of every tenant of the Node's. One that can't be read is left out, and so may
// be that of a shelved session.
func (st States) List(ctx context.Context) ([]node.State, error) { return st.node.storage.states(ctx) }

// Find describes one. It is the zero value if there is none, or it can't be read.
func (st States) Find(ctx context.Context, tenant, id string) (node.State, error) {
	found, err := st.node.storage.state(ctx, node.Ref{Tenant: tenant, ID: id})
	return found.State, err
}

// Discard deletes one, if it is there. After a failure, the next start's Collect does.
func (st States) Discard(tenant, id string) {
	if id == "" {
		return
	}
	if err := st.node.storage.remove(context.Background(), []node.Ref{{Tenant: tenant, ID: id}}); err != nil {
		st.node.cfg.Log.Error("could not delete a sleeping state", "error", err)
	}
}

// Collect deletes each state of List for which keep returns false.
func (st States) Collect(ctx context.Context, keep func(node.State) bool) error {
	states, err := st.List(ctx)
	var unwanted []node.Ref
	for _, state := range states {
		if !keep(state) {
			unwanted = append(unwanted, state.Ref)
		}
	}
	if len(unwanted) > 0 {
		err = st.node.storage.remove(ctx, unwanted)
	}
	return err
}

// Cache is the layers and baked snapshots that are stored.
type Cache struct{ node *Node }

// HasLayers reports whether none of a tenant's layers is known to be missing.
func (c Cache) HasLayers(tenant string, ids ...string) bool {
	return c.node.storage.hasLayers(tenant, ids)
}

// Collect removes the layers and snapshots that no template in keep, which is by tenant, no
// pool and no sandbox needs. It spares those that are newer than age.
func (c Cache) Collect(ctx context.Context, keep map[string][]sandbox.Template, age time.Duration) error {
	return c.node.storage.collect(ctx, node.Unused{Keep: keep, Age: age})
}

// Forget waits for a tenant's sandboxes to be gone, and removes its layers, snapshots,
// sleeping state and data folders. The caller has withdrawn its pools and ended the rest.
func (n *Node) Forget(ctx context.Context, tenant string) error { return n.storage.forget(ctx, tenant) }
