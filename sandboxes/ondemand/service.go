// Package ondemand runs the sandboxes that people ask for by API: machines with no
// server, to run commands in, pause, snapshot and fork.
//
// It promises that a sandbox ends or pauses at its TTL whether or not Bulkhead restarts, that
// a clean stop pauses the running ones, that those outlive a front, that a failed resume keeps the state, and that
// it reaches no sandbox of a hosted server.
package ondemand

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"bulkhead/billing"
	"bulkhead/internal/fault"
	"bulkhead/internal/periodic"
	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

const (
	// owner can't be a server. That of a template's sandboxes or of its build begins with it.
	owner = "@api"
	// keepEnded is also how long an idempotency key is remembered, at least.
	keepEnded    = 7 * 24 * time.Hour
	stopPatience = 20 * time.Second
	writeTimeout = 10 * time.Second
)

// BuildOwner names the egress rules of a template's build.
func BuildOwner(template string) string { return owner + "-build:" + template }

// Registries is how a sandbox uses the operator's package registries.
type Registries interface {
	// Hosts returns their host:ports, and those that they send downloads to.
	Hosts(ctx context.Context, tenantID string) ([]string, error)
	// Env points pip and npm to them.
	Env() map[string]string
}

// Config is what a Service needs.
type Config struct {
	DB       *gorm.DB
	Runtime  *nodes.Node
	Packages Registries
	Secrets  Secrets
	// Shard has the tenants whose sandboxes it runs.
	Shard shard.Shard
	// Billing may be nil.
	Billing *billing.Service
	// Trust is certificates in PEM that sandboxes trust beside Debian's.
	Trust string
	// Permit, if set, may refuse a tenant new sandboxes, more time and commands.
	Permit func(ctx context.Context, tenantID string) error
	// OnDenied, if set, hears of each refused connection. It must not block.
	OnDenied func(tenantID, sandboxID, destination, reason string)
	Log      *slog.Logger
	// StopTimeout is how long Close spends pausing sandboxes: 20 seconds.
	StopTimeout time.Duration
}

// Service is safe for concurrent use.
type Service struct {
	config Config
	// open ends when Close begins.
	open    context.Context
	close   context.CancelFunc
	tasks   periodic.Tasks
	recipes recipes
	// billed has, by its ID, the func() that ends a snapshot's billing.
	billed sync.Map

	mu sync.Mutex
	// live has the sandboxes that have not ended, by tenant and ID.
	live map[string]map[string]*live
	// starting counts, by tenant, those that are not in live yet.
	starting map[string]int
	// requests has the idempotent requests in progress.
	requests map[string]chan struct{}
}

// New takes up the sandboxes of earlier runs. Close it before the runtime.
func New(ctx context.Context, config Config) (*Service, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	s := &Service{config: config, live: map[string]map[string]*live{}, starting: map[string]int{}, requests: map[string]chan struct{}{}}
	s.recipes.own, s.recipes.offered = map[node.Ref]Recipe{}, map[node.Ref]sandbox.Template{}
	s.open, s.close = context.WithCancel(context.WithoutCancel(ctx))
	if err := s.inherit(ctx); err != nil {
		return nil, fmt.Errorf("take up an earlier run's sandboxes: %w", err)
	}
	config.Runtime.Events.OnEgress(s.egressEvent)
	if config.Billing != nil {
		s.tasks.Every(budgetCheckEvery, s.pauseStopped, nil)
	}
	return s, nil
}

// Close pauses the running sandboxes, and ends those that there is no time for.
func (s *Service) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(s.config.StopTimeout, stopPatience))
	defer cancel()
	s.stop(func(l *live) {
		if err := l.change(ctx, func(*nodes.Sandbox) error { return l.pause(ctx) }); err != nil {
			l.end("Bulkhead stopped, and could not pause it first.")
		}
	})
}

// Leave is Close for a front that is being replaced. The running sandboxes run on.
func (s *Service) Leave() {
	s.stop(func(l *live) {
		_ = l.change(context.Background(), func(box *nodes.Sandbox) error { // One that has ended needs nothing.
			if l.life.SetConn(nil); box != nil {
				box.Leave()
			}
			return nil
		})
	})
}

