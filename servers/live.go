package servers

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
	"bulkhead/internal/publisher"
	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers/binding"
	"bulkhead/servers/blocklist"
	"bulkhead/servers/build"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
	"bulkhead/servers/spec"
	"bulkhead/servers/store"
	"bulkhead/servers/traffic"
	"bulkhead/tenants"
)

// served is a server as memory holds it. A published value never changes.
type served struct {
	route       routes.Route
	pool        spec.Pool
	building    bool
	quarantined bool
	// template is nil while there is nothing to make copies of.
	template *sandbox.Template
	// secrets and transport are those of template's version.
	secrets   []spec.Binding
	transport spec.Transport
	// published says that the source of template's version is.
	published bool
	// bindings are secrets, and the one that a remote server has for OAuth.
	bindings []spec.Binding
	// offered is template with its secrets bound, unless unbound says why they can't be.
	offered *sandbox.Template
	unbound error
	row     store.ServerRow
	access  spec.Access
	rules   sandbox.Egress
	deleted chan struct{}
}

// refusal returns why no copy of the server can be had, or nil.
func (live *served) refusal() error {
	switch name := live.route.Name; {
	case live.template != nil:
		return live.unbound
	case live.building:
		err := fault.New(fault.Unavailable, "server_building", "Server %q is being built. Try again shortly.", name)
		err.RetryAfter = 5 * time.Second
		return err
	case live.quarantined:
		return fault.New(fault.Unavailable, "server_quarantined", "Server %q is quarantined. A person must review it in the dashboard before it serves.", name)
	default:
		return fault.New(fault.Unavailable, "server_failed", "Server %q failed to build. Its page in the dashboard has the reason.", name)
	}
}

// Live is the servers as memory holds them. It alone writes the route table, and tells the
// runtime which pools and egress rules to keep.
type Live struct {
	blocklist     *blocklist.List
	builder       *build.Builder
	db            *gorm.DB
	locks         *locks
	running       *build.Running
	runtime       *nodes.Node
	secrets       *binding.Secrets
	store         *store.Store
	table         *routes.Table
	traffic       *traffic.Totals
	writer        routes.Writer
	shard         shard.Shard
	answerTimeout time.Duration
	log           *slog.Logger
	notify        func(tenantID string, n Notice)
	onDenied      func(tenantID, server, sandboxID, destination, reason string)

	// suspended holds the IDs of the tenants whose servers may not start.
	suspended sync.Map
	// names holds each server's name by its tenant's ID and its own.
	names sync.Map

	mu      sync.RWMutex
	servers map[string]map[string]*served // by tenant and name
}

func (s *Live) lookup(tenantID, name string) *served {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.servers[tenantID][name]
}

// publish brings memory and the server's pool in line with its row. The tenant's
// lock is held.
func (s *Live) publish(row store.ServerRow, adjust func(*served)) {
	old := s.lookup(row.TenantID, row.Name)
	if old == nil {
		old = &served{deleted: make(chan struct{}), route: routes.Route{Offering: new(atomic.Int64), Items: pins.NewItems(s.db, row.TenantID, row.ID, row.Name, s.saveItems), Blocks: &routes.Blocks{}}}
		s.names.Store([2]string{row.TenantID, row.ID}, row.Name)
	}
	next := *old
	next.pool = spec.Pool{Warm: row.PoolWarm, Min: row.PoolMin}
	next.route = routes.Route{
		TenantID: row.TenantID, ServerID: row.ID, Name: row.Name, Version: row.ServingVersion, Driver: s.runtime.Info().Driver.Name,
		IdleTimeout: time.Duration(row.IdleSeconds) * time.Second, CallTimeout: time.Duration(row.CallSeconds) * time.Second,
		SleepAfter: time.Duration(row.SleepSeconds) * time.Second, Isolation: old.route.Isolation, Pins: old.route.Pins, Vouched: old.route.Vouched, Deleted: next.deleted,
		Items: old.route.Items, Reviews: old.route.Reviews, Sampling: row.Sampling, Private: row.Private,
		Previews: row.Previews, DisabledTools: row.DisabledTools, Blocks: old.route.Blocks, AnswerTimeout: s.answerTimeout, Offering: old.route.Offering,
	}
	adjust(&next)
	// A signed version may serve under any setting, as after a rollback.
	next.route.Enforces = row.Pinning != spec.PinningReport || next.route.Vouched != nil
	if next.route.Enforces != old.route.Enforces || !slices.Equal(row.DisabledTools, old.route.DisabledTools) {
		next.route.Reviews++
	}
	if next.template != nil && next.template == old.template {
		// A version's number changes together with its template and its pins.
		next.route.Version = old.route.Version
	}
	next.row, next.route.Blocked = row, next.route.Blocks.At(next.route.Version) != nil
	next.route.Offering.Store(int64(next.route.Version))
	if s.offer(old, &next); next.offered != nil {
		next.route.Endpoint = build.EndpointOf(*next.offered, next.transport)
	}
	if next.template != nil {
		next.route.StartTimeout = next.template.StartLimit(0)
	}
	next.route.Remote = next.template != nil && next.template.Runtime == spec.RemoteRuntime
	next.route.ReachesInternet = next.route.Remote || len(next.access.Egress.Allow) > 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.servers[row.TenantID] == nil {
		s.servers[row.TenantID] = map[string]*served{}
	}
	s.servers[row.TenantID][row.Name] = &next
	s.writer.Put(next.route, next.refusal())
}

