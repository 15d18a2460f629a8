// Package enforce is the third of a call's four packages. It takes each request through the
// steps that may refuse it or hold it for approval, hands it to backend, and then screens and
// records its reply. The steps are listed in steps.go.
//
// It promises that every request passes them, on every route and in every revision, that its
// server gets what they saw but for its id and its _meta, and that a call is in the audit
// journal before its reply leaves.
//
// The caller is a model that any text can steer, so the steps are deterministic, and none asks a model.
package enforce

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/calls"
	"bulkhead/gateway/backend"
	"bulkhead/mcp/jsonrpc"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/secrets"
	"bulkhead/toolsets"
)

// Config is what a Tenant needs. Only Billing and Tracer may be nil.
type Config struct {
	Routes    backend.Routes
	Policy    *policy.Service
	Toolsets  *toolsets.Service
	Approvals *approval.Service
	Billing   *billing.Service
	Audit     *audit.Trail
	Calls     *calls.Recorder
	Vault     *secrets.Vault
	Marks     *marks.Store
	Log       *slog.Logger
	Tracer    trace.Tracer
	// KeepAlive is the longest that a client's stream may stay silent.
	KeepAlive time.Duration
}

// Tenant enforces one tenant's policy.
type Tenant struct {
	config Config
	life   context.Context
	id     string
	// marks are by key ID and by session name.
	marks *marks.Book
	// mirrored has a mirroredOf for each server ID.
	mirrored sync.Map
	// turn is held while a large message is parsed or checked.
	turn sync.Mutex
}

// NewTenant returns a Tenant whose waits for approval end with life.
func NewTenant(life context.Context, config Config, id string) *Tenant {
	return &Tenant{config: config, life: life, id: id, marks: config.Marks.Of(id)}
}

// TakeTurn waits, for a large message, until no other of the tenant's is being parsed or
// checked. So one tenant takes one processor for that, and the memory of one message.
func (t *Tenant) TakeTurn(size int) (done func()) {
	if size < jsonrpc.Large {
		return func() {}
	}
	t.turn.Lock()
	return t.turn.Unlock
}

// ForgetServer drops what is cached of a deleted server.
func (t *Tenant) ForgetServer(id string) { t.mirrored.Delete(id) }

func (t *Tenant) policy() *policy.Policy { return t.config.Policy.Current(t.id) }
