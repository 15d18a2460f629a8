package catalog

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/upstream"
	"bulkhead/tenants"
)

// Route is what the gateway knows of a server.
type Route struct {
	TenantID string
	ServerID string
	Name     string
	// Version is the version that new sessions get, or 0 for none.
	Version int
	Driver  string
	// Isolation and Pins are that version's. Pins is nil while nothing serves.
	Isolation string
	Pins      *Pins
	// Items says which definitions are accepted, and Enforces that the others are
	// withheld. Reviews counts the times that either was changed by a person.
	Items    *Items
	Enforces bool
	Reviews  int
	// Blocks says which of its versions the operator has blocked, and Blocked that Version was one.
	Blocks  *Blocks
	Blocked bool
	// Previews are the published ports.
	Previews []int
	// Sampling and Private are the definition's.
	Sampling, Private bool
	// Remote is the serving version's. ReachesInternet says that it is remote, or
	// is allowed any host.
	Remote, ReachesInternet bool
	// SleepAfter and IdleTimeout count from a sandbox's last request.
	SleepAfter  time.Duration
	IdleTimeout time.Duration
	CallTimeout time.Duration
	// Deleted is closed when the server is deleted.
	Deleted <-chan struct{}
	// Endpoint is how to reach a copy of Version, and AnswerTimeout how long that may take over HTTP.
	Endpoint      upstream.Endpoint
	AnswerTimeout time.Duration
	// offering is the version that the pool has, or is about to. It changes before the
	// pool does, and so before the next Route is published.
	offering *atomic.Int64
}

// Superseded reports whether the pool may by now hand out another version than the route's.
func (r Route) Superseded() bool { return r.offering.Load() != int64(r.Version) }

// served is a server as memory holds it. A published value never changes.
type served struct {
	route       Route
	pool        Pool
	building    bool
	quarantined bool
	// template is nil while there is nothing to make copies of.
	template *sandbox.Template
	// secrets and transport are those of template's version.
	secrets   []Binding
	transport Transport
	// offered is template with its secrets bound, unless unbound says why they can't be.
	offered *sandbox.Template
	unbound error
	row     serverRow
	access  access
	rules   sandbox.Egress
	deleted chan struct{}
}

// Route finds a server without touching the database.
func (s *Service) Route(tenantID, name string) (Route, error) {
	server := s.lookup(tenantID, name)
	if server == nil {
		return Route{}, notFound(name)
	}
	return server.route, nil
}

// Routes returns all of a tenant's servers by name, without touching the database.
func (s *Service) Routes(tenantID string) []Route {
	s.mu.RLock()
	routes := make([]Route, 0, len(s.servers[tenantID]))
	for _, server := range s.servers[tenantID] {
		routes = append(routes, server.route)
	}
	s.mu.RUnlock()
	slices.SortFunc(routes, func(a, b Route) int { return cmp.Compare(a.Name, b.Name) })
	return routes
}

// Serving returns the server's newest route, or why no copy of it can be had.
func (s *Service) Serving(route Route) (Route, error) {
	server := s.lookup(route.TenantID, route.Name)
	switch {
	case server == nil || server.route.ServerID != route.ServerID:
		return route, notFound(route.Name)
	case server.template == nil && server.building:
		err := fault.New(fault.Unavailable, "server_building", "Server %q is being built. Try again shortly.", route.Name)
		err.RetryAfter = 5 * time.Second
		return route, err
	case server.template == nil && server.quarantined:
		return route, fault.New(fault.Unavailable, "server_quarantined", "Server %q is quarantined. A person must review it in the dashboard before it serves.", route.Name)
	case server.template == nil:
		return route, fault.New(fault.Unavailable, "server_failed", "Server %q failed to build. Its page in the dashboard has the reason.", route.Name)
	}
	return server.route, server.unbound
}

func (s *Service) lookup(tenantID, name string) *served {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.servers[tenantID][name]
}

