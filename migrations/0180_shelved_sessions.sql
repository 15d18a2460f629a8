-- +goose Up
-- A shelved session is in no front's memory, and nor are its sandboxes. The other columns repeat
-- what its state says, and are right whenever it is shelved.
ALTER TABLE mcp_sessions
    ADD COLUMN shelved     boolean NOT NULL DEFAULT false,
    ADD COLUMN server_id   text NOT NULL DEFAULT '',
    ADD COLUMN token_id    text NOT NULL DEFAULT '',
    ADD COLUMN state_bytes integer NOT NULL DEFAULT 0;
CREATE INDEX sandboxes_of_sessions ON sandboxes (tenant_id, session_hash) WHERE ended_at IS NULL;

-- +goose Down
DROP INDEX sandboxes_of_sessions;
ALTER TABLE mcp_sessions DROP COLUMN shelved, DROP COLUMN server_id, DROP COLUMN token_id, DROP COLUMN state_bytes;
