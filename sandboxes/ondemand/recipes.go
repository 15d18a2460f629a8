package ondemand

import (
	"context"
	"maps"
	"strings"
	"sync"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// Recipe is what a template's sandboxes are made from.
type Recipe struct {
	Layers  []string
	OwnRoot bool
	Limits  Limits
	Setup   Setup
	// Warm is how many copies with those limits are kept ready.
	Warm int
	// NotReady, if set, is what a request for it gets.
	NotReady error
}

// recipes has the tenants' own templates, and what each pool was last offered. Both are by tenant and template.
type recipes struct {
	mu      sync.Mutex
	own     map[node.Ref]Recipe
	offered map[node.Ref]sandbox.Template
}

// poolOf can't be the name of a server's pool.
func poolOf(template string) string { return "@" + template }

// Template is what the runtime bakes for a recipe.
func (s *Service) Template(name string, r Recipe) sandbox.Template {
	t := sandbox.Template{Bare: true, Owner: owner, Layers: r.Layers, OwnRoot: r.OwnRoot, Limits: r.Limits, Trust: s.config.Trust}
	if name != BaseTemplate {
		t.Owner += ":" + name
	}
	return t
}

// Define replaces a tenant's template. Its pool fills now if warm is set, and otherwise at its first use.
func (s *Service) Define(tenantID, name string, r Recipe, warm bool) {
	s.recipes.mu.Lock()
	defer s.recipes.mu.Unlock()
	key := node.Ref{Tenant: tenantID, ID: name}
	if s.recipes.own[key] = r; warm {
		s.offer(key, r)
	} else if offered, found := s.recipes.offered[key]; found && !offered.Equal(s.Template(name, r)) {
		s.withdraw(key)
	}
}

// Undefine removes a template and its pool. Its sandboxes run on.
func (s *Service) Undefine(tenantID, name string) {
	s.recipes.mu.Lock()
	defer s.recipes.mu.Unlock()
	key := node.Ref{Tenant: tenantID, ID: name}
	delete(s.recipes.own, key)
	s.withdraw(key)
}

// Spares counts the copies that are ready, by template.
func (s *Service) Spares(tenantID string) map[string]int {
	ready := map[string]int{}
	for _, pool := range s.config.Runtime.Pools.Stats(tenantID) {
		if template, ours := strings.CutPrefix(pool.Name, poolOf("")); ours {
			ready[template] = pool.Spare
		}
	}
	return ready
}

// offer and withdraw need the recipes' lock.
func (s *Service) offer(key node.Ref, r Recipe) {
	s.recipes.offered[key] = s.Template(key.ID, r)
	s.config.Runtime.Pools.Offer(key.Tenant, poolOf(key.ID), s.recipes.offered[key], node.Size{Warm: r.Warm})
}

func (s *Service) withdraw(key node.Ref) {
	s.config.Runtime.Pools.Withdraw(key.Tenant, poolOf(key.ID))
	delete(s.recipes.offered, key)
}

func (s *Service) withdrawAll(tenantID string) {
	s.recipes.mu.Lock()
	defer s.recipes.mu.Unlock()
	for key := range maps.Clone(s.recipes.offered) {
		if key.Tenant == tenantID {
			s.withdraw(key)
		}
	}
}

// recipe needs the recipes' lock.
func (s *Service) recipe(key node.Ref) (Recipe, error) {
	if key.ID == BaseTemplate {
		return Recipe{Limits: s.DefaultLimits(key.Tenant), Warm: 1}, nil
	}
	r, found := s.recipes.own[key]
	if !found {
		return r, fault.BadField("template", "There is no template %.64q. Use %q, or make one with POST /api/v1/templates.", key.ID, BaseTemplate)
	}
	return r, r.NotReady
}

// startTemplate takes a copy of the record's template from its pool, if that has the limits that are asked for.
func (s *Service) startTemplate(ctx context.Context, record *Sandbox, limits Limits) (box *nodes.Sandbox, err error) {
	key, payer := node.Ref{Tenant: record.TenantID, ID: record.Template}, nodes.Payer("", record.KeyID)
	s.recipes.mu.Lock()
	r, err := s.recipe(key)
	offered := s.recipes.offered[key]
	s.recipes.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if r.Limits, err = WithDefaults(limits, r.Limits); err != nil {
		return nil, err
	}
	record.Limits, record.Setup = r.Limits, r.Setup
	wanted := s.Template(key.ID, r)
	if offered.Equal(wanted) {
		return s.config.Runtime.Claim(ctx, key.Tenant, poolOf(key.ID), "", payer)
	}
	if box, err = s.config.Runtime.Launch(ctx, key.Tenant, wanted, payer); err != nil {
		return nil, err
	}
	s.recipes.mu.Lock()
	defer s.recipes.mu.Unlock()
	// Only a request that was granted earns a spare.
	if current, err := s.recipe(key); err == nil && s.Template(key.ID, current).Equal(wanted) {
		s.offer(key, current)
	}
	return box, nil
}
