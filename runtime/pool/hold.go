package pool

import (
	"context"
	"strings"
	"time"
)

// holdRetry is the wait for a sandbox that was too busy to be put to sleep.
const holdRetry = 100 * time.Millisecond

// HoldData returns once no sandbox has a data folder open, and keeps any from opening
// one until release is called. It calls vacate for each owner that still has one open,
// until none has. vacate should put that owner's sandboxes to sleep.
func (m *Manager) HoldData(ctx context.Context, vacate func(tenant, owner string)) (release func(), err error) {
	unlock, err := m.drives.lock(ctx, "hold")
	if err != nil {
		return nil, err
	}
	held := make(chan struct{})
	m.mu.Lock()
	m.dataHeld = held
	m.mu.Unlock()
	release = func() {
		m.mu.Lock()
		m.dataHeld = nil
		m.mu.Unlock()
		close(held)
		unlock()
	}
	for owners := m.usingData(); len(owners) > 0; owners = m.usingData() {
		for key := range owners {
			vacate(key.tenant, key.name)
		}
		select {
		case <-time.After(holdRetry):
		case <-ctx.Done():
			release()
			return nil, context.Cause(ctx)
		}
	}
	return release, nil
}

func (m *Manager) usingData() map[poolKey]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	owners := map[poolKey]bool{}
	for s := range m.live {
		if s.spec.Data != "" && !strings.HasPrefix(s.spec.Data, m.scratchDrivesDir()) {
			owners[poolKey{s.tenant.key, s.owner}] = true
		}
	}
	return owners
}

// useDrive marks the drive as the sandbox's, once the data folders are not held.
func (s *Sandbox) useDrive(ctx context.Context, path string) error {
	for m := s.manager; ; {
		m.mu.Lock()
		held := m.dataHeld
		if held == nil {
			s.spec.Data = path
		}
		m.mu.Unlock()
		if held == nil {
			return nil
		}
		select {
		case <-held:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
