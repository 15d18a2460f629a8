-- +goose Up

-- setup has the shell and the variables of a sandbox's commands.
ALTER TABLE api_sandboxes
    ADD COLUMN setup       jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN metadata    jsonb NOT NULL DEFAULT '{}',
    ADD COLUMN secrets     jsonb NOT NULL DEFAULT '[]',
    ADD COLUMN on_ttl      text NOT NULL DEFAULT 'kill',
    ADD COLUMN ttl_seconds integer NOT NULL DEFAULT 900;
ALTER TABLE sandbox_snapshots ADD COLUMN setup jsonb NOT NULL DEFAULT '{}';

CREATE TABLE sandbox_templates (
    tenant_id  uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name       text COLLATE "C" NOT NULL,
    definition jsonb NOT NULL,
    build_id   text NOT NULL,
    status     text NOT NULL,
    failure    jsonb,
    log        text NOT NULL,
    lock       jsonb NOT NULL,
    built      jsonb, -- the last build that worked, with its own definition and lock
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

-- +goose Down
DROP TABLE sandbox_templates;
ALTER TABLE sandbox_snapshots DROP COLUMN setup;
ALTER TABLE api_sandboxes DROP COLUMN setup, DROP COLUMN metadata, DROP COLUMN secrets, DROP COLUMN on_ttl, DROP COLUMN ttl_seconds;
