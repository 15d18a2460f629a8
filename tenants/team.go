package tenants

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// Limits on a team.
const (
	// MaxMembers counts direct members and open invitations.
	MaxMembers    = 5000
	MaxGroupRoles = 200
	maxGroupBytes = 512
)

// Where a role comes from.
const (
	FromMembership = "direct"
	FromGroup      = "group"
	FromOperator   = "operator"
)

// Member is a person as one tenant has them.
type Member struct {
	AccountID string     `json:"id"`
	Email     string     `json:"email"`
	Role      MemberRole `json:"role"`
	Source    string     `json:"source"`
	// ViaGroup is set if Source is FromGroup.
	ViaGroup string `json:"group,omitempty"`
}

// GroupRole gives a role to everyone in one of the identity provider's groups.
type GroupRole struct {
	Name string
	Role MemberRole
}

// Teams changes who belongs to a tenant. Each change takes the account that makes
// it, and checks that account's role in the same transaction. It is safe for
// concurrent use.
type Teams struct {
	store    *Store
	accounts *Accounts
}

// NewTeams returns the teams of the store's tenants.
func NewTeams(store *Store, accounts *Accounts) *Teams { return &Teams{store, accounts} }

func members(db *gorm.DB, tenantID string) *gorm.DB {
	return db.Table("team_roles r").Select("r.*, a.email").Joins("JOIN accounts a ON a.id = r.account_id").Where("r.tenant_id = ?", tenantID)
}

// member returns the zero value for someone who is not one.
func member(db *gorm.DB, tenantID, accountID string) (found Member, err error) {
	if isID(accountID) {
		err = members(db, tenantID).Where("r.account_id = ?", accountID).Scan(&found).Error
	}
	return found, err
}

// Members lists a tenant's people by address.
func (t *Teams) Members(ctx context.Context, tenantID string) (found []Member, err error) {
	if err := members(t.store.db.WithContext(ctx), tenantID).Order("a.email").Scan(&found).Error; err != nil {
		return nil, fmt.Errorf("list a tenant's members: %w", err)
	}
	return found, nil
}

func lockTenant(tx *gorm.DB, tenantID string) error {
	locked := tx.Exec("SELECT FROM tenants WHERE id = ? FOR NO KEY UPDATE", tenantID)
	if locked.Error == nil && locked.RowsAffected == 0 {
		return errNoTenant()
	}
	return locked.Error
}

// change runs one change at a time for a tenant, and then ends what people had only
// by a role that they have lost.
func (t *Teams) change(ctx context.Context, tenantID, by string, least MemberRole, apply func(tx *gorm.DB, actor MemberRole) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err := t.store.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := lockTenant(tx, tenantID); err != nil {
			return err
		}
		actor, err := member(tx, tenantID, by)
		if err := cmp.Or(err, actor.Role.Require(least)); err != nil {
			return err
		}
		return apply(tx, actor.Role)
	})
	if err != nil {
		return fmt.Errorf("change a team: %w", err)
	}
	return t.store.revokeOrphans(ctx)
}

func checkRole(role MemberRole) error {
	if !slices.Contains(MemberRoles, role) {
		return fault.BadField("role", "A role is viewer, member, approver, admin or owner.")
	}
	return nil
}

