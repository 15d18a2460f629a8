-- +goose Up

-- Each of the operator's pages lists the tenants that have no owner. This keeps that from
-- reading every tenant. It only narrows the search: memberships still decide who has access.
ALTER TABLE tenants ADD COLUMN owned boolean NOT NULL DEFAULT false;
UPDATE tenants SET owned = true WHERE id IN (SELECT tenant_id FROM memberships WHERE role = 'owner');
CREATE INDEX tenants_ownerless ON tenants (id) WHERE NOT owned;

-- +goose StatementBegin
CREATE FUNCTION note_owner() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tenants t SET owned = NOT owned WHERE id IN (OLD.tenant_id, NEW.tenant_id)
        AND owned <> EXISTS (SELECT FROM memberships WHERE tenant_id = t.id AND role = 'owner');
    RETURN NULL;
END
$$;
-- +goose StatementEnd
CREATE TRIGGER note_owner AFTER INSERT OR UPDATE OR DELETE ON memberships FOR EACH ROW EXECUTE FUNCTION note_owner();

CREATE OR REPLACE VIEW team_roles AS
SELECT DISTINCT ON (tenant_id, account_id) tenant_id, account_id, role, source, via_group
FROM (
    SELECT tenant_id, account_id, role, 'direct' AS source, '' AS via_group FROM memberships
    UNION ALL
    SELECT g.tenant_id, a.id, g.role, 'group', g.name FROM group_roles g JOIN accounts a ON a.sso_until > now() AND jsonb_exists(a.sso_groups, g.name)
    UNION ALL
    SELECT t.id, a.id, 'owner', 'operator', '' FROM tenants t JOIN accounts a ON a.operator
    WHERE NOT t.owned AND NOT EXISTS (SELECT FROM memberships WHERE tenant_id = t.id AND role = 'owner')
) AS every_role
ORDER BY tenant_id, account_id, array_position(ARRAY['owner', 'admin', 'approver', 'member', 'viewer'], role), source, via_group;
