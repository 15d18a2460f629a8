-- +goose Up

ALTER TABLE servers
    -- These three change without a new version.
    ADD COLUMN pinning  text NOT NULL DEFAULT 'enforce',
    ADD COLUMN sampling boolean NOT NULL DEFAULT false,
    ADD COLUMN private  boolean NOT NULL DEFAULT false,
    -- Set once a version has been taken on trust or released. Whatever differs from
    -- then on waits for a person.
    ADD COLUMN trusted  boolean NOT NULL DEFAULT false;

-- How its last build ended, which outlasts that build's row.
ALTER TABLE server_versions ADD COLUMN status text NOT NULL DEFAULT '';

-- Each tool, prompt and set of instructions that a server has presented.
CREATE TABLE server_items (
    tenant_id   uuid NOT NULL,
    server_id   uuid NOT NULL REFERENCES servers (id) ON DELETE CASCADE,
    digest      text NOT NULL,
    kind        text NOT NULL, -- tool, prompt or instructions
    name        bytea NOT NULL,
    body        bytea NOT NULL, -- the server's own JSON
    runs_code   boolean NOT NULL,
    findings    bytea,
    version     integer NOT NULL, -- the version that presented it
    seen_at     timestamptz NOT NULL,
    accepted_at timestamptz,   -- NULL while it waits
    accepted_by text NOT NULL, -- a person's address, or empty if taken on trust
    PRIMARY KEY (server_id, digest)
);

-- +goose Down
DROP TABLE server_items;
ALTER TABLE server_versions DROP COLUMN status;
ALTER TABLE servers DROP COLUMN pinning, DROP COLUMN sampling, DROP COLUMN private, DROP COLUMN trusted;
