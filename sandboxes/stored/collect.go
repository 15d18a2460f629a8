package stored

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

// keepSnapshots is when a baked snapshot goes even though its server is still there, since its class
// of CPU or its release may not be. A worker that then lacks it bakes again.
const keepSnapshots = 30 * 24 * time.Hour

// Tenants lists the IDs of every shard's.
func (x Index) Tenants(ctx context.Context) ([]string, error) {
	rows, _ := x.DB.Query(ctx, `SELECT id::text FROM tenants`)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// Collect deletes the objects of the shard's tenants, deleted ones too, that were written before cutoff and
// that nothing needs. keep has the templates that are in use, by tenant.
func (x Index) Collect(ctx context.Context, keep map[string][]sandbox.Template, cutoff time.Time) error {
	tenants, err := x.Bucket.Tenants(ctx)
	for _, tenant := range tenants {
		if x.Shard.Has(tenant) {
			err = errors.Join(err, x.collectTenant(ctx, tenant, keep[tenant], cutoff))
		}
	}
	return err
}

func (x Index) collectTenant(ctx context.Context, tenant string, keep []sandbox.Template, cutoff time.Time) error {
	objects, err := x.Bucket.List(ctx, bucket.TenantPrefix(tenant))
	if err != nil {
		return err
	}
	var states, versions []string
	var mayDrop bool
	err = x.DB.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM stored_states WHERE tenant_id = $1), ARRAY(SELECT version FROM stored_folders WHERE tenant_id = $1), `+noBackup, tenant).Scan(&states, &versions, &mayDrop)
	if !mayDrop {
		return err
	}
	for _, id := range states {
		delete(objects, bucket.StateKey(node.Ref{Tenant: tenant, ID: id}))
	}
	for _, version := range versions {
		delete(objects, bucket.FolderKey(tenant, version))
	}
	templates := map[string]bool{}
	for _, t := range keep {
		templates[bucket.SnapshotsOf(tenant, t)] = true
	}
	for key, written := range objects {
		if err == nil && written.Before(cutoff) && (!templates[path.Dir(key)+"/"] || time.Since(written) > keepSnapshots) {
			err = x.Bucket.Delete(ctx, key)
		}
	}
	return err
}

// CollectParts deletes the parts that no state needs, that are not among all tenants' layers, and that no
// worker has marked since cutoff.
func (x Index) CollectParts(ctx context.Context, layers []string, cutoff time.Time) error {
	objects, err := x.Bucket.List(ctx, bucket.PartsPrefix)
	if err != nil {
		return err
	}
	var needed []string
	var mayDrop bool
	err = x.DB.QueryRow(ctx, `SELECT ARRAY(SELECT DISTINCT unnest(parts) FROM stored_states), `+noBackup).Scan(&needed, &mayDrop)
	if !mayDrop {
		return err
	}
	for _, digest := range slices.Concat(needed, layers) {
		delete(objects, bucket.PartsPrefix+digest)
		delete(objects, bucket.PartsPrefix+digest+bucket.UsedSuffix)
	}
	for key, written := range objects {
		part := strings.TrimSuffix(key, bucket.UsedSuffix)
		if err != nil || !written.Before(cutoff) {
			continue
		}
		// The mark is read at the last moment, since a sandbox may be going to sleep on the part.
		if written, err = x.Bucket.Written(ctx, part+bucket.UsedSuffix); errors.Is(err, bucket.ErrMissing) || err == nil && written.Before(cutoff) {
			err = x.Bucket.Delete(ctx, key)
		}
	}
	return err
}
