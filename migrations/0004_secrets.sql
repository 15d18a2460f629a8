-- +goose Up

-- sealed is encrypted under the master key, and bound to its tenant and name.
-- A secret's hosts are inside it, so that writing to the database can't redirect a value.
CREATE TABLE secrets (
    tenant_id    uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name         text NOT NULL,
    sealed       bytea NOT NULL,
    created_at   timestamptz NOT NULL,
    updated_at   timestamptz NOT NULL,
    last_used_at timestamptz,
    rotate_by    timestamptz,
    PRIMARY KEY (tenant_id, name)
);

-- Keys that Bulkhead makes for a tenant, such as its certificate authority.
CREATE TABLE tenant_keys (
    tenant_id uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name      text NOT NULL,
    sealed    bytea NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

-- +goose Down
DROP TABLE tenant_keys, secrets;
