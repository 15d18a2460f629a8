package published

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/spec"
)

// Row is a published server, and how far its rollout is.
type Row struct {
	// ServerID is that of the publisher's server of the same name.
	ServerID            string `gorm:"primaryKey"`
	Name, Description   string
	TenantSecrets       []TenantSecret `gorm:"serializer:json"`
	Everyone, Withdrawn bool
	// Candidate is the version for the stage, and Current that for the rest. Each is 0 for none.
	Current, Previous, Candidate int
	// StageTenants are IDs.
	StageTenants []string `gorm:"serializer:json"`
	StagePercent int
}

// TableName is for gorm.
func (Row) TableName() string { return "published_servers" }

// NotFound is also what a tenant outside the audience hears.
func NotFound(name string) *fault.Error {
	return fault.New(fault.NotFound, "published_server_not_found", "No server is published as %.64q.", name)
}

// Find returns one, even if it is withdrawn.
func Find(db *gorm.DB, name string) (row Row, err error) {
	if plaintext.IsText(name) {
		err = db.Where("name = ?", name).Find(&row).Error
	}
	if err == nil && row.ServerID == "" {
		err = NotFound(name)
	}
	return row, err
}

// Locked is for a transaction that changes a Row, or depends on its staying as it is.
func Locked(tx *gorm.DB) *gorm.DB { return tx.Clauses(clause.Locking{Strength: "NO KEY UPDATE"}) }

// OfferedTo scopes a query of Rows to those that a tenant may add.
func OfferedTo(db *gorm.DB, tenantID string) *gorm.DB {
	return db.Model(&Row{}).Where(`NOT withdrawn AND current > 0 AND (everyone OR server_id IN (SELECT server_id FROM published_audiences WHERE tenant_id = ?))`, tenantID)
}

// VersionFor is the version that the rollout has for a tenant of the audience. A tenant's place
// among the hundred never changes, so a larger percentage includes a smaller one.
func (r Row) VersionFor(tenantID string) int {
	digest := sha256.Sum256([]byte(r.ServerID + tenantID))
	if r.Candidate != 0 && (slices.Contains(r.StageTenants, tenantID) || int(binary.BigEndian.Uint32(digest[:])%100) < r.StagePercent) {
		return r.Candidate
	}
	return r.Current
}

// Choose returns the version that a tenant's server is to have. has is its present one, or 0 if it
// is new, and held the one that it asks for, or 0.
func (r Row) Choose(db *gorm.DB, tenantID string, has, held int) (int, error) {
	if held != 0 && held == has {
		return has, nil
	}
	var offered int64
	var general []int
	if err := OfferedTo(db, tenantID).Where("server_id = ?", r.ServerID).Count(&offered).Error; err != nil {
		return 0, err
	}
	if err := db.Model(&Release{}).Where("server_id = ? AND general", r.ServerID).Order("number").Pluck("number", &general).Error; err != nil {
		return 0, err
	}
	switch {
	case offered == 0 && has == 0:
		return 0, NotFound(r.Name)
	case offered == 0 && held != 0:
		return 0, fault.BadField("source.version", "%s is no longer published to this tenant, so it stays at version %d.", r.Name, has)
	case offered == 0 && (has == r.Candidate || slices.Contains(general, has)):
		return has, nil
	case offered == 0: // What was rolled back is taken from everyone.
		return r.Current, nil
	case held == 0:
		return r.VersionFor(tenantID), nil
	case held != r.VersionFor(tenantID) && !slices.Contains(general, held):
		return 0, fault.BadField("source.version", "Version %d of %s is not published to this tenant. The one that it is offered is %d.", held, r.Name, r.VersionFor(tenantID))
	}
	return held, nil
}

