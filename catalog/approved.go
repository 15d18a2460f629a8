package catalog

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"bulkhead/internal/fault"
	"bulkhead/servers/spec"
)

var commitID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// sourceDigest covers what decides whose code runs.
func sourceDigest(s spec.Source) string {
	if s.Type == spec.SourceRemote {
		s.URL, _, _ = strings.Cut(s.URL, "?")
	}
	// Other programs than the approved files' could be started with another command.
	if s.Bin, s.Headers, s.Login, s.Config = "", nil, "", nil; s.Type != spec.SourceFiles && s.Type != spec.SourceGit {
		s.Runtime, s.Command = "", nil
	}
	encoded, _ := json.Marshal(s) // Plain data.
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// Approve puts entries on the approved list, as they are now.
func (c *Catalog) Approve(ctx context.Context, ids ...string) error {
	type approvedRow struct {
		Row          entryRow `gorm:"embedded"`
		SourceDigest string
	}
	rows := make([]approvedRow, len(ids))
	for i, id := range ids {
		entry, err := c.find(ctx, id, false)
		if err != nil {
			return err
		}
		source := entry.Definition.Source
		if address, _, _ := strings.Cut(source.URL, "?"); strings.Contains(address+source.Image, "${") {
			return fault.New(fault.Invalid, "not_approvable", "The entry %s leaves its address to the tenant, so there is nothing to approve. Publish it with the address filled in.", id)
		}
		if source.Type == spec.SourceGit && !commitID.MatchString(source.Ref) {
			return fault.New(fault.Invalid, "not_approvable", "The entry %s follows a branch or a tag, which can move to other code. Publish it with a whole commit ID as its ref.", id)
		}
		rows[i] = approvedRow{entry.row(), sourceDigest(source)}
	}
	return c.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		for _, row := range rows {
			if err := tx.Table(approvedTable).Clauses(clause.OnConflict{UpdateAll: true}).Create(&row).Error; err != nil {
				return fmt.Errorf("approve %s: %w", row.Row.ID, err)
			}
		}
		return nil
	})
}

// Unapprove takes an entry off the list. Servers that were made from it run on.
func (c *Catalog) Unapprove(ctx context.Context, id string) error {
	deleted := c.db.WithContext(ctx).Exec("DELETE FROM library_approved WHERE id = ?", id)
	if deleted.Error == nil && deleted.RowsAffected == 0 {
		return fault.New(fault.NotFound, "entry_not_found", "%.200q is not on the approved list.", id)
	}
	return deleted.Error
}

// Approved returns the list, without its sources' files.
func (c *Catalog) Approved(ctx context.Context) ([]Entry, error) {
	return read(c.db.WithContext(ctx).Table(approvedTable).Order("id"), "summary")
}

// Restrict sets whether tenants get only what is approved.
func (c *Catalog) Restrict(ctx context.Context, restricted bool) error {
	if restricted {
		return c.db.WithContext(ctx).Exec("INSERT INTO library_restriction VALUES (true) ON CONFLICT DO NOTHING").Error
	}
	return c.db.WithContext(ctx).Exec("DELETE FROM library_restriction").Error
}

// Restricted reports whether tenants get only what is approved.
func (c *Catalog) Restricted(ctx context.Context) (restricted bool, err error) {
	if err := c.db.WithContext(ctx).Raw("SELECT EXISTS (SELECT FROM library_restriction)").Scan(&restricted).Error; err != nil {
		return false, fmt.Errorf("read the approved list: %w", err)
	}
	return restricted, nil
}

// Permit is for servers.Config. Under a restriction it refuses any source but an approved entry's.
func (c *Catalog) Permit(ctx context.Context, source spec.Source) error {
	if restricted, err := c.Restricted(ctx); !restricted {
		return err
	}
	var approved int64
	if err := c.db.WithContext(ctx).Table(approvedTable).Where("source_digest = ?", sourceDigest(source)).Count(&approved).Error; err != nil {
		return fmt.Errorf("read the approved list: %w", err)
	}
	if approved == 0 {
		return fault.New(fault.Forbidden, "not_approved", "The operator allows only the servers in the catalog, at the versions listed there. Install one of those, or ask for this one to be approved.")
	}
	return nil
}
