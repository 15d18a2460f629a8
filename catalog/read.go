package catalog

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"

	"bulkhead/catalog/install"
	"bulkhead/internal/fault"
)

// MaxPage is the most servers that List returns at once.
const MaxPage = 200

// Get returns a server with its whole definition.
func (s *Service) Get(ctx context.Context, tenantID, name string) (*Server, error) {
	server, err := s.Summary(ctx, tenantID, name)
	if err != nil || !server.HasFiles() {
		return server, err
	}
	newest, err := s.findVersion(ctx, tenantID, server.ID, server.Version)
	if err != nil {
		return nil, err
	}
	r, err := s.loadRecipe(ctx, tenantID, newest.sourceID)
	server.Source, server.Mounts = r.Source, r.Mounts
	return server, err
}

// Summary is Get without the source's files, which may be large.
func (s *Service) Summary(ctx context.Context, tenantID, name string) (*Server, error) {
	if !isText(name) {
		return nil, notFound(name)
	}
	servers, err := s.describe(ctx, tenantID, "s.name = ?", name, 1)
	if err != nil {
		return nil, err
	}
	if len(servers) == 0 {
		return nil, notFound(name)
	}
	return &servers[0], nil
}

// List returns a page of servers by name, without their sources' files, and the
// next page's cursor, which is empty after the last. A limit of 0 means 50.
func (s *Service) List(ctx context.Context, tenantID, cursor string, limit int) (servers []Server, next string, err error) {
	if limit = cmp.Or(limit, 50); limit < 1 || limit > MaxPage {
		return nil, "", fault.BadField("limit", "limit must be between 1 and %d.", MaxPage)
	}
	after, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || !isText(string(after)) {
		return nil, "", fault.BadField("cursor", "cursor must be the next_cursor of an earlier page.")
	}
	servers, err = s.describe(ctx, tenantID, "s.name > ?", string(after), limit+1)
	if len(servers) > limit {
		servers = servers[:limit]
		next = base64.RawURLEncoding.EncodeToString([]byte(servers[limit-1].Name))
	}
	return servers, next, err
}

// Packages returns the locked dependency tree of the server's newest version.
// It is empty until the first build has resolved it.
func (s *Service) Packages(ctx context.Context, tenantID, name string) ([]Package, error) {
	server, err := s.findServer(ctx, tenantID, name)
	if err != nil {
		return nil, err
	}
	version, err := s.findVersion(ctx, tenantID, server.ID, server.Version)
	if err != nil {
		return nil, err
	}
	var source sourceRow
	if err := s.of(ctx, tenantID).Select("lock").Take(&source, version.sourceID).Error; err != nil {
		return nil, fmt.Errorf("read lock: %w", err)
	}
	var lock install.Lock
	if err := decode(source.Lock, &lock); err != nil {
		return nil, fmt.Errorf("read lock: %w", err)
	}
	return packagesOf(lock), nil
}

func packagesOf(lock install.Lock) []Package {
	packages, kinds := []Package{}, lock.Extras()
	kinds[""] = lock.Packages
	for _, kind := range []string{install.KindGit, "", install.KindConda, install.KindDebian} {
		for _, p := range kinds[kind] {
			packages = append(packages, Package{Kind: kind, Name: p.Name, Version: p.Version, Hash: p.Hash})
		}
	}
	return packages
}

// Pools returns the pool of each of the tenant's servers, by name.
func (s *Service) Pools(tenantID string) []PoolStatus {
	s.mu.RLock()
	pools := make([]PoolStatus, 0, len(s.servers[tenantID]))
	for name, server := range s.servers[tenantID] {
		status := PoolStatus{Server: name, Pool: server.pool}
		if server.offered != nil {
			status.Serving, status.MemoryMB = true, server.template.Limits.MemoryMB
		}
		pools = append(pools, status)
	}
	s.mu.RUnlock()
	slices.SortFunc(pools, func(a, b PoolStatus) int { return cmp.Compare(a.Server, b.Server) })
	for _, stats := range s.runtime.Pools.Stats(tenantID) {
		if i, ok := slices.BinarySearchFunc(pools, stats.Name, func(p PoolStatus, name string) int { return cmp.Compare(p.Server, name) }); ok {
			p := &pools[i]
			p.Spare, p.Starting, p.InUse = stats.Spare, stats.Starting, stats.InUse
			p.Hits, p.Misses, p.Dormant, p.Error = stats.Hits, stats.Misses, stats.Dormant, stats.Err
		}
	}
	return pools
}
