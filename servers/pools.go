package servers

import (
	"cmp"
	"slices"

	"bulkhead/runtime/node"
	"bulkhead/servers/spec"
)

// Pools returns the pool of each of the tenant's servers, by name.
func (s *Live) Pools(tenantID string) []PoolStatus {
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
			p.Spare, p.Starting, p.InUse, p.Extra = stats.Spare, stats.Starting, stats.InUse, stats.Extra
			p.Hits, p.Misses, p.Dormant, p.Error = stats.Hits, stats.Misses, stats.Dormant, stats.Err
		}
	}
	return pools
}

// Fleet is a tenant's servers, and the sum of their pools' sizes.
type Fleet struct {
	Servers, WarmPool int
	// MemoryMB is the limit of the server that a change is to, or 0 if that has no sandbox.
	MemoryMB int
}

// Fleet answers from memory.
func (s *Live) Fleet(tenantID string) Fleet { return s.fleetWithout(tenantID, "") }

func (s *Live) fleetWithout(tenantID, name string) (fleet Fleet) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, server := range s.servers[tenantID] {
		if server.route.Name != name {
			fleet.add(server.pool, server.route.Remote)
		}
	}
	return fleet
}

func (f *Fleet) add(size spec.Pool, remote bool) {
	if f.Servers++; !remote {
		f.WarmPool += max(size.Warm, size.Min)
	}
}

// Capacity is how much of the host is in use.
type Capacity = node.Capacity

// Capacity is for the operator: it covers every tenant.
func (s *Live) Capacity() Capacity { return s.runtime.Capacity() }
