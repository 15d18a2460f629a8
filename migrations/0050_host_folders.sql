-- +goose Up

-- The host's folders that the operator lets a tenant's servers have copies of.
CREATE TABLE host_folders (
    tenant_id  uuid NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    path       text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (tenant_id, path)
);

-- +goose Down
DROP TABLE host_folders;