// publish brings memory and the server's pool in line with its row. The tenant's
// lock is held.
func (s *Service) publish(row serverRow, adjust func(*served)) {
	old := s.lookup(row.TenantID, row.Name)
	if old == nil {
		old = &served{deleted: make(chan struct{}), route: Route{offering: new(atomic.Int64), Items: s.newItems(row), Blocks: &Blocks{}}}
		s.names.Store(serverKey{row.TenantID, row.ID}, row.Name)
	}
	next := *old
	next.pool = Pool{row.PoolWarm, row.PoolMin}
	next.route = Route{
		TenantID: row.TenantID, ServerID: row.ID, Name: row.Name, Version: row.ServingVersion, Driver: s.runtime.Info().Driver.Name,
		IdleTimeout: time.Duration(row.IdleSeconds) * time.Second, CallTimeout: time.Duration(row.CallSeconds) * time.Second,
		SleepAfter: time.Duration(row.SleepSeconds) * time.Second, Isolation: old.route.Isolation, Pins: old.route.Pins, Deleted: next.deleted,
		Items: old.route.Items, Enforces: row.Pinning != PinningReport, Reviews: old.route.Reviews, Sampling: row.Sampling, Private: row.Private,
		Previews: row.Previews, Blocks: old.route.Blocks, AnswerTimeout: s.config.AnswerTimeout, offering: old.route.offering,
	}
	if next.route.Enforces != old.route.Enforces {
		next.route.Reviews++
	}
	adjust(&next)
	if next.template != nil && next.template == old.template {
		// A version's number changes together with its template and its pins.
		next.route.Version = old.route.Version
	}
	next.row, next.route.Blocked = row, next.route.Blocks.of(next.route.Version) != nil
	next.route.offering.Store(int64(next.route.Version))
	if s.offer(old, &next); next.offered != nil {
		next.route.Endpoint = endpointOf(*next.offered, next.transport)
	}
	next.route.Remote = next.template != nil && next.template.Runtime == remoteRuntime
	next.route.ReachesInternet = next.route.Remote || len(next.access.Egress.Allow) > 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.servers[row.TenantID] == nil {
		s.servers[row.TenantID] = map[string]*served{}
	}
	s.servers[row.TenantID][row.Name] = &next
}

// offer gives the runtime next's rules and template, where they differ from old's.
func (s *Service) offer(old, next *served) {
	row := next.row
	s.traffic.open(serverKey{row.TenantID, row.ID})
	next.access = access{}
	if err := decode(row.Access, &next.access); err != nil {
		next.access = access{} // Half of it might lack the block list.
		s.config.Log.Error("A server's egress rules can't be read, so it reaches nothing", "server", row.ID, "error", err)
	}
	if next.rules = s.rules(row.TenantID, next.access, next.secrets); !reflect.DeepEqual(next.rules, old.rules) {
		s.runtime.Pools.SetEgress(row.TenantID, row.ID, next.rules)
	}
	if next.template == nil {
		return
	}
	bound, err := s.bind(row.TenantID, row.ID, *next.template, next.secrets)
	err = cmp.Or(next.route.Blocks.Of(next.route.Version), err)
	if _, suspended := s.suspended.Load(row.TenantID); suspended {
		err = tenants.ErrSuspended
	}
	if next.offered, next.unbound = &bound, err; err != nil {
		next.offered = nil
		s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	} else if bound.Runtime == remoteRuntime {
		s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	} else if next.template != old.template || next.pool != old.pool || !reflect.DeepEqual(next.offered, old.offered) {
		s.runtime.Pools.Offer(row.TenantID, row.Name, bound, node.Size{Warm: next.pool.Warm, Min: next.pool.Min})
	}
}

func (s *Service) retire(row serverRow) {
	s.mu.Lock()
	server := s.servers[row.TenantID][row.Name]
	delete(s.servers[row.TenantID], row.Name)
	s.mu.Unlock()
	s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	s.runtime.Pools.SetEgress(row.TenantID, row.ID, sandbox.Egress{})
	s.traffic.forget(serverKey{row.TenantID, row.ID})
	s.names.Delete(serverKey{row.TenantID, row.ID})
	if server != nil {
		close(server.deleted)
	}
}

