package gateway

import (
	"context"
	"errors"
	"maps"
	"time"

	"bulkhead/gateway/backend"
	"bulkhead/gateway/enforce"
	"bulkhead/gateway/session"
	"bulkhead/internal/fault"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
)

// tenant is one tenant's part of the gateway.
type tenant struct {
	sessions  *session.Table
	sandboxes *backend.Tenant
}

func (g *Gateway) tenant(id string) *tenant {
	g.mu.RLock()
	t := g.tenants[id]
	g.mu.RUnlock()
	if t != nil {
		return t
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.tenants[id] == nil {
		g.tenants[id] = g.newTenant(id)
	}
	return g.tenants[id]
}

func (g *Gateway) allTenants() map[string]*tenant {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return maps.Clone(g.tenants)
}

func (g *Gateway) newTenant(id string) *tenant {
	c := g.config
	rules := enforce.NewTenant(g.life, enforce.Config{
		Routes: c.Routes, Policy: c.Policy, Toolsets: c.Toolsets, Approvals: c.Approvals, Billing: c.Billing, Audit: c.Audit, Calls: c.Calls, Vault: c.Vault, Marks: c.Marks,
		Log: c.Log, Tracer: c.Tracer, KeepAlive: c.KeepAlive,
	}, id)
	sandboxes := g.backend.NewTenant(id, rules.Screen)
	sessions := session.NewTable(g.open, session.Config{
		Routes: c.Routes, Toolsets: c.Toolsets, Records: c.Sandboxes, ToolKey: c.Vault.ToolKey, MaxMessageBytes: c.MaxMessageBytes, MaxPerKey: c.MaxSessionsPerKey, MaxPerTenant: c.MaxSessionsPerTenant,
		ShelveAfter: c.ShelveAfter,
	}, id, rules, sandboxes)
	changed := c.Routes.Changed(id)
	go g.followRoutes(id, sessions, changed, sessions.Routes())
	return &tenant{sessions, sandboxes}
}

// followRoutes applies edits to what is already open.
func (g *Gateway) followRoutes(tenantID string, sessions *session.Table, changed <-chan struct{}, known map[string]routes.Route) {
	for {
		select {
		case <-changed:
		case <-g.open.Done():
			return
		}
		changed = g.config.Routes.Changed(tenantID)
		before := known
		known = sessions.Reroute(known)
		for id, route := range before {
			if known[id].IdleTimeout < route.IdleTimeout { // Or the server is gone.
				go func() { _ = sessions.Tidy(g.open) }() // After a failure, the next round does it.
				break
			}
		}
	}
}

// inherit takes up the sessions and the sandboxes of earlier runs.
func (g *Gateway) inherit() {
	left := g.config.Sandboxes.Inherit()
	for _, each := range left.Sessions {
		g.tenant(each.TenantID).sessions.Inherit(each)
	}
	for _, tally := range left.Shelved {
		g.tenant(tally.TenantID).sessions.InheritShelved(tally)
	}
	err := g.backend.Inherit(left.Records, func(id string) *backend.Tenant { return g.tenant(id).sandboxes })
	if err != nil {
		g.config.Log.Warn("Sleeping state that nothing needs was not removed", "error", err)
	}
	for _, t := range g.allTenants() {
		t.sessions.Settle()
	}
}

func (g *Gateway) hold(ctx context.Context, tenantID, name string) (release func(), _ error) {
	s, err := g.tenant(tenantID).sessions.Hold(ctx, name, "")
	if s == nil {
		return func() {}, err
	}
	return s.Release, nil
}

func (g *Gateway) tidy(ctx context.Context) error {
	for _, t := range g.allTenants() {
		if err := t.sessions.Tidy(ctx); err != nil {
			return err
		}
	}
	return nil
}

const sweepEvery = time.Minute

// sweep ends what belongs to keys that were revoked without being used since the
// start. Those have no grant to watch.
func (g *Gateway) sweep(ctx context.Context) error {
	for id, t := range g.allTenants() {
		for _, keyID := range t.sessions.Unwatched() {
			key, err := g.config.Tenants.Key(ctx, id, keyID)
			if fault.Is(err, fault.NotFound) || err == nil && key.Expired(time.Now()) {
				t.sessions.EndKey(keyID)
			}
		}
	}
	return nil
}

// endDeparted ends the sandboxes of people who have left, which no key's end would.
func (g *Gateway) endDeparted(ctx context.Context) (err error) {
	for id, t := range g.allTenants() {
		if people := t.sandboxes.People(); len(people) > 0 && g.open.Err() == nil {
			gone, failed := g.config.Tenants.Departed(ctx, id, people)
			for _, person := range gone {
				err = errors.Join(err, t.sessions.EndUser(ctx, tenants.User{PersonID: person}, "Its person has left the team."))
			}
			err = errors.Join(err, failed)
		}
	}
	return err
}
