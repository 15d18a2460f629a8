package catalog

// Fleet is a tenant's servers, and the sum of their pools' sizes.
type Fleet struct {
	Servers, WarmPool int
	// MemoryMB is the limit of the server that a change is to, or 0 if that has no sandbox.
	MemoryMB int
}

// Fleet answers from memory.
func (s *Service) Fleet(tenantID string) Fleet { return s.fleetWithout(tenantID, "") }

func (s *Service) fleetWithout(tenantID, name string) (fleet Fleet) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, server := range s.servers[tenantID] {
		if server.route.Name != name {
			fleet.add(server.pool, server.route.Remote)
		}
	}
	return fleet
}

func (f *Fleet) add(size Pool, remote bool) {
	if f.Servers++; !remote {
		f.WarmPool += max(size.Warm, size.Min)
	}
}

func (d Definition) sandboxMemoryMB() int {
	if d.Source.Type == SourceRemote {
		return 0
	}
	return d.Limits.MemoryMB
}

// permitFleet asks whether def may replace old, which is the zero value for a new server.
// Under the tenant's lock, the answer holds.
func (s *Service) permitFleet(tenantID string, old, def Definition) error {
	if s.config.PermitFleet == nil {
		return nil
	}
	before, after := s.Fleet(tenantID), s.fleetWithout(tenantID, def.Name)
	before.MemoryMB, after.MemoryMB = old.sandboxMemoryMB(), def.sandboxMemoryMB()
	after.add(def.Pool, def.Source.Type == SourceRemote)
	return s.config.PermitFleet(tenantID, before, after)
}
