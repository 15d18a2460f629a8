-- +goose Up

-- mac covers every other column, and the mac of the tenant's record before it.
CREATE TABLE audit_records (
    tenant_id   uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    seq         bigint NOT NULL,
    at          timestamptz NOT NULL,
    kind        text NOT NULL,
    actor_type  text NOT NULL,
    actor_id    text NOT NULL,
    actor       text NOT NULL,
    server      text NOT NULL,
    version     integer NOT NULL,
    sandbox     text NOT NULL,
    method      text NOT NULL,
    tool        text NOT NULL,
    args        text NOT NULL,
    args_bytes  bigint NOT NULL,
    decision    text NOT NULL,
    rule        text NOT NULL,
    outcome     text NOT NULL,
    detail      text NOT NULL,
    duration_us bigint NOT NULL,
    repeats     bigint NOT NULL,
    mac         bytea NOT NULL,
    PRIMARY KEY (tenant_id, seq)
);
CREATE INDEX audit_records_time ON audit_records (tenant_id, at);
CREATE INDEX audit_records_server ON audit_records (tenant_id, server, seq);
-- Nearly all records are allowed calls, and people look for the others.
CREATE INDEX audit_records_rare ON audit_records (tenant_id, seq) WHERE kind <> 'call' OR decision <> 'allow';

-- +goose Down
DROP TABLE audit_records;
