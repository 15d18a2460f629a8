-- +goose Up

-- The egress rules, which change without a new version, and a copy of the newest
-- version's secret bindings, which its build needs before it serves.
ALTER TABLE servers ADD COLUMN access bytea;

-- Where each server tried to go: a bounded list of totals.
CREATE TABLE server_traffic (
    server_id uuid PRIMARY KEY REFERENCES servers (id) ON DELETE CASCADE,
    tenant_id uuid NOT NULL,
    totals    bytea NOT NULL
);

-- +goose Down
DROP TABLE server_traffic;
ALTER TABLE servers DROP COLUMN access;
