package stored

import (
	"context"
	"crypto/rand"

	"github.com/jackc/pgx/v5"

	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
)

// Folder is a data folder.
type Folder struct {
	Tenant string
	node.Folder
	// Version is the newest in the bucket, and Holder the volume that may have a newer copy.
	Version node.FolderVersion
	Holder  string
	// Bytes is what that version takes on a worker's disk.
	Bytes int64
}

const folderColumns = `tenant_id::text, owner, scope, version, empty, holder, bytes`

func (x Index) folders(ctx context.Context, query string, args ...any) ([]Folder, error) {
	rows, _ := x.DB.Query(ctx, query, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (f Folder, err error) {
		err = row.Scan(&f.Tenant, &f.Owner, &f.Scope, &f.Version.ID, &f.Version.Empty, &f.Holder, &f.Bytes)
		return f, err
	})
}

// Folder returns a new and empty one, which Save records, if there is none.
func (x Index) Folder(ctx context.Context, tenant string, f node.Folder) (_ Folder, found bool, _ error) {
	all, err := x.folders(ctx, `SELECT `+folderColumns+` FROM stored_folders WHERE tenant_id = $1 AND owner = $2 AND scope = $3`, tenant, f.Owner, f.Scope)
	if len(all) > 0 {
		return all[0], true, nil
	}
	return Folder{Tenant: tenant, Folder: f, Version: node.FolderVersion{ID: rand.Text(), Empty: true}}, false, err
}

// FoldersOf lists an owner's.
func (x Index) FoldersOf(ctx context.Context, tenant, owner string) ([]Folder, error) {
	return x.folders(ctx, `SELECT `+folderColumns+` FROM stored_folders WHERE tenant_id = $1 AND owner = $2`, tenant, owner)
}

// Folders lists the shard's.
func (x Index) Folders(ctx context.Context) ([]Folder, error) {
	return x.folders(ctx, `SELECT `+folderColumns+` FROM stored_folders WHERE `+x.Shard.Where("tenant_id"))
}

// Held lists those of the shard's that have a Holder.
func (x Index) Held(ctx context.Context) ([]Folder, error) {
	return x.folders(ctx, `SELECT `+folderColumns+` FROM stored_folders WHERE holder <> '' AND `+x.Shard.Where("tenant_id"))
}

// Save records a folder as it is now, and deletes the version that this replaces.
func (x Index) Save(ctx context.Context, f Folder) error {
	var replaced *string
	var mayDrop bool
	err := x.DB.QueryRow(ctx, `INSERT INTO stored_folders VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (tenant_id, owner, scope) DO UPDATE SET version = $4, empty = $5, holder = $6, bytes = $7
		RETURNING (SELECT version FROM stored_folders WHERE tenant_id = $1 AND owner = $2 AND scope = $3 AND version <> $4 AND NOT empty), `+noBackup,
		f.Tenant, f.Owner, f.Scope, f.Version.ID, f.Version.Empty, f.Holder, f.Bytes).Scan(&replaced, &mayDrop)
	if replaced != nil && mayDrop {
		x.drop(bucket.FolderKey(f.Tenant, *replaced))
	}
	return err
}

// Move gives a folder that has no Holder to another scope.
func (x Index) Move(ctx context.Context, f Folder, scope string) error {
	_, err := x.DB.Exec(ctx, `UPDATE stored_folders SET scope = $4 WHERE tenant_id = $1 AND owner = $2 AND scope = $3`, f.Tenant, f.Owner, f.Scope, scope)
	return err
}

// Delete removes a folder that is there.
func (x Index) Delete(ctx context.Context, f Folder) error {
	var mayDrop bool
	err := x.DB.QueryRow(ctx, `DELETE FROM stored_folders WHERE tenant_id = $1 AND owner = $2 AND scope = $3 RETURNING `+noBackup, f.Tenant, f.Owner, f.Scope).Scan(&mayDrop)
	if mayDrop {
		x.drop(bucket.FolderKey(f.Tenant, f.Version.ID))
	}
	return err
}
