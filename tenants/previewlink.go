package tenants

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
)

// MaxPreviewLinks bounds a tenant's links that have not expired.
const MaxPreviewLinks = 100_000

// These are conditions on a row of preview_links.
const (
	signerIsAdmin = `EXISTS (SELECT FROM team_roles r
		WHERE r.tenant_id = preview_links.tenant_id AND r.account_id = preview_links.account_id AND r.role IN ('admin', 'owner'))`
	signerIsKey = `EXISTS (SELECT FROM api_keys k WHERE k.id = preview_links.key_id AND k.revoked_at IS NULL)`
)

// PreviewLink is a signed preview URL, without its token. It ends when it expires or is
// revoked, with the key that signed it, and when the person who did is no longer an admin.
type PreviewLink struct {
	ID        string `json:"id"`
	TenantID  string `json:"-"`
	SandboxID string `json:"sandbox_id"`
	Port      int    `json:"port"`
	// Either KeyID or AccountID is set. SignedBy is that key's name, or that person's address.
	KeyID     *string   `json:"key_id"`
	AccountID *string   `json:"-"`
	SignedBy  string    `json:"signed_by"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// LinkFilter chooses among a tenant's links.
type LinkFilter struct {
	Sandboxes []string
	// ID and KeyID, if set, leave only that link, and only those that that key signed.
	ID, KeyID string
}

func workingLinks(db *gorm.DB) *gorm.DB {
	return db.Model(&PreviewLink{}).Where("expires_at > ? AND ("+signerIsKey+" OR "+signerIsAdmin+")", time.Now())
}

func (f LinkFilter) apply(db *gorm.DB, tenantID string) *gorm.DB {
	db = workingLinks(db).Where("tenant_id = ? AND sandbox_id IN ?", tenantID, f.Sandboxes)
	if f.ID != "" {
		db = db.Where("id::text = ?", f.ID)
	}
	if f.KeyID != "" {
		db = db.Where("key_id = ?", f.KeyID)
	}
	return db
}

// AddLink stores a link, and returns its ID.
func (s *Store) AddLink(ctx context.Context, tenantID string, link PreviewLink) (id string, err error) {
	link.ID, link.TenantID = newID(), tenantID
	var count int64
	db := s.db.WithContext(ctx)
	if err := db.Model(&PreviewLink{}).Where("tenant_id = ?", tenantID).Count(&count).Error; err != nil {
		return "", fmt.Errorf("count preview links: %w", err)
	}
	if count >= MaxPreviewLinks {
		return "", fault.New(fault.Conflict, "too_many_previews", "A tenant may have %d signed URLs that have not expired. Revoke some, or sign them for less time.", MaxPreviewLinks)
	}
	if err := db.Create(&link).Error; err != nil {
		return "", fmt.Errorf("store a preview link: %w", err)
	}
	return link.ID, nil
}

// Links returns up to limit of the links that work, newest first, starting after the one
// whose ID is after, if that is not empty.
func (s *Store) Links(ctx context.Context, tenantID string, filter LinkFilter, after string, limit int) (links []PreviewLink, err error) {
	query := filter.apply(s.db.WithContext(ctx), tenantID)
	if after != "" {
		if !isID(after) {
			return nil, fault.BadField("cursor", "This cursor is not from a list of signed URLs.")
		}
		query = query.Where("id < ?", after)
	}
	if err := query.Order("id DESC").Limit(limit).Find(&links).Error; err != nil {
		return nil, fmt.Errorf("list preview links: %w", err)
	}
	for i, link := range links {
		links[i].CreatedAt, links[i].ExpiresAt = link.CreatedAt.UTC(), link.ExpiresAt.UTC()
	}
	return links, nil
}

// RevokeLinks ends links for good, and the streams that are open through them.
func (s *Store) RevokeLinks(ctx context.Context, tenantID string, filter LinkFilter) error {
	defer s.recheckLinks(tenantID)
	deleted := filter.apply(s.db.WithContext(context.WithoutCancel(ctx)), tenantID).Delete(&PreviewLink{})
	if deleted.Error == nil && deleted.RowsAffected == 0 && filter.ID != "" {
		return fault.New(fault.NotFound, "preview_not_found", "This sandbox has no such signed URL. It may have expired or been revoked.")
	}
	return deleted.Error
}

func (s *Store) deleteLinks(ctx context.Context, condition string, values ...any) error {
	var tenantIDs []string
	err := s.db.WithContext(ctx).Raw("WITH gone AS (DELETE FROM preview_links WHERE "+condition+" RETURNING tenant_id) SELECT DISTINCT tenant_id FROM gone", values...).Scan(&tenantIDs).Error
	if err != nil {
		return fmt.Errorf("delete preview links: %w", err)
	}
	for _, tenantID := range tenantIDs {
		s.recheckLinks(tenantID)
	}
	s.tellOthers(tenantIDs)
	return nil
}

// recheckLinks has all that is open through a tenant's links ask whether its link still works.
func (s *Store) recheckLinks(tenantID string) {
	if changed, watched := s.linkChanges.LoadAndDelete(tenantID); watched {
		close(changed.(chan struct{}))
	}
}

// OpenLink returns the tenant of a link that works, or an Unauthenticated fault. Once
// changed is closed, the link may have ended, and must be opened again.
func (i *Issuer) OpenLink(ctx context.Context, id string) (tenantID string, changed <-chan struct{}, err error) {
	s := i.store
	revoked := fault.New(fault.Unauthenticated, "token_revoked", "This link was revoked, or whoever signed it no longer has access. Ask for a new one.")
	for isID(id) {
		var owners []string
		err := workingLinks(s.db.WithContext(ctx)).Where("id = ? AND EXISTS (SELECT FROM tenants t WHERE t.id = tenant_id AND t.suspended_at IS NULL)", id).Pluck("tenant_id", &owners).Error
		switch {
		case err != nil:
			return "", nil, fmt.Errorf("look up a preview link: %w", err)
		case len(owners) == 0:
			return "", nil, revoked
		case changed != nil:
			return tenantID, changed, nil
		}
		// The answer counts only if the watch began before it was read.
		watch, _ := s.linkChanges.LoadOrStore(owners[0], make(chan struct{}))
		tenantID, changed = owners[0], watch.(chan struct{})
	}
	return "", nil, revoked
}
