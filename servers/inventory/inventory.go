package inventory

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"gorm.io/gorm"
)

// Use is a version of a server that has a package.
type Use struct {
	TenantID string `json:"-"`
	Tenant   string `json:"tenant"`
	Server   string `json:"server"`
	// ServerVersion serves, is the newest, or still has a sandbox.
	ServerVersion int  `json:"server_version"`
	Serving       bool `json:"serving"`
	Direct        bool `json:"direct"`
	// LastUsedAt is the server's, in any version.
	LastUsedAt *time.Time `json:"last_used_at"`
}

// Package is a version of a package, and all that is known of it.
type Package struct {
	Key
	Hash       string     `json:"hash,omitempty"`
	Uses       []Use      `json:"uses"`
	LastUsedAt *time.Time `json:"last_used_at"`
	Blocked    *Block     `json:"blocked,omitempty"`
	Facts
	// private says that no public registry should be asked about it.
	private bool
}

// Direct reports whether some server is this package.
func (p Package) Direct() bool {
	return slices.ContainsFunc(p.Uses, func(u Use) bool { return u.Direct })
}

// Server is a version of a server, with the type of its source.
type Server struct {
	Use
	Type string `json:"source_type"`
}

// Inventory is every tenant's servers and packages.
type Inventory struct {
	Packages []Package `json:"packages"`
	// Servers has those without a package too.
	Servers []Server `json:"servers"`
	Blocks  Blocks   `json:"blocks"`
}

// Read returns the inventory, by name.
func Read(ctx context.Context, db *gorm.DB) (all Inventory, err error) {
	if all.Blocks, err = ReadBlocks(ctx, db); err != nil {
		return all, err
	}
	packages, err := all.readUses(ctx, db)
	if err != nil {
		return all, fmt.Errorf("read the inventory: %w", err)
	}
	var facts []factsRow
	if err := db.WithContext(ctx).Find(&facts).Error; err != nil {
		return all, fmt.Errorf("read what the registries said: %w", err)
	}
	for _, row := range facts {
		if p := packages[row.Key]; p != nil {
			p.Facts = row.facts()
		}
	}
	all.Packages = []Package{}
	for _, key := range slices.SortedFunc(maps.Keys(packages), Key.compare) {
		packages[key].Blocked, packages[key].LastUsedAt = all.Blocks.Of(key), lastUse(packages[key].Uses)
		all.Packages = append(all.Packages, *packages[key])
	}
	return all, nil
}

// readUses reads one lock at a time, since each may be megabytes.
func (all *Inventory) readUses(ctx context.Context, db *gorm.DB) (map[Key]*Package, error) {
	rows, err := db.WithContext(ctx).Raw(`
		SELECT t.id, t.slug, s.name, v.number, v.number = s.serving_version, src.summary, src.lock, greatest(
			(SELECT max(last_used_at) FROM sandboxes WHERE tenant_id = t.id AND server_id = s.id), called.hour)
		FROM servers s JOIN tenants t ON t.id = s.tenant_id
		JOIN server_versions v ON v.server_id = s.id JOIN server_sources src ON src.id = v.source_id
		LEFT JOIN (SELECT tenant_id, server, max(hour) AS hour FROM audit_totals WHERE result IN ('ok', 'error') GROUP BY 1, 2) called
			ON called.tenant_id = t.id AND called.server = s.name AND called.hour > s.created_at
		WHERE v.number IN (s.version, s.serving_version)
			OR EXISTS (SELECT FROM sandboxes WHERE tenant_id = t.id AND server_id = s.id AND version = v.number AND ended_at IS NULL)
		ORDER BY t.slug, s.name, v.number DESC`).Rows()
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }() // Err reports it.
	packages := map[Key]*Package{}
	for all.Servers = []Server{}; rows.Next(); {
		var use Use
		var source, lock []byte
		if err := rows.Scan(&use.TenantID, &use.Tenant, &use.Server, &use.ServerVersion, &use.Serving, &source, &lock, &use.LastUsedAt); err != nil {
			return nil, err
		}
		components, err := Components(source, lock)
		if err != nil {
			return nil, err
		}
		all.Servers = append(all.Servers, Server{use, typeOf(source)})
		for _, c := range components {
			if c.unresolved { // It was never resolved.
				continue
			}
			p := cmp.Or(packages[c.Key], &Package{Key: c.Key, Hash: c.Hash, private: true})
			use.Direct, p.private = c.Direct, p.private && c.Private
			p.Uses, packages[c.Key] = append(p.Uses, use), p
		}
	}
	return packages, rows.Err()
}

func typeOf(storedSource []byte) string {
	var source struct{ Type string }
	_ = json.Unmarshal(storedSource, &source) // Components has read it.
	return source.Type
}

// OfTenant returns one tenant's part.
func (all Inventory) OfTenant(slug string) Inventory {
	foreign := func(u Use) bool { return u.Tenant != slug }
	part := Inventory{Packages: []Package{}, Blocks: all.Blocks, Servers: slices.DeleteFunc(slices.Clone(all.Servers), func(s Server) bool { return foreign(s.Use) })}
	for _, p := range all.Packages {
		if p.Uses = slices.DeleteFunc(slices.Clone(p.Uses), foreign); len(p.Uses) > 0 {
			p.LastUsedAt = lastUse(p.Uses)
			part.Packages = append(part.Packages, p)
		}
	}
	return part
}

func lastUse(uses []Use) (last *time.Time) {
	for _, use := range uses {
		if use.LastUsedAt != nil && (last == nil || use.LastUsedAt.After(*last)) {
			last = use.LastUsedAt
		}
	}
	return last
}

// Stopped returns the uses that a block covers.
func (all Inventory) Stopped(b Block) (uses []Use) {
	for _, p := range all.Packages {
		if b.Covers(p.Key) {
			uses = append(uses, p.Uses...)
		}
	}
	return uses
}