// restore loads every tenant's servers at start-up.
func (s *Service) restore(ctx context.Context) error {
	var rows []serverRow
	if err := cmp.Or(s.restoreSuspensions(ctx), s.db.WithContext(ctx).Find(&rows).Error); err != nil {
		return err
	}
	for _, row := range rows {
		if err := s.change(ctx, row.TenantID, func(ctx context.Context) error { return s.restoreServer(ctx, row) }); err != nil {
			return fmt.Errorf("server %s: %w", row.Name, err)
		}
	}
	return nil
}

// restoreServer offers a server's serving version, or queues its reinstall when
// its layer is gone or was made on another base image.
func (s *Service) restoreServer(ctx context.Context, server serverRow) error {
	var pending []int
	err := s.of(ctx, server.TenantID).Model(&buildRow{}).Where("server_id = ? AND status = ?", server.ID, Building).Pluck("version", &pending).Error
	if err != nil {
		return err
	}
	var newest buildRow
	if err := s.of(ctx, server.TenantID).Select("status").Take(&newest, server.BuildID).Error; err != nil {
		return err
	}
	s.publish(server, func(live *served) { live.building, live.quarantined = len(pending) > 0, newest.Status == Quarantined })
	if err := s.applyBlocks(ctx, server); err != nil {
		return err
	}
	if _, err := s.lookup(server.TenantID, server.Name).route.Items.load(ctx, nil); err != nil || server.ServingVersion == 0 {
		return err
	}
	serving, err := s.findVersion(ctx, server.TenantID, server.ID, server.ServingVersion)
	if err != nil {
		return err
	}
	s.publish(server, func(live *served) {
		live.route.Isolation, live.route.Pins, live.secrets = serving.settings.Isolation, serving.pins, serving.settings.Secrets
		live.transport = serving.settings.Transport
	})
	if s.usable(server.TenantID, serving) {
		s.publish(server, func(live *served) { live.template = new(serving.template()) })
		return nil
	}
	for _, version := range pending {
		if version == server.ServingVersion {
			return nil
		}
	}
	err = s.commit(ctx, &server, func(tx *gorm.DB) error {
		if server.ServingVersion == server.Version {
			return s.queueNewest(ctx, tx, &server, false)
		}
		// The newest version keeps its own status while the older one is put back.
		_, err := s.queue(ctx, tx, server, server.ServingVersion, false)
		return err
	})
	s.publish(server, func(live *served) { live.building = true })
	return err
}

const (
	upkeepQueue     = "upkeep"
	collectInterval = 15 * time.Minute
	// collectAfter protects a layer or snapshot that a build has made but not yet recorded.
	collectAfter = time.Hour
)

type collectArgs struct{}

func (collectArgs) Kind() string { return "catalog.collect" }

func (collectArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: upkeepQueue, MaxAttempts: 1}
}

// workCollect lets the runtime remove the layers and snapshots that no server's
// serving or newest version needs.
func (s *Service) workCollect(ctx context.Context, _ *river.Job[collectArgs]) error {
	var rows []serverRow
	if err := s.db.WithContext(ctx).Find(&rows).Error; err != nil {
		return err
	}
	keep := map[string][]sandbox.Template{}
	for _, row := range rows {
		newest, err := s.findVersion(ctx, row.TenantID, row.ID, row.Version)
		if err != nil {
			return err
		}
		if len(newest.installed.Layers()) > 0 {
			// Even if a secret is missing, the template names its layer.
			bound, _ := s.bind(row.TenantID, row.ID, newest.template(), newest.settings.Secrets)
			keep[row.TenantID] = append(keep[row.TenantID], bound)
		}
		if live := s.lookup(row.TenantID, row.Name); live != nil && live.template != nil {
			keep[row.TenantID] = append(keep[row.TenantID], *cmp.Or(live.offered, live.template))
		}
	}
	return s.runtime.Cache.Collect(ctx, keep, collectAfter)
}
