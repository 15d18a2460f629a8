package tenants

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// MemberRole is what a person may do in a tenant.
type MemberRole string

// RoleOwner may do everything.
const RoleOwner MemberRole = "owner"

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
		// Locking the account makes the count hold under concurrent requests.
		if err := tx.Exec("SELECT FROM accounts WHERE id = ? FOR NO KEY UPDATE", accountID).Error; err != nil {
			return err
		}
		var count int64
		if err := tx.Table("memberships").Where("account_id = ?", accountID).Count(&count).Error; err != nil {
			return err
		}
		if count >= MaxTenantsPerAccount {
			return fault.New(fault.Conflict, "too_many_tenants", "One person may belong to %d tenants.", MaxTenantsPerAccount)
		}
		if tenant, err = createTenant(tx, slug, name); err != nil {
			return err
		}
		return tx.Exec("INSERT INTO memberships (tenant_id, account_id, role) VALUES (?, ?, ?)", tenant.ID, accountID, RoleOwner).Error
	})
	return tenant, err
}

// Memberships lists the account's tenants by slug. The operator also owns each
// tenant that has no members, such as one made on the command line, which no
// one could otherwise open.
func (a *Accounts) Memberships(ctx context.Context, account Account) ([]Membership, error) {
	var found []Membership
	err := a.db.WithContext(ctx).Raw(`
		SELECT t.*, m.role FROM tenants t JOIN memberships m ON m.tenant_id = t.id WHERE m.account_id = ?
		UNION ALL
		SELECT t.*, ?::text FROM tenants t WHERE ? AND NOT EXISTS (SELECT FROM memberships WHERE tenant_id = t.id)
		ORDER BY slug`, account.ID, RoleOwner, account.Operator).Scan(&found).Error
	if err != nil {
		return nil, fmt.Errorf("list an account's tenants: %w", err)
	}
	return found, nil
}
