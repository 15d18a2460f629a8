package instance

import (
	"context"
	"errors"
	"os"

	"bulkhead/runtime/baked"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/packed"
	"bulkhead/runtime/sandbox"
)

// A cluster bakes a server once for each class of CPU. Snapshots are a cache, so a worker that
// can't reach the bucket bakes its own.

func sharedKey(tenant string, t sandbox.Template, snapshotKey string) string {
	return bucket.SnapshotsOf(tenant, t) + snapshotKey
}

// bakeOnce fills dir with another worker's snapshot, or else has bake do it and shares the result.
func (h *Host) bakeOnce(ctx context.Context, key, dir string, bake func() (sandbox.Baked, error)) (sandbox.Baked, error) {
	if h.Bucket == nil {
		return bake()
	}
	taken, err := bucket.GetFiles[sandbox.Baked](ctx, h.Bucket, key, dir)
	if err == nil {
		return taken, nil
	}
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return taken, err
	}
	if taken, err = bake(); err != nil {
		return taken, err
	}
	files, err := packed.FilesOf(dir)
	if err == nil {
		err = bucket.PutFiles(ctx, h.Bucket, key, taken, files)
	}
	if err != nil {
		h.Log.Warn("A snapshot was not shared, so other workers will bake their own", "error", err)
	}
	return taken, nil
}

// discard makes the next Bake bake again.
func (h *Host) discard(ctx context.Context, tenant string, t sandbox.Template, snap *baked.Snapshot) {
	if h.Bucket != nil {
		h.logFailure("remove a snapshot from the bucket", h.Bucket.Delete(ctx, sharedKey(tenant, t, snap.Key)))
	}
	h.Snapshots.Discard(snap)
}
