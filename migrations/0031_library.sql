-- +goose Up

-- The catalog beyond its built-in entries. It is the operator's, and the same for every tenant.
CREATE TABLE library_entries (
    id      text COLLATE "C" PRIMARY KEY,
    origin  text NOT NULL, -- 'operator', or a registry's URL
    words   text NOT NULL, -- what a search looks in, in lower case
    summary bytea NOT NULL, -- entry without its source's files
    entry   bytea NOT NULL
);

-- Copies of entries as they were approved, so that a later sync approves nothing.
CREATE TABLE library_approved (
    LIKE library_entries INCLUDING ALL,
    source_digest text NOT NULL
);

-- With its one row, tenants get only what is approved.
CREATE TABLE library_restriction (restricted boolean PRIMARY KEY CHECK (restricted));

-- +goose Down
DROP TABLE library_restriction, library_approved, library_entries;
