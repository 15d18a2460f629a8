-- +goose Up
-- The last report of the servers in each computer's clients.
CREATE TABLE computers (
    tenant_id   uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    -- It is a person's ID, or that of a key which is not personal. Nobody else replaces the report.
    reporter_id uuid NOT NULL,
    name        text NOT NULL,
    account_id  uuid REFERENCES accounts ON DELETE CASCADE,
    reporter    text NOT NULL,
    servers     jsonb NOT NULL,
    size        integer NOT NULL,
    reported_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, reporter_id, name)
);
