-- +goose Up

ALTER TABLE servers ADD COLUMN sleep_seconds integer NOT NULL DEFAULT 300;
-- What the version presented to the last build that succeeded, in its own JSON.
ALTER TABLE server_versions ADD COLUMN pins bytea;

-- +goose Down
ALTER TABLE server_versions DROP COLUMN pins;
ALTER TABLE servers DROP COLUMN sleep_seconds;
