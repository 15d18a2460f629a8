-- +goose Up

-- These tables are empty on one host. A backup leaves them out, and has what they stand for as files.

CREATE TABLE fronts (
    address    text PRIMARY KEY, -- where other fronts reach it
    run        text NOT NULL,    -- new at each start
    name       text NOT NULL,
    release    text NOT NULL,
    leaving    boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

-- The lease of each shard of the tenants.
CREATE TABLE shards (
    name       text PRIMARY KEY,
    epoch      bigint NOT NULL DEFAULT 0,
    run        text NOT NULL DEFAULT '', -- of the front that has it
    expires_at timestamptz NOT NULL DEFAULT '-infinity'
);

-- What one host keeps in its data folder, in sealed pieces: each shard's journals, and with no shard the keys.
CREATE TABLE shard_files (
    shard  text NOT NULL,
    path   text NOT NULL,
    start  bigint NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (shard, path, start)
);
ALTER TABLE shard_files ALTER sealed SET STORAGE EXTERNAL;

-- What a front or a command asks of the front that has a shard.
CREATE TABLE errands (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    shard      text NOT NULL,
    kind       text NOT NULL,
    sealed     bytea NOT NULL,
    reply      bytea,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX errands_waiting ON errands (shard) WHERE reply IS NULL;

-- A worker is known by its volume.
CREATE TABLE workers (
    volume    text PRIMARY KEY,
    info      jsonb NOT NULL,
    joined_at timestamptz NOT NULL
);

-- A state in the bucket may wake only while it has a row, and whoever wakes it deletes that.
CREATE TABLE stored_states (
    tenant_id uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    id        text NOT NULL,
    volume    text NOT NULL, -- of the worker that may still have a copy
    sandbox   text NOT NULL DEFAULT '',
    owner     text NOT NULL DEFAULT '', -- with scope, its data folder
    scope     text NOT NULL DEFAULT '',
    parts     text[] NOT NULL DEFAULT '{}',
    sealed    bytea, -- its description, or null while it is being written
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX stored_states_of_sandbox ON stored_states (tenant_id, sandbox);

CREATE TABLE stored_folders (
    tenant_id uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    owner     text NOT NULL,
    scope     text NOT NULL,
    version   text NOT NULL,    -- the newest in the bucket
    empty     boolean NOT NULL, -- the bucket has none yet
    holder    text NOT NULL,    -- the volume that may have a newer copy
    bytes     bigint NOT NULL,
    PRIMARY KEY (tenant_id, owner, scope)
);
CREATE INDEX stored_folders_held ON stored_folders (holder) WHERE holder <> '';

-- Any front finds the tenant of a preview's host by this.
CREATE INDEX preview_links_by_sandbox ON preview_links (sandbox_id);
