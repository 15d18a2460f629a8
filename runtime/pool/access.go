package pool

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"bulkhead/runtime/egress"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/sandbox"
)

// access is what one sandbox may reach: the rules of its owner, as they change,
// and some of its own.
type access struct {
	owner string
	own   sandbox.Egress
	// brokered adds the owner's credentials, which an install has no use for.
	brokered bool
}

func (a access) under(shared sandbox.Egress) sandbox.Egress {
	rules := a.own
	rules.Allow, rules.Block = slices.Concat(rules.Allow, shared.Allow), slices.Concat(rules.Block, shared.Block)
	if a.brokered {
		rules.Credentials = slices.Concat(rules.Credentials, shared.Credentials)
	}
	return rules
}

// rulebook keeps each pass in line with its owner's rules.
type rulebook struct {
	mu     sync.Mutex
	rules  map[poolKey]sandbox.Egress // by tenant and owner
	passes map[poolKey]map[*egress.Pass]access

	listening sync.RWMutex
	listeners []func(sandbox.EgressEvent)
}

func newRulebook() *rulebook {
	return &rulebook{rules: map[poolKey]sandbox.Egress{}, passes: map[poolKey]map[*egress.Pass]access{}}
}

// follow gives pass its rules, now and until stop is called.
func (b *rulebook) follow(tenant string, pass *egress.Pass, a access) (stop func()) {
	key := poolKey{tenant, a.owner}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.passes[key] == nil {
		b.passes[key] = map[*egress.Pass]access{}
	}
	b.passes[key][pass] = a
	pass.Set(a.under(b.rules[key]))
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if delete(b.passes[key], pass); len(b.passes[key]) == 0 {
			delete(b.passes, key)
		}
	}
}

func (b *rulebook) set(key poolKey, rules sandbox.Egress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rules[key] = rules; len(rules.Allow)+len(rules.Block)+len(rules.Credentials) == 0 {
		delete(b.rules, key)
	}
	for pass, a := range b.passes[key] {
		pass.Set(a.under(rules))
	}
}

// SetEgress replaces the rules that the sandbox has beside its owner's.
func (s *Sandbox) SetEgress(own sandbox.Egress) {
	b, key := s.manager.rules, poolKey{s.tenant.key, s.owner}
	b.mu.Lock()
	defer b.mu.Unlock()
	if a, following := b.passes[key][s.pass]; following {
		a.own = own
		b.passes[key][s.pass] = a
		s.pass.Set(a.under(b.rules[key]))
	}
}

func (b *rulebook) report(event sandbox.EgressEvent) {
	b.listening.RLock()
	defer b.listening.RUnlock()
	for _, listen := range b.listeners {
		listen(event)
	}
}

// SetEgress sets the rules of every sandbox of an owner, running or yet to start.
// When it returns, the connections that they no longer allow are cut. The zero
// value forgets the owner.
func (m *Manager) SetEgress(tenant, owner string, rules sandbox.Egress) {
	m.rules.set(poolKey{tenant, owner}, rules)
	// A spare that tried the network as it started may have given up for good.
	m.recycle(tenant, owner, func(p *pool) bool {
		return slices.ContainsFunc(p.spares, func(s *Sandbox) bool { return s.pass.Used() })
	})
}

// Recycle replaces an owner's spares, such as when a secret that they were given has changed.
func (m *Manager) Recycle(tenant, owner string) {
	m.recycle(tenant, owner, func(*pool) bool { return true })
}

func (m *Manager) recycle(tenant, owner string, stale func(*pool) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, p := range m.pools {
		if key.tenant != tenant || p.template.Owner != owner {
			continue
		}
		if stale(p) {
			p.generation++
			p.shrinkTo(0)
		}
		p.refillAt, p.failures = time.Time{}, 0
		p.nudge()
	}
}

// OnEgress adds a listener for every sandbox's traffic and refusals. It is called
// on the path of a connection: it must not block, nor call the manager.
func (m *Manager) OnEgress(listen func(sandbox.EgressEvent)) {
	m.rules.listening.Lock()
	defer m.rules.listening.Unlock()
	m.rules.listeners = append(m.rules.listeners, listen)
}

// Transport is for requests that Bulkhead itself makes for an owner, such as to a
// remote server. It dials through the guard and brokers the owner's credentials,
// but doesn't apply the allow list. Keep it: it holds connections open.
func (m *Manager) Transport(tenant, owner string) http.RoundTripper {
	base := m.cfg.Dialer.For(tenant).Transport()
	base.DisableCompression = true
	return &broker.Transport{Tenant: tenant, Secrets: m.cfg.Secrets, Base: base, Decoders: broker.NewDecoders(), Credentials: func() []sandbox.Credential {
		m.rules.mu.Lock()
		defer m.rules.mu.Unlock()
		return m.rules.rules[poolKey{tenant, owner}].Credentials
	}}
}

// Blocked lists, as host:port, the 64 newest targets that the sandbox was refused.
func (s *Sandbox) Blocked() []string { return s.pass.BlockedSince(time.Time{}) }

// BlockedSince is Blocked for the targets whose latest refusal was at t or later.
func (s *Sandbox) BlockedSince(t time.Time) []string { return s.pass.BlockedSince(t) }
