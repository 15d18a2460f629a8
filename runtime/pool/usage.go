package pool

import (
	"context"
	"os"
	"path/filepath"

	"bulkhead/runtime/sandbox"
)

// User is whom a sandbox is started for. The runtime only passes it on to Config.Meter.
type User struct{ Server, Key string }

// Tab hears of one sandbox's use. Start comes when it is handed over, and Close when it
// sleeps, ends or fails to start. Close may be repeated, and may come first.
type Tab interface {
	Start()
	Moved(bytes int)
	Close()
}

// Meter opens the tab of a sandbox that is about to be used, or refuses it. It must
// not block, nor call the manager.
type Meter func(tenant string, user User, limits sandbox.Limits) (Tab, error)

type userKey struct{}

// For marks a claim, a launch, a wake, a restore or a fork as someone's. Without it, as for
// builds and spares, a sandbox is the platform's own and is not metered.
func For(ctx context.Context, user User) context.Context {
	return context.WithValue(ctx, userKey{}, &user)
}

func userOf(ctx context.Context) *User {
	user, _ := ctx.Value(userKey{}).(*User)
	return user
}

type noTab struct{}

func (noTab) Start()    {}
func (noTab) Moved(int) {}
func (noTab) Close()    {}

func (m *Manager) openTab(tenant string, user *User, limits sandbox.Limits) (Tab, error) {
	if user == nil || m.cfg.Meter == nil {
		return noTab{}, nil
	}
	return m.cfg.Meter(tenant, *user, limits)
}

// bill starts a tab, which the sandbox's end closes.
func (s *Sandbox) bill(tab Tab) {
	s.tab.Store(&tab)
	s.pass.OnMoved(tab.Moved)
	if tab.Start(); s.life.Err() != nil {
		tab.Close()
	}
}

// StateBytes is what a sleeping or saved state takes on the disk, its images aside.
func (m *Manager) StateBytes(tenant, id string) int64 {
	if dir, ok := m.stateDir(tenant, id); ok {
		if info, err := os.Stat(filepath.Join(dir, archiveName)); err == nil {
			return info.Size()
		}
	}
	return 0
}
