package tenants

import (
	"context"
	"fmt"
	"slices"
)

// HasOtherApprover reports whether anyone but the account may decide on a tenant's held
// calls. Someone whose group is not confirmed counts, since signing in confirms it.
func (t *Teams) HasOtherApprover(ctx context.Context, tenantID, accountID string) (found bool, err error) {
	err = t.store.db.WithContext(ctx).Raw(`SELECT EXISTS (SELECT FROM (
			SELECT account_id, role FROM team_roles WHERE tenant_id = ? UNION ALL SELECT account_id, role FROM group_members WHERE tenant_id = ?
		) AS everyone WHERE account_id <> ? AND role IN ?)`, tenantID, tenantID, accountID, MemberRoles[slices.Index(MemberRoles, RoleApprover):]).Scan(&found).Error
	if err != nil {
		return false, fmt.Errorf("look for another approver: %w", err)
	}
	return found, nil
}
