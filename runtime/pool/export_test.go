package pool

import "time"

// CollectNow is Collect without its grace period.
func (m *Manager) CollectNow(keep map[string][]Template) error { return m.collect(keep, time.Now()) }
