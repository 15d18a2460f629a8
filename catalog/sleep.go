package catalog

// Discard deletes the state of a copy that will not be woken.
func (s *Service) Discard(tenantID, stateID string) { s.runtime.Discard(tenantID, stateID) }

// CollectSleeping deletes each sleeping state for which keep returns false.
func (s *Service) CollectSleeping(keep func(tenantID, stateID string) bool) error {
	return s.runtime.CollectSleeping(keep)
}
