-- +goose Up

-- The operator's rules for every tenant. Any change to them, to the next table or to
-- package_blocks raises revision, and serve sets applied once that is in force.
CREATE TABLE guardrails (
    single   boolean PRIMARY KEY CHECK (single),
    document bytea NOT NULL,
    revision bigint NOT NULL,
    applied  bigint NOT NULL
);
INSERT INTO guardrails VALUES (true, '{}', 0, 0);

CREATE TABLE tenant_guardrails (
    tenant_id uuid PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    document  bytea NOT NULL
);

-- An empty ecosystem or version stands for them all.
CREATE TABLE package_blocks (
    ecosystem  text NOT NULL,
    name       text NOT NULL,
    version    text NOT NULL,
    reason     text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (name, ecosystem, version)
);

-- What the registries said about a version that is in use.
CREATE TABLE package_facts (
    ecosystem   text NOT NULL,
    name        text NOT NULL,
    version     text NOT NULL,
    latest      text NOT NULL,
    -- Lists in JSON: who maintained the package when this version was first checked, and now.
    known       text NOT NULL,
    maintainers text NOT NULL,
    failure     text NOT NULL,
    checked_at  timestamptz NOT NULL,
    PRIMARY KEY (ecosystem, name, version)
);

CREATE TABLE rollouts (
    id           uuid PRIMARY KEY,
    ecosystem    text NOT NULL,
    package      text NOT NULL,
    from_version text NOT NULL,
    to_version   text NOT NULL,
    status       text NOT NULL, -- preparing, failed or ready
    review       text, -- JSON, in which NUL is escaped
    lock         bytea,
    items        bytea, -- the definitions that the review shows
    created_at   timestamptz NOT NULL
);

-- The servers that a rollout changed, each with its version before and after.
CREATE TABLE rollout_servers (
    rollout_id uuid NOT NULL REFERENCES rollouts ON DELETE CASCADE,
    tenant_id  uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    server_id  uuid NOT NULL REFERENCES servers ON DELETE CASCADE,
    before     integer NOT NULL,
    after      integer NOT NULL,
    PRIMARY KEY (rollout_id, server_id)
);
CREATE INDEX ON rollout_servers (server_id);

-- +goose Down
DROP TABLE rollout_servers, rollouts, package_facts, package_blocks, tenant_guardrails, guardrails;
