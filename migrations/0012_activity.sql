-- +goose Up

-- The audit trail's totals for each hour, so that a page need not read its records.
CREATE TABLE audit_totals (
    tenant_id uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    hour      timestamptz NOT NULL,
    server    text NOT NULL,
    -- ok, error or denied for a call, and blocked for egress.
    result    text NOT NULL,
    -- A call took about 2^(bucket/4) microseconds.
    bucket    smallint NOT NULL,
    count     bigint NOT NULL,
    PRIMARY KEY (tenant_id, hour, server, result, bucket)
);

-- +goose Down
DROP TABLE audit_totals;