// TenantIDs looks up the tenants that a field names.
func TenantIDs(db *gorm.DB, field string, slugs []string) (ids []string, err error) {
	if len(slugs) > MaxNamed {
		return nil, fault.BadField(field, "%s may name at most %d tenants.", field, MaxNamed)
	}
	var found []struct{ ID, Slug string }
	texts := slices.DeleteFunc(slices.Clone(slugs), func(slug string) bool { return !plaintext.IsText(slug) })
	if err := db.Table("tenants").Select("id, slug").Where("slug IN ?", texts).Scan(&found).Error; err != nil {
		return nil, fmt.Errorf("read tenants: %w", err)
	}
	known := map[string]bool{}
	for _, tenant := range found {
		known[tenant.Slug], ids = true, append(ids, tenant.ID)
	}
	if i := slices.IndexFunc(slugs, func(slug string) bool { return !known[slug] }); i >= 0 {
		return nil, fault.BadField(field, "There is no tenant %.64q.", slugs[i])
	}
	return ids, nil
}

// Offer reads what the operator said of it.
func (r Row) Offer(db *gorm.DB) (Offer, error) {
	offer := Offer{Description: r.Description, Audience: Audience{All: r.Everyone, Tenants: []string{}}, TenantSecrets: append([]TenantSecret{}, r.TenantSecrets...)}
	err := db.Table("tenants").Where("id IN (SELECT tenant_id FROM published_audiences WHERE server_id = ?)", r.ServerID).Order(`slug COLLATE "C"`).Pluck("slug", &offer.Audience.Tenants).Error
	return offer, err
}

// Save stores the row with an offer, which also ends a withdrawal.
func (r *Row) Save(tx *gorm.DB, offer Offer) error {
	ids, err := TenantIDs(tx, "audience", offer.Audience.Tenants)
	if err != nil {
		return err
	}
	r.Description, r.TenantSecrets, r.Everyone, r.Withdrawn = offer.Description, append([]TenantSecret{}, offer.TenantSecrets...), offer.Audience.All, false
	if err := tx.Save(r).Error; err != nil {
		return err
	}
	if err := tx.Exec(`DELETE FROM published_audiences WHERE server_id = ?`, r.ServerID).Error; err != nil {
		return err
	}
	return r.Admit(tx, ids...)
}

// Admit adds tenants to the audience.
func (r Row) Admit(tx *gorm.DB, tenantIDs ...string) error {
	if r.Everyone {
		return nil
	}
	return tx.Exec(`INSERT INTO published_audiences SELECT ?, id FROM tenants WHERE id IN ? ON CONFLICT DO NOTHING`, r.ServerID, tenantIDs).Error
}

// User is a tenant's server that has a published source.
type User struct {
	TenantID string `json:"-"`
	Tenant   string `json:"tenant"`
	Server   string `json:"server"`
	// Version is the published version of its newest build, which has the Status. Serving is 0 if none serves.
	Version int         `json:"version"`
	Serving int         `json:"serving_version"`
	Status  spec.Status `json:"status"`
	Held    bool        `json:"held"`
	// Due is the version that the rollout has for it. Only UsersDue sets it.
	Due int `json:"due_version"`
}

// UsersDue is Users, with the version that each is to have.
func (r Row) UsersDue(db *gorm.DB) ([]User, error) {
	users, err := r.Users(db)
	for i := 0; i < len(users) && err == nil; i++ {
		if users[i].Due = users[i].Version; !users[i].Held {
			users[i].Due, err = r.Choose(db, users[i].TenantID, users[i].Version, 0)
		}
	}
	return users, err
}

// Users lists them by tenant.
func (r Row) Users(db *gorm.DB) (users []User, err error) {
	err = db.Raw(`
		SELECT t.id AS tenant_id, t.slug AS tenant, s.name AS server, src.published_version AS version, coalesce(served.published_version, 0) AS serving, b.status,
			convert_from(src.summary, 'UTF8')::json ->> 'version' IS NOT NULL AS held
		FROM server_sources src JOIN server_versions v ON v.source_id = src.id JOIN servers s ON s.id = v.server_id AND s.version = v.number
		JOIN tenants t ON t.id = s.tenant_id JOIN server_builds b ON b.id = s.build_id
		LEFT JOIN server_versions sv ON sv.server_id = s.id AND sv.number = s.serving_version LEFT JOIN server_sources served ON served.id = sv.source_id
		WHERE src.published_id = ? ORDER BY t.slug, s.name`, r.ServerID).Scan(&users).Error
	return users, err
}
