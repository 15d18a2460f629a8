package catalog

// Fleet is a tenant's servers, and the sum of their pools' sizes.
type Fleet struct{ Servers, WarmPool int }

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

// permitFleet asks whether def may be added, or replace the server of its name. Under the
// tenant's lock, the answer holds.
func (s *Service) permitFleet(tenantID string, def Definition) error {
	if s.config.PermitFleet == nil {
		return nil
	}
	after := s.fleetWithout(tenantID, def.Name)
	after.add(def.Pool, def.Source.Type == SourceRemote)
	return s.config.PermitFleet(tenantID, s.Fleet(tenantID), after)
}
