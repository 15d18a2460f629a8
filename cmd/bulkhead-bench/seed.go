package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"

	"github.com/jackc/pgx/v5"

	"bulkhead/e2e/instance"
	"bulkhead/internal/seal"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/node"
)

// copySleepers gives each row of seeds the three rows of a sleeping session. They are copies of those of
// its model, which is a state that a real front stored, under new IDs.
const copySleepers = `
CREATE TEMPORARY VIEW copies AS SELECT seeds.*, encode(sha256(convert_to(session, 'UTF8')), 'hex') AS name, s.tenant_id, s.parts, b AS record, convert_from(b.resume, 'UTF8')::jsonb AS resume
	FROM seeds JOIN stored_states s ON s.id = seeds.model JOIN sandboxes b ON b.id = s.sandbox;
INSERT INTO mcp_sessions (tenant_id, name, key_id, state, last_used_at, shelved, server_id, state_bytes) SELECT m.tenant_id, c.name, m.key_id, m.state, m.last_used_at, true, m.server_id, m.state_bytes
	FROM copies c JOIN mcp_sessions m ON (m.tenant_id, m.name) = (c.tenant_id, resume #>> '{scope,session}');
INSERT INTO sandboxes SELECT changed.* FROM copies, jsonb_populate_record(record, jsonb_build_object('id', sandbox, 'session_hash', convert_to(copies.name, 'UTF8'), 'resume',
	convert_to(jsonb_set(jsonb_set(resume, '{scope,session}', to_jsonb(copies.name)), '{upstream,state_id}', to_jsonb(copies.state))::text, 'UTF8'))) changed;
INSERT INTO stored_states (tenant_id, id, volume, sandbox, parts, sealed) SELECT tenant_id, state, volume, sandbox, parts, sealed FROM copies`

// seed brings the sleepers to n, if there are fewer. It writes them to the database while the fronts are stopped, and
// the fronts then take them up as they do any that an earlier front shelved.
func (c *crowd) seed(ctx context.Context, n int) error {
	if len(c.sleepers) >= n {
		return nil
	}
	if err := c.Stop(); err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, c.databaseURL)
	if err != nil {
		return err
	}
	if err := errors.Join(c.writeSeeds(ctx, conn, n), conn.Close(ctx)); err != nil {
		return err
	}
	if err := c.mend(ctx); err != nil {
		return err
	}
	return errors.Join(c.findFronts(ctx), c.awaitAllAsleep(ctx))
}

func (c *crowd) writeSeeds(ctx context.Context, conn *pgx.Conn, n int) error {
	models := map[string]node.Ref{}
	var slug string
	var model node.Ref
	rows, _ := conn.Query(ctx, `SELECT slug, t.id::text, min(s.id) FROM tenants t JOIN stored_states s ON s.tenant_id = t.id GROUP BY 1, 2`)
	_, errModels := pgx.ForEachRow(rows, []any{&slug, &model.Tenant, &model.ID}, func() error {
		models[slug] = model
		return nil
	})
	key, errKey := seal.New(c.StoreKey)
	_, err := conn.Exec(ctx, `CREATE TEMPORARY TABLE seeds (model text, session text, sandbox text, state text, volume text, sealed bytea)`)
	if err := errors.Join(errModels, errKey, err); err != nil {
		return err
	}
	next := func(int) ([]any, error) {
		i, session := len(c.sleepers), rand.Text()
		t := c.teamOf(i)
		c.sleepers = append(c.sleepers, instance.Rejoin(t.MCPURL(sleepersServer), t.sleepersKey, session))
		state, volume, err := c.fleet.Seed(models[t.Slug], noteOf(i))
		described, _ := json.Marshal(state) // Plain data.
		return []any{models[t.Slug].ID, session, state.Sandbox, state.ID, volume, key.Seal(bucket.StateKey(state.Ref), described)}, err
	}
	if _, err := conn.CopyFrom(ctx, pgx.Identifier{"seeds"}, []string{"model", "session", "sandbox", "state", "volume", "sealed"}, pgx.CopyFromSlice(n-len(c.sleepers), next)); err != nil {
		return err
	}
	// Autovacuum and a checkpoint would otherwise come during the timing.
	for _, sql := range []string{"ANALYZE", copySleepers, "VACUUM ANALYZE", "CHECKPOINT"} {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}