// SetRole changes a direct member's role, or with "" removes them. An admin may do
// that to anyone but an owner, and anyone may remove themselves. It returns the
// member as they were.
func (t *Teams) SetRole(ctx context.Context, tenantID, by, accountID string, role MemberRole) (was Member, err error) {
	least := RoleTenantAdmin
	if by == accountID && role == "" {
		least = RoleViewer
	} else if err := checkRole(cmp.Or(role, RoleViewer)); err != nil {
		return Member{}, err
	}
	err = t.change(ctx, tenantID, by, least, func(tx *gorm.DB, actor MemberRole) (err error) {
		if was, err = member(tx, tenantID, accountID); err != nil || was.AccountID == "" {
			return cmp.Or[error](err, fault.New(fault.NotFound, "member_not_found", "That person is not in this team."))
		}
		if role == RoleOwner || was.Role == RoleOwner {
			if err := actor.Require(RoleOwner); err != nil {
				return err
			}
		}
		this := tx.Table("memberships").Where("tenant_id = ? AND account_id = ?", tenantID, accountID)
		if role == "" {
			this = this.Delete(nil)
		} else {
			this = this.Update("role", role)
		}
		if this.Error != nil || this.RowsAffected == 0 {
			return cmp.Or[error](this.Error, fault.New(fault.Conflict, "not_a_direct_member", "%s has that role through a group, or as the operator, so it can't be changed here.", was.Email))
		}
		var owners int64
		if err := tx.Table("memberships").Where("tenant_id = ? AND role = ?", tenantID, RoleOwner).Count(&owners).Error; err != nil || owners > 0 || was.Role != RoleOwner || was.Source != FromMembership {
			return err
		}
		return fault.New(fault.Conflict, "last_owner", "%s is the only owner. Make someone else an owner first.", was.Email)
	})
	return was, err
}

// GroupRoles lists the groups that give a role in a tenant, by name.
func (t *Teams) GroupRoles(ctx context.Context, tenantID string) (found []GroupRole, err error) {
	if err := t.store.db.WithContext(ctx).Where("tenant_id = ?", tenantID).Order("name").Find(&found).Error; err != nil {
		return nil, fmt.Errorf("list a tenant's groups: %w", err)
	}
	return found, nil
}

func isGroupName(name string) bool {
	return name != "" && len(name) <= maxGroupBytes && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// SetGroupRole gives a group's people a role, or with "" no longer does. No group
// makes owners, so that a change at the provider can't leave a tenant without one.
func (t *Teams) SetGroupRole(ctx context.Context, tenantID, by, group string, role MemberRole) error {
	if group = strings.TrimSpace(group); !isGroupName(group) {
		return fault.BadField("group", "Give the group's name as the identity provider sends it, in up to %d bytes.", maxGroupBytes)
	}
	if role == RoleOwner || checkRole(cmp.Or(role, RoleViewer)) != nil {
		return fault.BadField("role", "A group's role is viewer, member, approver or admin.")
	}
	return t.change(ctx, tenantID, by, RoleTenantAdmin, func(tx *gorm.DB, _ MemberRole) error {
		if err := tx.Exec("DELETE FROM group_roles WHERE tenant_id = ? AND name = ?", tenantID, group).Error; err != nil || role == "" {
			return err
		}
		added := tx.Exec("INSERT INTO group_roles SELECT ?, ?, ? WHERE (SELECT count(*) FROM group_roles WHERE tenant_id = ?) < ?", tenantID, group, role, tenantID, MaxGroupRoles)
		if added.Error == nil && added.RowsAffected == 0 {
			return fault.BadField("group", "A tenant may map up to %d groups.", MaxGroupRoles)
		}
		return added.Error
	})
}

// revokeOrphans revokes the personal keys of people who may no longer have any.
func (s *Store) revokeOrphans(ctx context.Context) error {
	return s.revokeWhere(ctx, `account_id IS NOT NULL AND NOT EXISTS
		(SELECT FROM team_roles r WHERE r.tenant_id = api_keys.tenant_id AND r.account_id = api_keys.account_id AND r.role <> ?)`, RoleViewer)
}

func (s *Store) revokeWhere(ctx context.Context, condition string, values ...any) error {
	var revoked []struct{ TenantID, ID string }
	err := s.db.WithContext(ctx).Raw("UPDATE api_keys SET revoked_at = now() WHERE revoked_at IS NULL AND "+condition+" RETURNING tenant_id, id", values...).Scan(&revoked).Error
	if err != nil {
		return fmt.Errorf("revoke keys: %w", err)
	}
	for _, key := range revoked {
		s.endGrant(key.TenantID, key.ID)
	}
	return nil
}
