package nodes

import (
	"context"

	"bulkhead/runtime/node"
	"bulkhead/sandboxes/stored"
)

// storage is where states, layers and data folders are kept: on the worker of one host, or in a cluster's bucket.
type storage interface {
	stateStorage
	folderStorage

	// hasLayers reports whether none of a tenant's layers is known to be missing.
	hasLayers(tenant string, ids []string) bool
	collect(context.Context, node.Unused) error
	forget(ctx context.Context, tenant string) error
	close()
}

type stateStorage interface {
	states(context.Context) ([]node.State, error)
	// state is the zero value if there is none, or it can't be read.
	state(context.Context, node.Ref) (stored.State, error)
	remove(context.Context, []node.Ref) error
	// expect comes before a checkpoint, and written after it with its reply. That returns the checkpoint's error.
	expect(context.Context, *worker, node.CheckpointRequest) error
	written(*worker, node.CheckpointRequest, node.State, error) error
	// woke uses up the state of a sandbox that has woken, and adopt that of one which is found awake.
	// After an error, nobody may use the sandbox.
	woke(*worker, node.Ref) error
	adopt(context.Context, *worker, node.Sandbox) error
}

type folderStorage interface {
	// place calls start with a worker that has the newest copy of the data folder, if one is needed.
	place(ctx context.Context, tenant string, n need, start func(*worker) error) error
	// released is called when a sandbox with a data folder has ended or gone to sleep. It doesn't block.
	released()
	sizes(ctx context.Context, tenant, owner string, scopes []string) (node.FolderSizes, error)
	// usage is sizes for a figure, which is zero rather than late.
	usage(tenant, owner string) node.FolderSizes
	change(context.Context, node.DataRequest) error
	// replace makes a transfer's drive a data folder.
	replace(context.Context, *Sandbox, node.Folder) error
}

// onWorker is the storage of one host, whose worker keeps all of it in order by itself.
type onWorker struct{ fleet *fleet }

func (o onWorker) link() *link { return o.fleet.all()[0].link }

func (o onWorker) states(ctx context.Context) ([]node.State, error) {
	listing, err := call(ctx, o.link(), node.List, node.Query{States: true})
	return listing.States, err
}

func (o onWorker) state(ctx context.Context, ref node.Ref) (state stored.State, _ error) {
	listing, err := call(ctx, o.link(), node.List, node.Query{Tenant: ref.Tenant, State: ref.ID})
	if len(listing.States) > 0 {
		state.State = listing.States[0]
	}
	return state, err
}

func (o onWorker) remove(ctx context.Context, states []node.Ref) error {
	return remove(ctx, o.link(), node.Removal{States: states})
}

func remove(ctx context.Context, l *link, what node.Removal) error {
	_, err := call(ctx, l, node.Remove, what)
	return err
}

func (onWorker) expect(context.Context, *worker, node.CheckpointRequest) error { return nil }
func (onWorker) woke(*worker, node.Ref) error                                  { return nil }
func (onWorker) adopt(context.Context, *worker, node.Sandbox) error            { return nil }
func (onWorker) released()                                                     {}
func (onWorker) close()                                                        {}

func (onWorker) written(_ *worker, _ node.CheckpointRequest, _ node.State, err error) error {
	return err
}

func (o onWorker) place(ctx context.Context, _ string, n need, start func(*worker) error) error {
	return o.fleet.place(ctx, n, start)
}

func (o onWorker) sizes(ctx context.Context, tenant, owner string, scopes []string) (node.FolderSizes, error) {
	listing, err := call(ctx, o.link(), node.List, node.Query{Tenant: tenant, Owner: owner, Scopes: scopes})
	return listing.Folders, err
}

func (o onWorker) usage(tenant, owner string) node.FolderSizes {
	return o.link().peek(node.Query{Tenant: tenant, Owner: owner}).Folders
}

func (o onWorker) change(ctx context.Context, request node.DataRequest) error {
	_, err := call(ctx, o.link(), node.Data, request)
	return err
}

func (onWorker) replace(ctx context.Context, s *Sandbox, f node.Folder) error {
	_, err := s.commit(ctx, node.CommitRequest{Folder: &f})
	return err
}

func (o onWorker) hasLayers(tenant string, ids []string) bool {
	listing, err := call(context.Background(), o.link(), node.List, node.Query{Tenant: tenant, Layers: ids})
	return listing.HasLayers || err != nil
}

func (o onWorker) collect(ctx context.Context, unused node.Unused) error {
	return remove(ctx, o.link(), node.Removal{Unused: &unused})
}

func (o onWorker) forget(ctx context.Context, tenant string) error {
	return remove(ctx, o.link(), node.Removal{Tenant: tenant})
}
