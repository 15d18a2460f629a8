// Package gateway is the data path. It puts clients of any revision of MCP through to servers of
// any revision, and joins the four packages that a call passes in turn:
//
//   - transport reads and writes HTTP;
//   - session keeps each client's session and streams;
//   - enforce applies scopes, pins and policy, and records the call;
//   - backend owns the sandboxes.
//
// Each imports only those after it, and declares the small interface by which a reply comes
// back. Each keeps a tenant's state apart, so tenants share no lock on the path of a call.
package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/calls"
	"bulkhead/gateway/backend"
	"bulkhead/gateway/session"
	"bulkhead/gateway/transport"
	"bulkhead/internal/periodic"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers/routes"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

// Config is what a Gateway needs. The limits have defaults.
type Config struct {
	// Domain is the main host, and the parent of every server's own host.
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS bool
	// Web serves the main host, except for /mcp.
	Web       http.Handler
	Tenants   *tenants.Store
	Routes    *routes.Table
	Runtime   backend.Runtime
	Sandboxes *sandboxes.Registry
	Issuer    *tenants.Issuer
	Vault     *secrets.Vault
	Policy    *policy.Service
	Toolsets  *toolsets.Service
	Marks     *marks.Store
	Approvals *approval.Service
	Audit     *audit.Trail
	Calls     *calls.Recorder
	Log       *slog.Logger
	// Tracer is nil unless traces are exported.
	Tracer trace.Tracer
	// Billing may be nil.
	Billing *billing.Service

	// MaxMessageBytes bounds a request's body and a server's line: 32 MiB.
	MaxMessageBytes int
	// MaxSessionsPerKey is 1,000, and each subject has as many. MaxSessionsPerTenant is 10,000, and
	// also bounds the sandboxes of subjects and conversations.
	MaxSessionsPerKey    int
	MaxSessionsPerTenant int
	// MaxAwakePerKey bounds the running sandboxes that one key started: 100.
	MaxAwakePerKey int
	// StallTimeout is how long a client may go without sending its body or
	// reading its reply: 30 seconds.
	StallTimeout time.Duration
	// KeepAlive is the longest that an event stream stays silent: 15 seconds.
	KeepAlive time.Duration
	// ShelveAfter is how long a session whose sandbox sleeps stays in memory unused: 30 seconds. It is
	// also how often the shelved ones are looked over.
	ShelveAfter time.Duration
	// StopTimeout is how long Close spends putting sandboxes to sleep: 20 seconds.
	StopTimeout time.Duration
}

// Gateway is the handler for Bulkhead's listener. The http.Server around it must
// set no ReadTimeout or WriteTimeout, since streams last as long as sessions.
type Gateway struct {
	*transport.Handler
	config  Config
	backend *backend.Service
	// open ends when Close begins, and life when Close runs out of patience.
	open, life    context.Context
	close, finish context.CancelFunc
	sweeping      periodic.Tasks

	mu      sync.RWMutex
	tenants map[string]*tenant // by ID
}

