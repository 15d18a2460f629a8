-- +goose Up

-- request_key is a hash of the caller and its idempotency key, and request_hash one
-- of what it asked for.
CREATE TABLE api_sandboxes (
    id           text COLLATE "C" PRIMARY KEY,
    tenant_id    uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    key_id       text NOT NULL,
    key_name     text NOT NULL,
    template     text NOT NULL,
    snapshot_id  text NOT NULL,
    parent_id    text NOT NULL,
    driver       text NOT NULL,
    limits       jsonb NOT NULL,
    egress       jsonb NOT NULL,
    rules        jsonb NOT NULL, -- egress, with @packages resolved
    state        text NOT NULL,
    state_id     text NOT NULL,  -- of the runtime's state, while it is paused
    end_reason   text NOT NULL,
    request_key  text NOT NULL,
    request_hash text NOT NULL,
    created_at   timestamptz NOT NULL,
    expires_at   timestamptz NOT NULL,
    ended_at     timestamptz
);
CREATE INDEX api_sandboxes_request ON api_sandboxes (tenant_id, request_key);
CREATE INDEX api_sandboxes_ended ON api_sandboxes (ended_at);

CREATE TABLE sandbox_snapshots (
    id           text COLLATE "C" PRIMARY KEY,
    tenant_id    uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    key_id       text NOT NULL,
    name         text NOT NULL,
    sandbox_id   text NOT NULL,
    template     text NOT NULL,
    driver       text NOT NULL,
    limits       jsonb NOT NULL,
    state_id     text NOT NULL,
    request_key  text NOT NULL,
    request_hash text NOT NULL,
    created_at   timestamptz NOT NULL
);
CREATE INDEX sandbox_snapshots_request ON sandbox_snapshots (tenant_id, request_key);

ALTER TABLE api_keys ADD COLUMN scopes jsonb;
ALTER TABLE servers ADD COLUMN previews jsonb;

-- +goose Down
ALTER TABLE servers DROP COLUMN previews;
ALTER TABLE api_keys DROP COLUMN scopes;
DROP TABLE sandbox_snapshots, api_sandboxes;