// offer gives the runtime next's rules and template, where they differ from old's.
func (s *Live) offer(old, next *served) {
	row := next.row
	s.traffic.Open(row.TenantID, row.ID)
	s.runtime.Boundaries.Demand(row.TenantID, row.ID, row.Boundary)
	next.access = spec.Access{}
	if err := jsondoc.Decode(row.Access, &next.access); err != nil {
		next.access = spec.Access{} // Half of it might lack the block list.
		s.log.Error("A server's egress rules can't be read, so it reaches nothing", "server", row.ID, "error", err)
	}
	var template sandbox.Template
	if next.template != nil {
		template, next.bindings = s.secrets.WithConsent(row.TenantID, row.Name, *next.template, next.secrets)
	}
	next.route.HasData = template.DataMB > 0
	next.route.Connected, next.route.Required = s.secrets.Connected(row.TenantID, next.bindings)
	if next.rules = s.secrets.Rules(row.TenantID, next.access, next.bindings); !reflect.DeepEqual(next.rules, old.rules) {
		s.runtime.Pools.SetEgress(row.TenantID, row.ID, next.rules)
	}
	if next.template == nil {
		return
	}
	bound, err := s.secrets.Bind(row.TenantID, row.ID, template, next.bindings)
	err = cmp.Or(next.route.Blocks.Of(next.route.Version), err, s.secrets.CheckSharing(row.TenantID, next.route.Isolation, next.bindings))
	if _, suspended := s.suspended.Load(row.TenantID); suspended {
		err = tenants.ErrSuspended
	}
	if next.offered, next.unbound = &bound, err; err != nil {
		next.offered = nil
		s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	} else if bound.Runtime == spec.RemoteRuntime {
		s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	} else if next.template != old.template || next.pool != old.pool || !reflect.DeepEqual(next.offered, old.offered) {
		s.runtime.Pools.Offer(row.TenantID, row.Name, bound, node.Size{Warm: next.pool.Warm, Min: next.pool.Min, Lazy: next.published || row.TenantID == publisher.TenantID})
	}
}

func (s *Live) retire(row store.ServerRow) {
	s.mu.Lock()
	server := s.servers[row.TenantID][row.Name]
	delete(s.servers[row.TenantID], row.Name)
	s.writer.Delete(row.TenantID, row.Name)
	s.mu.Unlock()
	s.runtime.Pools.Withdraw(row.TenantID, row.Name)
	s.runtime.Pools.SetEgress(row.TenantID, row.ID, sandbox.Egress{})
	s.runtime.Boundaries.Demand(row.TenantID, row.ID, "")
	s.traffic.Forget(row.TenantID, row.ID)
	s.names.Delete([2]string{row.TenantID, row.ID})
	if server != nil {
		close(server.deleted)
	}
}

// commit runs write and saves server in one transaction, then brings memory in
// line. The tenant's lock is held.
func (s *Live) commit(ctx context.Context, server *store.ServerRow, write func(tx *gorm.DB) error) error {
	previousBuild := server.BuildID
	err := s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if err := write(tx); err != nil {
			return err
		}
		return tx.Where("tenant_id = ?", server.TenantID).Select("*").Updates(server).Error
	})
	if err != nil {
		return fmt.Errorf("save server %s: %w", server.Name, err)
	}
	s.publish(*server, func(live *served) { live.building = live.building || server.BuildID != previousBuild })
	if server.BuildID != previousBuild {
		s.running.Abandon(func(row store.BuildRow) bool { return row.ID == previousBuild })
	}
	return nil
}