// New returns a Gateway that serves the sessions and the sandboxes that earlier runs left. The
// servers must have started.
func New(config Config) *Gateway {
	config.Domain = strings.TrimSuffix(strings.ToLower(config.Domain), ".")
	config.Log = cmp.Or(config.Log, slog.Default())
	config.MaxMessageBytes = cmp.Or(config.MaxMessageBytes, 32<<20)
	config.MaxSessionsPerKey = cmp.Or(config.MaxSessionsPerKey, 1000)
	config.MaxSessionsPerTenant = cmp.Or(config.MaxSessionsPerTenant, 10_000)
	config.MaxAwakePerKey = cmp.Or(config.MaxAwakePerKey, 100)
	config.StallTimeout = cmp.Or(config.StallTimeout, 30*time.Second)
	config.KeepAlive = cmp.Or(config.KeepAlive, 15*time.Second)
	config.ShelveAfter = cmp.Or(config.ShelveAfter, 30*time.Second)
	config.StopTimeout = cmp.Or(config.StopTimeout, 20*time.Second)
	g := &Gateway{config: config, tenants: map[string]*tenant{}}
	g.life, g.finish = context.WithCancel(context.Background())
	g.open, g.close = context.WithCancel(g.life)
	g.backend = backend.New(g.open, g.life, backend.Config{
		Routes: config.Routes, Runtime: config.Runtime, Records: config.Sandboxes, Vault: config.Vault, Marks: config.Marks, Audit: config.Audit,
		Log: config.Log, Tracer: config.Tracer, MaxMessageBytes: config.MaxMessageBytes, MaxAwakePerKey: config.MaxAwakePerKey, MaxKept: config.MaxSessionsPerTenant,
	})
	g.Handler = transport.New(transport.Config{
		Domain: config.Domain, HTTPS: config.HTTPS, Web: config.Web, Issuer: config.Issuer, Audit: config.Audit, Log: config.Log,
		ListsOrigin: config.Tenants.ListsOrigin, Route: config.Routes.Route, Toolset: config.Toolsets.Toolset, Sessions: g.sessionsOf, MaxMessageBytes: config.MaxMessageBytes, StallTimeout: config.StallTimeout, KeepAlive: config.KeepAlive,
	})
	g.inherit()
	config.Sandboxes.OnHold(g.hold)
	config.Vault.OnChange(func(tenantID, _ string) {
		if g.open.Err() == nil { // Otherwise the next start finds them.
			g.tenant(tenantID).sandboxes.EndOverexposed()
		}
	})
	config.Vault.OnConnection(func(change secrets.ConnectionChange) {
		if change.Withdrawn && g.open.Err() == nil {
			g.tenant(change.TenantID).sandboxes.Disconnect(change.Secret, change.Users)
		}
	})
	config.Toolsets.OnChange(func(tenantID, name string) { g.tenant(tenantID).sessions.ToolsetChanged(name) })
	config.Tenants.OnDeparture(g.endDeparted)
	g.sweeping.Every(sweepEvery, g.sweep, nil)
	g.sweeping.Every(config.ShelveAfter, g.tidy, periodic.Log(config.Log, "Sessions that are out of use stay in memory"))
	return g
}

func (g *Gateway) sessionsOf(tenantID string) (*session.Table, error) {
	t := g.tenant(tenantID)
	if g.open.Err() != nil {
		return nil, backend.ErrShutdown
	}
	return t.sessions, nil
}

// Close fails the calls in flight, closes the streams, and puts the sandboxes to
// sleep, or destroys those that there is no time for. Call it before
// http.Server.Shutdown, which would otherwise wait for the streams.
func (g *Gateway) Close() error { return g.stop((*backend.Tenant).Close) }

// Leave is Close for a front that is being replaced. The sandboxes stay awake, and the
// next Gateway takes them up.
func (g *Gateway) Leave() error { return g.stop((*backend.Tenant).Leave) }

func (g *Gateway) stop(letGo func(*backend.Tenant)) error {
	g.mu.Lock()
	g.close()
	g.mu.Unlock()
	g.sweeping.Stop()
	defer g.finish()
	defer time.AfterFunc(g.config.StopTimeout, g.finish).Stop()
	var stopping sync.WaitGroup
	for _, t := range g.allTenants() {
		stopping.Go(func() {
			t.sessions.Close()
			letGo(t.sandboxes)
		})
	}
	stopping.Wait()
	return nil
}

// Load is what a tenant has open.
type Load struct {
	Sessions, Awake, Asleep int
	// Calls are those that a server is working on, and not one that waits for a person.
	Calls int
}

// Loads reports on each tenant, by ID.
func (g *Gateway) Loads() map[string]Load {
	loads := map[string]Load{}
	for id, t := range g.allTenants() {
		var load Load
		load.Sessions, load.Calls = t.sessions.Count()
		load.Awake, load.Asleep = t.sandboxes.Count()
		loads[id] = load
	}
	return loads
}

// EraseUser ends a person's or a subject's sessions and sandboxes, and returns once they are gone.
func (g *Gateway) EraseUser(ctx context.Context, tenantID string, user tenants.User) error {
	return g.tenant(tenantID).sessions.EndUser(ctx, user, "Its user was erased.")
}

// SleepIdlest makes room for the runtime, and reports whether it could.
func (g *Gateway) SleepIdlest(tenantID string, among func(sandboxID string, idleSince time.Time) bool) bool {
	return g.tenant(tenantID).sandboxes.SleepIdlest(among)
}

// Lull is backend.Tenant.Lull, for the runtime.
func (g *Gateway) Lull(ctx context.Context, tenantID, sandboxID string, sleep bool) (resume func()) {
	return g.tenant(tenantID).sandboxes.Lull(ctx, sandboxID, sleep)
}

// Suspend is backend.Tenant.Suspend, for the runtime.
func (g *Gateway) Suspend(tenantID, sandboxID string, why error) {
	g.tenant(tenantID).sandboxes.Suspend(sandboxID, why)
}
