package tenants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// Tenant is the owner of servers and keys, and the unit of isolation.
type Tenant struct {
	ID string
	// Slug is the tenant's name in URLs. It never changes.
	Slug string
	// Name is what people read.
	Name      string
	CreatedAt time.Time
	// SuspendedAt is nil unless the operator has suspended it.
	SuspendedAt *time.Time
}

func errNoTenant() error {
	return fault.New(fault.NotFound, "tenant_not_found", "There is no such tenant.")
}

// CreateTenant creates a tenant without members. An empty name means the slug.
func (s *Store) CreateTenant(ctx context.Context, slug, name string) (Tenant, error) {
	return createTenant(s.db.WithContext(ctx), slug, name)
}

func createTenant(db *gorm.DB, slug, name string) (Tenant, error) {
	tenant := Tenant{ID: newID(), Slug: slug, Name: cmp.Or(strings.TrimSpace(name), slug)}
	if err := cmp.Or(CheckSlug("slug", slug), checkLabel("name", tenant.Name)); err != nil {
		return Tenant{}, err
	}
	err := db.Create(&tenant).Error
	if errors.Is(err, gorm.ErrDuplicatedKey) {
		taken := fault.New(fault.Conflict, "tenant_exists", "A tenant named %q already exists. Choose another name.", slug)
		taken.Field = "slug"
		return Tenant{}, taken
	}
	if err != nil {
		return Tenant{}, fmt.Errorf("create tenant %s: %w", slug, err)
	}
	return tenant, nil
}

// TenantBySlug returns the tenant, or a NotFound fault.
func (s *Store) TenantBySlug(ctx context.Context, slug string) (Tenant, error) {
	if CheckSlug("slug", slug) != nil {
		return Tenant{}, errNoTenant()
	}
	return s.tenantWhere(ctx, "slug = ?", slug)
}

// TenantByID returns the tenant, or a NotFound fault.
func (s *Store) TenantByID(ctx context.Context, id string) (Tenant, error) {
	if !isID(id) {
		return Tenant{}, errNoTenant()
	}
	return s.tenantWhere(ctx, "id = ?", id)
}

func (s *Store) tenantWhere(ctx context.Context, condition, value string) (Tenant, error) {
	var tenant Tenant
	err := s.db.WithContext(ctx).Where(condition, value).Take(&tenant).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return Tenant{}, errNoTenant()
	}
	if err != nil {
		return Tenant{}, fmt.Errorf("read a tenant: %w", err)
	}
	return tenant, nil
}

// Title is its display name, with its slug where that differs. Two tenants may have one display name.
func (t Tenant) Title() string {
	if t.Name == t.Slug {
		return t.Slug
	}
	return t.Name + " (" + t.Slug + ")"
}

// CheckDisplayName reports why a tenant can't be called that.
func CheckDisplayName(name string) error { return checkLabel("name", strings.TrimSpace(name)) }

// RenameTenant changes the name that people read.
func (s *Store) RenameTenant(ctx context.Context, tenantID, name string) error {
	if err := CheckDisplayName(name); err != nil {
		return err
	}
	return s.db.WithContext(ctx).Exec("UPDATE tenants SET name = ? WHERE id = ?", strings.TrimSpace(name), tenantID).Error
}
