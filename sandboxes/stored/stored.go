// Package stored is a cluster's record, in PostgreSQL, of what its bucket holds and of which worker has
// anything newer.
//
// It promises that a state wakes once, that a data folder has one newest copy, and that no object is
// deleted while a row names it or a backup may need it.
package stored

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"bulkhead/internal/shard"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
)

// Index is safe for concurrent use. Only the front that has a tenant changes that tenant's rows.
type Index struct {
	// DB is a pool, or a backup's transaction.
	DB interface {
		Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
		QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	}
	Bucket *bucket.Bucket
	Shard  shard.Shard
}

// noBackup is true, in a statement, if no backup has begun, nor will before that commits.
const noBackup = `pg_try_advisory_xact_lock_shared(hashtext('bulkhead backup'))`

// HoldObjects keeps every object in the bucket for as long as a connection lasts.
func HoldObjects(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `SELECT pg_advisory_lock(hashtext('bulkhead backup'))`)
	return err
}

const deletePatience = 10 * time.Second

// drop deletes in the background an object whose row has just gone. Collect does what this fails to.
func (x Index) drop(key string) {
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), deletePatience)
		defer cancel()
		_ = x.Bucket.Delete(ctx, key)
	}()
}

// Worker is one that has been part of the cluster.
type Worker struct {
	node.Info
	JoinedAt time.Time
	// Folders counts the data folders whose newest copy it has.
	Folders int
}

// Joined notes a worker that has just begun a session.
func (x Index) Joined(ctx context.Context, info node.Info) error {
	_, err := x.DB.Exec(ctx, `INSERT INTO workers VALUES ($1, $2, now()) ON CONFLICT (volume) DO UPDATE SET info = $2, joined_at = now()`, info.Volume, info)
	return err
}

// Workers lists them, the latest to join first.
func (x Index) Workers(ctx context.Context) ([]Worker, error) {
	rows, _ := x.DB.Query(ctx, `SELECT info, joined_at, (SELECT count(*) FROM stored_folders WHERE holder = volume AND holder <> '') FROM workers ORDER BY joined_at DESC`)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (w Worker, err error) {
		err = row.Scan(&w.Info, &w.JoinedAt, &w.Folders)
		return w, err
	})
}

// Forget gives up a worker's volume. Its data folders go back to their copies in the bucket, and the
// sandboxes that slept on the newer ones can no longer wake. It returns those folders.
func (x Index) Forget(ctx context.Context, volume string) ([]Folder, error) {
	return x.folders(ctx, `WITH gone AS (DELETE FROM workers WHERE volume = $1),
		lost AS (UPDATE stored_folders SET holder = '' WHERE holder = $1 AND holder <> '' RETURNING *),
		outdated AS (DELETE FROM stored_states s USING lost WHERE (s.tenant_id, s.owner, s.scope, s.volume) = (lost.tenant_id, lost.owner, lost.scope, $1))
		SELECT `+folderColumns+` FROM lost`, volume)
}
