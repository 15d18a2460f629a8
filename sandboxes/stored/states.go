package stored

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
)

// State is one in the bucket.
type State struct {
	node.State
	// Volume is that of the worker that wrote it, which may still have a copy.
	Volume string
}

// Expect comes before a state is written, so that the next front looks for it if this one dies.
func (x Index) Expect(ctx context.Context, ref node.Ref, sandboxID, volume string) error {
	_, err := x.DB.Exec(ctx, `INSERT INTO stored_states (tenant_id, id, sandbox, volume) VALUES ($1, $2, $3, $4)`, ref.Tenant, ref.ID, sandboxID, volume)
	return err
}

// Add records a state that the bucket has.
func (x Index) Add(ctx context.Context, s State) error {
	folder := cmp.Or(s.Folder, &node.Folder{})
	_, err := x.DB.Exec(ctx, `INSERT INTO stored_states VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
		ON CONFLICT (tenant_id, id) DO UPDATE SET owner = $5, scope = $6, parts = $7, sealed = $8`,
		s.Tenant, s.ID, s.Volume, s.Sandbox, folder.Owner, folder.Scope, slices.AppendSeq([]string{}, maps.Values(s.Parts)), x.Bucket.Describe(s.State))
	return err
}

// States lists the shard's, but for those of shelved sessions, which no front needs to look at as it starts.
func (x Index) States(ctx context.Context) ([]State, error) {
	return x.states(ctx, x.Shard.Where("tenant_id")+` AND NOT EXISTS (SELECT FROM sandboxes b JOIN mcp_sessions m ON m.tenant_id = b.tenant_id AND m.name = encode(b.session_hash, 'escape')
		WHERE b.id = stored_states.sandbox AND b.tenant_id = stored_states.tenant_id AND b.ended_at IS NULL AND m.shelved)`)
}

// Written lists all of the shard's but those that are only expected. It changes nothing.
func (x Index) Written(ctx context.Context) ([]State, error) {
	return x.states(ctx, `sealed IS NOT NULL AND `+x.Shard.Where("tenant_id"))
}

// State returns the zero value if there is no such state.
func (x Index) State(ctx context.Context, ref node.Ref) (s State, _ error) {
	found, err := x.states(ctx, `tenant_id = $1 AND id = $2`, ref.Tenant, ref.ID)
	if len(found) > 0 {
		s = found[0]
	}
	return s, err
}

// StatesOf lists those that a sandbox sleeps in.
func (x Index) StatesOf(ctx context.Context, sandboxRef node.Ref) ([]State, error) {
	return x.states(ctx, `tenant_id = $1 AND sandbox = $2`, sandboxRef.Tenant, sandboxRef.ID)
}

// states asks the bucket about each that was only expected, and leaves out those that never came.
func (x Index) states(ctx context.Context, condition string, args ...any) (all []State, err error) {
	var expected []State
	var s State
	var sealed []byte
	rows, _ := x.DB.Query(ctx, `SELECT tenant_id::text, id, volume, sealed FROM stored_states WHERE `+condition, args...)
	_, err = pgx.ForEachRow(rows, []any{&s.Tenant, &s.ID, &s.Volume, &sealed}, func() error {
		if sealed == nil {
			expected = append(expected, s)
			return nil
		}
		described, err := x.Bucket.Described(s.Ref, sealed)
		all = append(all, State{described, s.Volume})
		return err
	})
	for _, s := range expected {
		if err != nil {
			break
		}
		err = x.Bucket.GetState(ctx, s.Ref, func(described node.State, _ io.Reader) error {
			all = append(all, State{described, s.Volume})
			return x.Add(ctx, all[len(all)-1])
		})
		if errors.Is(err, bucket.ErrMissing) {
			_, _, err = x.Take(ctx, s.Ref)
		}
	}
	return all, err
}

// Take deletes a state, and reports whether it was there. That is true for only one caller.
func (x Index) Take(ctx context.Context, ref node.Ref) (volume string, found bool, err error) {
	var mayDrop bool
	err = x.DB.QueryRow(ctx, `DELETE FROM stored_states WHERE tenant_id = $1 AND id = $2 RETURNING volume, `+noBackup, ref.Tenant, ref.ID).Scan(&volume, &mayDrop)
	if errors.Is(err, pgx.ErrNoRows) {
		return "", false, nil
	}
	if mayDrop {
		x.drop(bucket.StateKey(ref))
	}
	return volume, err == nil, err
}
