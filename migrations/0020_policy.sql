-- +goose Up
-- As for servers, NULL is all and [] is none.
ALTER TABLE api_keys
    ADD COLUMN tools     jsonb,
    ADD COLUMN prompts   jsonb,
    ADD COLUMN resources jsonb,
    ADD COLUMN read_only boolean NOT NULL DEFAULT false;

-- A tenant's policy is its highest version.
CREATE TABLE policies (
    tenant_id  uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    version    integer NOT NULL,
    document   text NOT NULL,
    author     text NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, version)
);

-- A person's word that a tool changes nothing. It holds while the tool's definition has this digest.
CREATE TABLE read_only_tools (
    tenant_id    uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    server_id    uuid NOT NULL REFERENCES servers ON DELETE CASCADE,
    digest       text NOT NULL,
    confirmed_by text NOT NULL,
    confirmed_at timestamptz NOT NULL,
    PRIMARY KEY (server_id, digest)
);
CREATE INDEX read_only_tools_tenant ON read_only_tools (tenant_id);

CREATE TABLE approvals (
    id         uuid PRIMARY KEY,
    tenant_id  uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    digest     bytea NOT NULL, -- of the key, the server and the request
    key_id     uuid NOT NULL,
    key_name   text NOT NULL,
    server     text NOT NULL,
    method     text NOT NULL,
    tool       text NOT NULL,
    -- Exact while the approval is open. Closing it puts masked in their place.
    arguments  text NOT NULL,
    masked     text NOT NULL,
    rule       text NOT NULL,
    status     text NOT NULL CHECK (status IN ('pending', 'approved', 'rejected', 'expired')),
    decided_by text NOT NULL,
    note       text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    decided_at timestamptz,
    -- When a call took the decision.
    used_at    timestamptz,
    closed     boolean NOT NULL
);
CREATE UNIQUE INDEX approvals_open ON approvals (tenant_id, digest) WHERE NOT closed;
CREATE INDEX approvals_tenant ON approvals (tenant_id, id);
