-- +goose Up
ALTER TABLE tenants ADD COLUMN suspended_at timestamptz;

ALTER TABLE memberships DROP CONSTRAINT memberships_role_check,
    ADD CHECK (role IN ('viewer', 'member', 'approver', 'admin', 'owner'));

-- An account made by single sign-on has '' as its password hash.
ALTER TABLE accounts
    ADD COLUMN sso_identity text UNIQUE, -- the issuer and the subject
    ADD COLUMN sso_groups   jsonb NOT NULL DEFAULT '[]',
    ADD COLUMN sso_until    timestamptz, -- when those groups stop counting
    ADD COLUMN reset_hash   bytea UNIQUE,
    ADD COLUMN reset_until  timestamptz;

-- A personal key ends when its person may no longer have one.
ALTER TABLE api_keys ADD COLUMN account_id uuid REFERENCES accounts, ADD COLUMN owner text NOT NULL DEFAULT '';

CREATE TABLE invitations (
    id         uuid PRIMARY KEY,
    tenant_id  uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    email      text NOT NULL,
    role       text NOT NULL,
    token_hash bytea NOT NULL UNIQUE,
    invited_by uuid NOT NULL REFERENCES accounts ON DELETE CASCADE,
    expires_at timestamptz NOT NULL,
    UNIQUE (tenant_id, email)
);

CREATE TABLE group_roles (
    tenant_id uuid NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name      text NOT NULL,
    role      text NOT NULL CHECK (role IN ('viewer', 'member', 'approver', 'admin')),
    PRIMARY KEY (tenant_id, name)
);

-- Each person's highest role in each tenant, and where it comes from. The operator owns
-- a tenant that has no owner, such as one made on the command line.
CREATE VIEW team_roles AS
SELECT DISTINCT ON (tenant_id, account_id) tenant_id, account_id, role, source, via_group
FROM (
    SELECT tenant_id, account_id, role, 'direct' AS source, '' AS via_group FROM memberships
    UNION ALL
    SELECT g.tenant_id, a.id, g.role, 'group', g.name FROM group_roles g JOIN accounts a ON a.sso_until > now() AND jsonb_exists(a.sso_groups, g.name)
    UNION ALL
    SELECT t.id, a.id, 'owner', 'operator', '' FROM tenants t JOIN accounts a ON a.operator
    WHERE NOT EXISTS (SELECT FROM memberships WHERE tenant_id = t.id AND role = 'owner')
) AS every_role
ORDER BY tenant_id, account_id, array_position(ARRAY['owner', 'admin', 'approver', 'member', 'viewer'], role), source, via_group;
