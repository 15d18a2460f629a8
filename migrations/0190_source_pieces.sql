-- +goose Up
-- Large files are stored apart from their source, end to end, in pieces that one query can carry cheaply.
ALTER TABLE server_sources ADD COLUMN apart_bytes bigint NOT NULL DEFAULT 0;

CREATE TABLE server_source_pieces (
    tenant_id uuid NOT NULL,
    source_id bigint NOT NULL REFERENCES server_sources (id) ON DELETE CASCADE,
    number    integer NOT NULL,
    content   bytea NOT NULL,
    PRIMARY KEY (source_id, number)
);
