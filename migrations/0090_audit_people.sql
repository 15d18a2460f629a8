-- +goose Up

-- person is the address of the one whose key made the request. continues marks a request
-- that only brought a running call the answers that it had asked for.
ALTER TABLE audit_records ADD COLUMN person text NOT NULL DEFAULT '', ADD COLUMN continues boolean NOT NULL DEFAULT false;

-- +goose Down
ALTER TABLE audit_records DROP COLUMN person, DROP COLUMN continues;
