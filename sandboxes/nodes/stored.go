package nodes

import (
	"context"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// States is the sleeping sandboxes and users' snapshots that the worker stores.
type States struct{ link *link }

// List describes those of every tenant. One that can't be read is left out.
func (st States) List(ctx context.Context) ([]node.State, error) {
	listing, err := call(ctx, st.link, node.List, node.Query{States: true})
	return listing.States, err
}

// Find describes one. It is the zero value if there is none, or it can't be read.
func (st States) Find(ctx context.Context, tenant, id string) (state node.State, _ error) {
	listing, err := call(ctx, st.link, node.List, node.Query{Tenant: tenant, State: id})
	if len(listing.States) > 0 {
		state = listing.States[0]
	}
	return state, err
}

// Discard deletes one, if it is there. After a failure, the next start's Collect does.
func (st States) Discard(tenant, id string) {
	if id == "" {
		return
	}
	if _, err := call(context.Background(), st.link, node.Remove, node.Removal{States: []node.Ref{{Tenant: tenant, ID: id}}}); err != nil {
		st.link.log.Error("could not delete a sleeping state", "error", err)
	}
}

// Collect deletes each state of List for which keep returns false.
func (st States) Collect(ctx context.Context, keep func(node.State) bool) error {
	states, err := st.List(ctx)
	var unwanted node.Removal
	for _, state := range states {
		if !keep(state) {
			unwanted.States = append(unwanted.States, state.Ref)
		}
	}
	if len(unwanted.States) > 0 {
		_, err = call(ctx, st.link, node.Remove, unwanted)
	}
	return err
}

// Cache is the layers and baked snapshots that the worker stores.
type Cache struct{ link *link }

// HasLayers reports whether none of a tenant's layers is known to be missing.
func (c Cache) HasLayers(tenant string, ids ...string) bool {
	listing, err := call(context.Background(), c.link, node.List, node.Query{Tenant: tenant, Layers: ids})
	return listing.HasLayers || err != nil
}

// Collect removes the layers and snapshots that no template in keep, which is by tenant, no
// pool and no sandbox needs. It spares those that are newer than age.
func (c Cache) Collect(ctx context.Context, keep map[string][]sandbox.Template, age time.Duration) error {
	_, err := call(ctx, c.link, node.Remove, node.Removal{Unused: &node.Unused{Keep: keep, Age: age}})
	return err
}

// Forget waits for a tenant's sandboxes to be gone, and removes its layers, snapshots,
// sleeping state and data folders. The caller has withdrawn its pools and ended the rest.
func (n *Node) Forget(ctx context.Context, tenant string) error {
	_, err := call(ctx, n.link, node.Remove, node.Removal{Tenant: tenant})
	return err
}
