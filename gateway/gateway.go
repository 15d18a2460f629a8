// Package gateway is the data path: the front door that sorts requests by host,
// and the MCP endpoint that gives each session a sandbox of its own.
//
// It promises that a session answers only to the key that opened it, that a
// caller's headers never reach a server, and that a server's bytes leave only as
// JSON or as events, bounded in size and time. A call on an open session touches
// no database and starts no process.
//
// A call goes frontdoor.go, streamable.go, relay.go, then to the sandbox, and its
// reply comes back through lines.go, relay.go and stream.go.
package gateway

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"bulkhead/catalog"
	"bulkhead/sandboxes"
	"bulkhead/tenants"
)

// Config is what a Gateway needs. The limits have defaults.
type Config struct {
	// Domain is the main host, and the parent of every server's own host.
	Domain string
	// Web serves the main host, except for /mcp.
	Web       http.Handler
	Tenants   *tenants.Store
	Catalog   *catalog.Service
	Sandboxes *sandboxes.Registry
	Log       *slog.Logger

	// MaxMessageBytes bounds a request's body and a server's line: 32 MiB.
	MaxMessageBytes int
	// MaxSessionsPerKey is 100 and MaxSessionsPerTenant is 1,000.
	MaxSessionsPerKey    int
	MaxSessionsPerTenant int
	// StallTimeout is how long a client may go without sending its body or
	// reading its reply: 30 seconds.
	StallTimeout time.Duration
	// KeepAlive is the longest that an event stream stays silent: 15 seconds.
	KeepAlive time.Duration
}

// Gateway is the handler for Bulkhead's listener. The http.Server around it must
// set no ReadTimeout or WriteTimeout, since streams last as long as sessions.
type Gateway struct {
	config Config
	// running counts the sessions that have not yet destroyed their sandbox.
	running sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	sessions map[string]*session
	// These count by key ID and tenant ID, sessions that are opening included.
	keySessions    tally
	tenantSessions tally
	// tenantBytes counts the request bodies that each tenant has in memory.
	tenantBytes tally
}

// New returns a Gateway.
func New(config Config) *Gateway {
	config.Domain = strings.TrimSuffix(strings.ToLower(config.Domain), ".")
	config.Log = cmp.Or(config.Log, slog.Default())
	config.MaxMessageBytes = cmp.Or(config.MaxMessageBytes, 32<<20)
	config.MaxSessionsPerKey = cmp.Or(config.MaxSessionsPerKey, 100)
	config.MaxSessionsPerTenant = cmp.Or(config.MaxSessionsPerTenant, 1000)
	config.StallTimeout = cmp.Or(config.StallTimeout, 30*time.Second)
	config.KeepAlive = cmp.Or(config.KeepAlive, 15*time.Second)
	return &Gateway{config: config, sessions: map[string]*session{}, keySessions: tally{}, tenantSessions: tally{}, tenantBytes: tally{}}
}

// Close refuses new sessions, ends the open ones and waits for their sandboxes
// to be destroyed. Call it before http.Server.Shutdown, which would otherwise
// wait for their streams.
func (g *Gateway) Close() error {
	g.mu.Lock()
	g.closed = true
	open := make([]*session, 0, len(g.sessions))
	for _, s := range g.sessions {
		open = append(open, s)
	}
	g.mu.Unlock()
	for _, s := range open {
		s.end(reasonShutdown)
	}
	g.running.Wait()
	return nil
}

// tally counts by name, and forgets a name at zero.
type tally map[string]int

func (t tally) add(name string, n int) {
	if t[name] += n; t[name] == 0 {
		delete(t, name)
	}
}