func (s *Service) stop(each func(*live)) {
	s.mu.Lock()
	s.close()
	var all []*live
	for _, tenant := range s.live {
		all = slices.AppendSeq(all, maps.Values(tenant))
	}
	s.mu.Unlock()
	s.tasks.Stop()
	var stopping sync.WaitGroup
	for _, l := range all {
		stopping.Go(func() { each(l) })
	}
	stopping.Wait()
}

// EndAll ends a tenant's sandboxes, and empties its pools until it next creates one.
func (s *Service) EndAll(tenantID, reason string) {
	for _, l := range s.lives(Caller{TenantID: tenantID}) {
		l.end(reason)
	}
	s.withdrawAll(tenantID)
}

// DropTenant ends a tenant's sandboxes and deletes its snapshots.
func (s *Service) DropTenant(ctx context.Context, tenantID string) error {
	by := Caller{TenantID: tenantID}
	s.EndAll(tenantID, "Its tenant was deleted.")
	snapshots, err := s.Snapshots(ctx, by)
	for _, snapshot := range snapshots {
		err = errors.Join(err, s.DeleteSnapshot(ctx, by, snapshot.ID))
	}
	return err
}

// DeleteOld deletes the records of sandboxes that ended over a week ago.
func (s *Service) DeleteOld(ctx context.Context) error {
	return s.config.DB.WithContext(ctx).Where("ended_at < ?", now().Add(-keepEnded)).Delete(&Sandbox{}).Error
}

func (s *Service) egressEvent(event sandbox.EgressEvent) {
	if !strings.HasPrefix(event.Owner, owner) || event.Refusal == "" || s.config.OnDenied == nil {
		return
	}
	s.config.OnDenied(event.Tenant, event.Sandbox, event.Target, string(event.Refusal))
}

func (s *Service) permit(ctx context.Context, by Caller) error {
	if s.config.Permit == nil {
		return nil
	}
	return s.config.Permit(ctx, by.TenantID)
}

func (s *Service) lives(by Caller) []*live {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(s.live[by.TenantID])), func(l *live) bool { return !by.sees(l.keyID) })
}

// List returns the running and paused sandboxes, newest first.
func (s *Service) List(by Caller) (list []Sandbox) {
	for _, l := range s.lives(by) {
		if record := l.describe(); record.State != Ended {
			list = append(list, record)
		}
	}
	slices.SortFunc(list, func(a, b Sandbox) int { return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return list
}

func (s *Service) lookup(by Caller, id string) *live {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.live[by.TenantID][id]; l != nil && by.sees(l.keyID) {
		return l
	}
	return nil
}

// Get returns a sandbox, for a week after its end too.
func (s *Service) Get(ctx context.Context, by Caller, id string) (Sandbox, error) {
	if l := s.lookup(by, id); l != nil {
		return l.describe(), nil
	}
	var found []Sandbox
	if idForm.MatchString(id) {
		if err := s.of(ctx, by.TenantID).Where("id = ? AND state = ?", id, Ended).Find(&found).Error; err != nil {
			return Sandbox{}, err
		}
	}
	if len(found) == 0 || !by.sees(found[0].KeyID) {
		return Sandbox{}, fault.New(fault.NotFound, "sandbox_not_found", "There is no sandbox %.64q among those made by API.", id)
	}
	return found[0], nil
}

// find returns a sandbox that has not ended.
func (s *Service) find(ctx context.Context, by Caller, id string) (*live, error) {
	if l := s.lookup(by, id); l != nil {
		return l, nil
	}
	record, err := s.Get(ctx, by, id)
	if err != nil {
		return nil, err
	}
	return nil, errEnded(record)
}

func errEnded(record Sandbox) error {
	return fault.New(fault.NotFound, "sandbox_ended", "The sandbox %s has ended. %s", record.ID, record.EndReason)
}

func (s *Service) of(ctx context.Context, tenantID string) *gorm.DB {
	return s.config.DB.WithContext(ctx).Where("tenant_id = ?", tenantID)
}

// steady returns a context for a write that must not be left half done.
func steady() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), writeTimeout)
}
