package tenants

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/publisher"
)

// Standing is a tenant as the operator sees it.
type Standing struct {
	Tenant
	// Owners are addresses, joined by commas.
	Owners        string
	Members, Keys int
}

// ErrSuspended is what a suspended tenant's keys and people get.
var ErrSuspended = fault.New(fault.Forbidden, "tenant_suspended", "The operator has suspended this tenant, so its servers and keys don't work. Nothing is deleted. Ask the operator to resume it.")

// Standings returns up to limit of all the tenants but the publisher, by slug, starting after the given one.
func (s *Store) Standings(ctx context.Context, after string, limit int) (found []Standing, err error) {
	if after != "" && CheckSlug("cursor", after) != nil {
		return nil, fault.BadField("cursor", "This cursor is not from a list of tenants.")
	}
	return s.standings(ctx, "id <> '"+publisher.TenantID+"' AND slug > ?", after, limit)
}

// Standing returns one tenant's.
func (s *Store) Standing(ctx context.Context, tenantID string) (Standing, error) {
	found, err := s.standings(ctx, "id = ?", tenantID, 1)
	if len(found) == 0 {
		return Standing{}, cmp.Or(err, errNoTenant())
	}
	return found[0], nil
}

func (s *Store) standings(ctx context.Context, condition, value string, limit int) (found []Standing, err error) {
	err = s.db.WithContext(ctx).Raw(`SELECT t.*,
		(SELECT coalesce(string_agg(a.email, ', ' ORDER BY a.email), '') FROM memberships m JOIN accounts a ON a.id = m.account_id WHERE m.tenant_id = t.id AND m.role = ?) AS owners,
		(SELECT count(*) FROM team_roles WHERE tenant_id = t.id AND source <> ?) AS members,
		(SELECT count(*) FROM api_keys WHERE tenant_id = t.id AND revoked_at IS NULL) AS keys
		FROM tenants t WHERE `+condition+` ORDER BY slug LIMIT ?`, RoleOwner, FromOperator, value, limit).Scan(&found).Error
	if err != nil {
		return nil, fmt.Errorf("list tenants: %w", err)
	}
	return found, nil
}

// SetSuspended stops a tenant's keys from working, or lets them again. Their Grants
// are done when it returns.
func (s *Store) SetSuspended(ctx context.Context, tenantID string, suspended bool) error {
	var since any
	if suspended {
		since = gorm.Expr("coalesce(suspended_at, ?)", time.Now())
	}
	err := s.db.WithContext(context.WithoutCancel(ctx)).Table("tenants").Where("id = ?", tenantID).Update("suspended_at", since).Error
	if suspended {
		s.endGrant(tenantID, "")
	}
	return err
}

// DeleteTenant removes a tenant with every row that it owns. What it has outside
// the database is the caller's to remove first.
func (s *Store) DeleteTenant(ctx context.Context, tenantID string) error {
	defer s.endGrant(tenantID, "")
	return s.db.WithContext(context.WithoutCancel(ctx)).Exec("DELETE FROM tenants WHERE id = ?", tenantID).Error
}
