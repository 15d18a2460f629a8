package tenants

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// MemberRole is what a person may do in a tenant.
type MemberRole string

// The roles.
const (
	RoleViewer      MemberRole = "viewer"
	RoleMember      MemberRole = "member"
	RoleApprover    MemberRole = "approver"
	RoleTenantAdmin MemberRole = "admin"
	RoleOwner       MemberRole = "owner"
)

// MemberRoles are in order: each may do all that those before it may.
var MemberRoles = []MemberRole{RoleViewer, RoleMember, RoleApprover, RoleTenantAdmin, RoleOwner}

// AtLeast is false for anything that is not a role.
func (r MemberRole) AtLeast(least MemberRole) bool {
	return slices.Contains(MemberRoles, least) && slices.Index(MemberRoles, r) >= slices.Index(MemberRoles, least)
}

// Require returns a Forbidden fault unless the role is at least the given one.
func (r MemberRole) Require(least MemberRole) error {
	if r.AtLeast(least) {
		return nil
	}
	return fault.New(fault.Forbidden, "role_required", "This needs the role %s, and yours is %s. An admin or an owner can change that under Team.", least, cmp.Or(r, "none"))
}

// MaxTenantsPerAccount bounds the tenants that one person creates or joins.
const MaxTenantsPerAccount = 500

// Membership is a tenant as one person has it.
type Membership struct {
	Tenant
	Role MemberRole
}

// CreateTenant creates a tenant that the account owns.
func (a *Accounts) CreateTenant(ctx context.Context, accountID, slug, name string) (tenant Tenant, err error) {
	err = a.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := checkRoomForTenant(tx, accountID); err != nil {
			return err
		}
		if tenant, err = createTenant(tx, slug, name); err != nil {
			return err
		}
		return tx.Exec("INSERT INTO memberships (tenant_id, account_id, role) VALUES (?, ?, ?)", tenant.ID, accountID, RoleOwner).Error
	})
	return tenant, err
}

func checkRoomForTenant(tx *gorm.DB, accountID string) error {
	// Locking the account makes the count hold under concurrent requests.
	if err := tx.Exec("SELECT FROM accounts WHERE id = ? FOR NO KEY UPDATE", accountID).Error; err != nil {
		return err
	}
	var count int64
	if err := tx.Table("memberships").Where("account_id = ?", accountID).Count(&count).Error; err != nil || count < MaxTenantsPerAccount {
		return err
	}
	return fault.New(fault.Conflict, "too_many_tenants", "One person may belong to %d tenants.", MaxTenantsPerAccount)
}

// Memberships lists the account's tenants by slug, those that it has through a group
// included. The operator also owns each tenant that has no owner, such as one made
// on the command line, which no one could otherwise open.
func (a *Accounts) Memberships(ctx context.Context, account Account) ([]Membership, error) {
	var found []Membership
	err := a.db.WithContext(ctx).Raw("SELECT t.*, r.role FROM tenants t JOIN team_roles r ON r.tenant_id = t.id WHERE r.account_id = ? ORDER BY slug", account.ID).Scan(&found).Error
	if err != nil {
		return nil, fmt.Errorf("list an account's tenants: %w", err)
	}
	return found, nil
}
