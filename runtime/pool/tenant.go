package pool

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"

	"bulkhead/internal/undo"
	"bulkhead/runtime/egress"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// tenant is the network of one tenant key. It lasts while a sandbox or a pool
// that isn't dormant holds it.
type tenant struct {
	key     string
	holders int // guarded by Manager.mu

	open      sync.Once
	err       error
	network   *network.Tenant
	gate      *egress.Gate
	next      chan *blank // the one prepared ahead of demand
	preparing sync.Mutex
}

// blank is a machine with its link and nothing running in it.
type blank struct {
	id      string
	link    *network.Link
	machine sandbox.Machine
	release undo.Stack
}

// hold returns key's tenant, which the caller must release.
func (m *Manager) hold(key string) (*tenant, error) {
	m.mu.Lock()
	t := m.tenants[key]
	if t == nil {
		t = &tenant{key: key, next: make(chan *blank, 1)}
		m.tenants[key] = t
	}
	t.holders++
	m.mu.Unlock()
	t.open.Do(func() {
		if t.network, t.err = network.NewTenant(&m.addresses); t.err == nil {
			t.gate = egress.Open(t.network, egress.Config{Tenant: key, Dialer: m.cfg.Dialer.For(key), Secrets: m.cfg.Secrets, Limits: m.cfg.EgressLimits, Report: m.rules.report})
		}
	})
	if t.err != nil {
		m.release(t)
		return nil, t.err
	}
	return t, nil
}

func (m *Manager) release(t *tenant) {
	m.mu.Lock()
	t.holders--
	last := t.holders == 0
	if last {
		delete(m.tenants, t.key)
	}
	m.mu.Unlock()
	if !last || t.err != nil {
		return
	}
	select {
	case b := <-t.next:
		m.logFailure("remove a prepared machine", b.release.Run())
	default:
	}
	t.gate.Close()
	m.logFailure("close a tenant's network", t.network.Close())
}

func (m *Manager) logFailure(what string, err error) {
	if err != nil {
		m.cfg.Log.Error("could not "+what, "error", err)
	}
}

func (m *Manager) takeBlank(ctx context.Context, t *tenant) (*blank, error) {
	select {
	case b := <-t.next:
		select {
		case <-b.machine.Done():
			m.logFailure("remove a prepared machine", b.release.Run())
		default:
			return b, nil
		}
	default:
	}
	return m.newBlank(ctx, t, m.cfg.Driver)
}

// prepareNext makes the blank for t's next sandbox. The caller holds t.
func (m *Manager) prepareNext(t *tenant) {
	if !t.preparing.TryLock() {
		return
	}
	defer t.preparing.Unlock()
	if len(t.next) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.cfg.StartTimeout)
	defer cancel()
	// If this fails, the next sandbox tries for itself and reports the cause.
	if b, err := m.newBlank(ctx, t, m.cfg.Driver); err == nil {
		t.next <- b
	}
}

func (m *Manager) newBlank(ctx context.Context, t *tenant, driver sandbox.Driver) (_ *blank, err error) {
	// The ID fits a DNS label and has no hyphen, for preview URLs.
	b := &blank{id: "sb" + strings.ToLower(rand.Text()[:18])}
	defer b.release.OnError(&err)
	ctx = sandbox.WithObserver(ctx, m.cfg.Observe)
	err = sandbox.Step(ctx, "prepare.link", func() (err error) {
		b.link, err = t.network.NewLink(m.Driver().Link)
		return err
	})
	if err != nil {
		return nil, err
	}
	b.release.Push(b.link.Close)
	err = sandbox.Step(ctx, "prepare.machine", func() (err error) {
		b.machine, err = driver.New(ctx, b.id, b.link.Link)
		return err
	})
	if err != nil {
		return nil, err
	}
	b.release.Push(b.machine.Destroy)
	return b, nil
}
