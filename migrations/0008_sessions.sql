-- +goose Up

-- A session is apart from the sandbox that serves it, which may be shared or asleep.
CREATE TABLE mcp_sessions (
    tenant_id    uuid NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    name         text NOT NULL, -- derived from the session's id, which is never stored
    key_id       uuid NOT NULL,
    state        bytea NOT NULL,
    last_used_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

ALTER TABLE sandboxes
    ALTER COLUMN session_hash DROP NOT NULL, -- a shared sandbox has none
    DROP COLUMN handshake_params,
    DROP COLUMN handshake_result,
    ADD COLUMN resume bytea; -- set while the state is asleep

-- +goose Down
ALTER TABLE sandboxes
    DROP COLUMN resume,
    ADD COLUMN handshake_params bytea,
    ADD COLUMN handshake_result bytea;
DROP TABLE mcp_sessions;
