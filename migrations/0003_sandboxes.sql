-- +goose Up

-- server_id and key_id are not foreign keys: a record outlives both.
CREATE TABLE sandboxes (
    id               text PRIMARY KEY,
    tenant_id        uuid NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    server_id        uuid NOT NULL,
    server           text NOT NULL,
    version          integer NOT NULL,
    driver           text NOT NULL,
    warm             boolean NOT NULL,
    state            text NOT NULL, -- running or ended
    session_hash     bytea NOT NULL, -- SHA-256 of the MCP session's id
    key_id           uuid NOT NULL,
    key_name         text NOT NULL,
    client           text NOT NULL,
    revision         text NOT NULL,
    handshake_params bytea,
    handshake_result bytea,
    requests         bigint NOT NULL,
    end_reason       text NOT NULL,
    stderr           text NOT NULL,
    created_at       timestamptz NOT NULL,
    last_used_at     timestamptz NOT NULL,
    ended_at         timestamptz
);
CREATE INDEX ON sandboxes (tenant_id, server_id, ended_at DESC);
CREATE INDEX ON sandboxes (ended_at);

-- +goose Down
DROP TABLE sandboxes;
