package backend

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"bulkhead/policy/marks"
	"bulkhead/servers/routes"
)

// Tenant is one tenant's sandboxes. Tenants share no lock on the path of a call.
type Tenant struct {
	*Service
	id     string
	screen Screen
	marks  *marks.Book
	// pace bounds what its servers say unasked.
	pace *rate.Limiter

	mu      sync.Mutex
	clients map[string]*Client // by name
	// sandboxes holds each until it is gone, and scopes those that can be found again.
	sandboxes map[*Sandbox]struct{}
	scopes    map[scope]*Sandbox
	forecasts map[forecastKey]*forecast
	// awake holds those that run or are about to.
	awake map[*Sandbox]struct{}
}

// NewTenant is called once for each tenant.
func (b *Service) NewTenant(id string, screen Screen) *Tenant {
	return &Tenant{
		Service: b, id: id, screen: screen, marks: b.config.Marks.Of(id), pace: rate.NewLimiter(linesPerSecond, linesAtOnce),
		clients: map[string]*Client{}, sandboxes: map[*Sandbox]struct{}{}, scopes: map[scope]*Sandbox{}, awake: map[*Sandbox]struct{}{},
		forecasts: map[forecastKey]*forecast{},
	}
}

func (t *Tenant) all() []*Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.sandboxes))
}

// find returns a sandbox that has started, or nil.
func (t *Tenant) find(id string) *Sandbox {
	for _, s := range t.all() {
		if record := s.entry(); record != nil && record.ID() == id {
			return s
		}
	}
	return nil
}

// forget is the last of a sandbox.
func (t *Tenant) forget(s *Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.sandboxes, s)
	delete(t.awake, s)
	if t.scopes[s.scope] == s {
		delete(t.scopes, s.scope)
	}
	if s.owner != nil {
		s.owner.own = slices.DeleteFunc(s.owner.own, func(own *Sandbox) bool { return own == s })
	}
}

// Count returns how many sandboxes run, and how many sleep.
func (t *Tenant) Count() (awake, asleep int) {
	for _, s := range t.all() {
		if s.awake() != nil {
			awake++
		} else if s.sleeping() != nil {
			asleep++
		}
	}
	return awake, asleep + t.config.Records.CountShelved(t.id)
}

// Keys returns the IDs of the keys that have a sandbox of their own.
func (t *Tenant) Keys() (ids []string) {
	for _, s := range t.all() {
		if s.scope.KeyID != "" {
			ids = append(ids, s.scope.KeyID)
		}
	}
	return ids
}

// EndKey ends a key's or a token's own sandboxes. The tenant's and those of users over all their keys are not among them.
func (t *Tenant) EndKey(id string) {
	for _, s := range t.all() {
		if s.scope.KeyID == id || s.scope.TokenID == id {
			s.end(ReasonRevoked)
		}
	}
}

// Reroute applies edits, blocks and deletions to what is open. routes returns them all by server ID.
func (t *Tenant) Reroute(routes func() map[string]routes.Route) {
	all := t.all() // First, or the sandbox of a new server could be taken for that of a deleted one.
	current := routes()
	t.mu.Lock()
	maps.DeleteFunc(t.forecasts, func(key forecastKey, f *forecast) bool { return current[key.serverID].Pins != f.pins })
	t.mu.Unlock()
	for _, s := range all {
		if route, exists := current[s.scope.ServerID]; exists {
			s.reroute(route)
		} else {
			s.end(ReasonDeleted)
		}
	}
}

// EndOverexposed ends the sandboxes that hold a secret's old value, awake or asleep,
// and returns once they are gone.
func (t *Tenant) EndOverexposed() {
	for _, s := range slices.DeleteFunc(t.all(), func(s *Sandbox) bool { return !s.endIfOverexposed() }) {
		<-s.life.Gone()
	}
}

// expose notes the secrets that a sandbox was given. One may have changed since, when
// EndOverexposed could not yet know of it.
func (s *Sandbox) expose(values map[string]string) {
	digests := map[string][sha256.Size]byte{}
	for name, value := range values {
		digests[name] = sha256.Sum256([]byte(value))
	}
	s.mu.Lock()
	s.exposed = digests
	s.mu.Unlock()
	s.entry().Exposes(slices.Collect(maps.Keys(digests)))
	s.endIfOverexposed()
}

func (s *Sandbox) endIfOverexposed() bool {
	s.mu.Lock()
	exposed := s.exposed
	s.mu.Unlock()
	for name, digest := range exposed {
		if !s.tenant.config.Vault.Exposes(s.tenant.id, name, digest) {
			s.end(fmt.Sprintf("The secret %q, which the sandbox held, was replaced or deleted.", name))
			return true
		}
	}
	return false
}

// DialPort connects to a port in a sandbox. It wakes the sandbox, which stays awake until ctx
// ends. It reports false if there is no such sandbox.
func (t *Tenant) DialPort(ctx context.Context, route routes.Route, sandboxID string, port uint16) (_ net.Conn, found bool, err error) {
	release, err := t.config.Records.Hold(ctx, t.id, sandboxID)
	if err != nil {
		return nil, true, err
	}
	defer release()
	s := t.find(sandboxID)
	if s == nil || !s.acquire(route) {
		return nil, false, nil
	}
	s.untouched.Store(false)
	context.AfterFunc(ctx, func() { s.release(true) })
	l, err := s.ready(ctx)
	if err != nil {
		return nil, true, err
	}
	conn, err := l.conn.DialPreview(ctx, port)
	return conn, true, err
}
