// Package gateway is the data path: the front door that sorts requests by host,
// and the MCP endpoints that put clients of any revision through to servers of
// any revision.
//
// It has three nouns. A session is a client: its key, its handshake and its
// streams. A process is a copy of a server, awake or asleep, which the server's
// isolation gives to one call, one session, one key or the tenant. A space holds
// one tenant's sessions and processes. Locks are taken in the order gateway,
// space, then either a session or a process, never both.
//
// It promises that a session answers only to the key that opened it, that what a
// shared process sends reaches only the caller that it is known to be for, that a
// caller's headers never reach a server, and that a server's bytes leave only as
// JSON or as events, bounded in size and time. A call on a process that is awake
// touches no database and starts nothing.
//
// It also promises that every request passes policy, that its server gets what
// policy saw, and that a call is in the audit journal before its reply leaves.
//
// A call goes frontdoor.go, its transport (streamable.go, stateless.go or
// sse.go), relay.go, police.go, job.go and link.go. Its reply comes back through
// link.go, inbound.go, job.go, relay.go, record.go and stream.go.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	otel "go.opentelemetry.io/otel/trace"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/nodes"
	"bulkhead/tenants"
)

const (
	reasonShutdown = "Bulkhead is shutting down."
	// sleepsAtOnce bounds the snapshots that are written at one time, since each
	// takes a processor and a copy of its sandbox's memory.
	sleepsAtOnce = 4
)

var errShutdown = fault.New(fault.Unavailable, "shutting_down", reasonShutdown)

// Config is what a Gateway needs. The limits have defaults.
type Config struct {
	// Domain is the main host, and the parent of every server's own host.
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS bool
	// Web serves the main host, except for /mcp.
	Web       http.Handler
	Tenants   *tenants.Store
	Catalog   *catalog.Service
	Runtime   *nodes.Node
	Sandboxes *sandboxes.Registry
	Issuer    *tenants.Issuer
	Vault     *tenants.Vault
	Policy    *policy.Service
	Marks     *marks.Store
	Approvals *approval.Service
	Audit     *audit.Trail
	Log       *slog.Logger
	// Tracer is nil unless traces are exported.
	Tracer otel.Tracer
	// Billing may be nil.
	Billing *billing.Service

	// MaxMessageBytes bounds a request's body and a server's line: 32 MiB.
	MaxMessageBytes int
	// MaxSessionsPerKey is 1,000 and MaxSessionsPerTenant is 10,000.
	MaxSessionsPerKey    int
	MaxSessionsPerTenant int
	// MaxAwakePerKey bounds the running sandboxes that one key started: 100.
	MaxAwakePerKey int
	// StallTimeout is how long a client may go without sending its body or
	// reading its reply: 30 seconds.
	StallTimeout time.Duration
	// KeepAlive is the longest that an event stream stays silent: 15 seconds.
	KeepAlive time.Duration
	// StopTimeout is how long Close spends putting sandboxes to sleep: 20 seconds.
	StopTimeout time.Duration
	// SweepEvery is how often sleeping state is checked against its keys: a minute.
	SweepEvery time.Duration
}

// Gateway is the handler for Bulkhead's listener. The http.Server around it must
// set no ReadTimeout or WriteTimeout, since streams last as long as sessions.
type Gateway struct {
	config Config
	// open ends when Close begins, and life when Close runs out of patience.
	open, life    context.Context
	close, finish context.CancelFunc
	sleepSlots    chan struct{}
	draining      atomic.Bool

	mu     sync.RWMutex
	spaces map[string]*space // by tenant ID
}

// New returns a Gateway that serves the sessions that earlier runs left. The
// catalog must have started.
func New(config Config) *Gateway {
	config.Domain = strings.TrimSuffix(strings.ToLower(config.Domain), ".")
	config.Log = cmp.Or(config.Log, slog.Default())
	config.MaxMessageBytes = cmp.Or(config.MaxMessageBytes, 32<<20)
	config.MaxSessionsPerKey = cmp.Or(config.MaxSessionsPerKey, 1000)
	config.MaxSessionsPerTenant = cmp.Or(config.MaxSessionsPerTenant, 10_000)
	config.MaxAwakePerKey = cmp.Or(config.MaxAwakePerKey, 100)
	config.StallTimeout = cmp.Or(config.StallTimeout, 30*time.Second)
	config.KeepAlive = cmp.Or(config.KeepAlive, 15*time.Second)
	config.StopTimeout = cmp.Or(config.StopTimeout, 20*time.Second)
	config.SweepEvery = cmp.Or(config.SweepEvery, time.Minute)
	g := &Gateway{config: config, spaces: map[string]*space{}, sleepSlots: make(chan struct{}, sleepsAtOnce)}
	g.life, g.finish = context.WithCancel(context.Background())
	g.open, g.close = context.WithCancel(g.life)
	g.inherit()
	config.Vault.OnChange(g.secretChanged)
	go g.sweep()
	return g
}

// Close fails the calls in flight, closes the streams, and puts the sandboxes to
// sleep, or destroys those that there is no time for. Call it before
// http.Server.Shutdown, which would otherwise wait for the streams.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.close()
	g.mu.Unlock()
	defer g.finish()
	defer time.AfterFunc(g.config.StopTimeout, g.finish).Stop()
	var stopping sync.WaitGroup
	for _, sp := range g.allSpaces() {
		stopping.Go(sp.shutDown)
	}
	stopping.Wait()
	return nil
}

func (g *Gateway) allSpaces() []*space {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Values(g.spaces))
}

// enter returns the space of a key's tenant, which from then on watches the key.
func (g *Gateway) enter(grant *tenants.Grant) (*space, error) {
	sp := g.space(grant.Tenant.ID)
	if g.open.Err() != nil {
		return nil, errShutdown
	}
	sp.watchKey(grant)
	return sp, nil
}

func (g *Gateway) space(tenantID string) *space {
	g.mu.RLock()
	sp := g.spaces[tenantID]
	g.mu.RUnlock()
	if sp != nil {
		return sp
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.spaces[tenantID] == nil {
		g.spaces[tenantID] = g.newSpace(tenantID)
	}
	return g.spaces[tenantID]
}

// tally counts by name, and forgets a name at zero.
type tally map[string]int

func (t tally) add(name string, n int) {
	if t[name] += n; t[name] == 0 {
		delete(t, name)
	}
}
