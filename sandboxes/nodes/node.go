// Package nodes is the front's side of the node API: how it starts sandboxes on a worker, holds
// them, and has them billed.
//
// It promises that a sandbox is billed from when it is handed over until it ends, that what was
// set is set again on a worker that restarted, and that a worker gets only the secrets that a
// sandbox's rules name.
package nodes

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Config sets up a Node. Socket and Log are required.
type Config struct {
	Socket rpc.Socket
	Log    *slog.Logger
	// Secrets is needed once a template or a rule names a secret.
	Secrets sandbox.Secrets
	// Dialer is for Transport. Pools.SetRails sets its Rails too.
	Dialer *netguard.Dialer
	// Meter, if set, decides on and hears of each sandbox that has a payer.
	Meter Meter
	// Observe, if set, gets the time of each step of a boot, a bake or a restore.
	Observe func(driver, step string, took time.Duration)
}

// Node is one worker. It is safe for concurrent use.
type Node struct {
	Pools  *Pools
	States States
	Data   Data
	Cache  Cache
	Events *Events

	cfg    Config
	link   *link
	roster *roster
}

// Connect waits for the worker, and takes it over from any earlier front. It connects again
// whenever the worker restarts.
func Connect(ctx context.Context, cfg Config) (*Node, error) {
	cfg.Dialer = cmp.Or(cfg.Dialer, &netguard.Dialer{})
	n := &Node{cfg: cfg, link: newLink(cfg.Socket, cfg.Log), roster: newRoster()}
	n.Pools, n.States, n.Data, n.Cache, n.Events = newPools(n), States{n.link}, Data{n}, Cache{n.link}, newEvents(n)
	if err := n.link.open(ctx, n.Pools.restore, n.Events.take, func() { n.roster.welcome(nil) }); err != nil {
		return nil, err
	}
	return n, nil
}

// Close lets go of the worker. It stops no sandbox.
func (n *Node) Close() {
	n.link.close()
	for _, s := range n.roster.all() {
		s.Leave()
	}
	n.Events.working.Wait()
}

// Info describes the worker.
func (n *Node) Info() node.Info { return *n.link.info.Load() }

// Capacity reports on every tenant. It is zero while the worker is away.
func (n *Node) Capacity() node.Capacity { return n.link.peek(node.Query{Capacity: true}).Capacity }

// Settle ends a front's start. The worker drops the pools and rules that were not set again,
// and stops the sandboxes of earlier fronts that were not adopted.
func (n *Node) Settle(ctx context.Context) (err error) {
	for _, ref := range n.roster.abandon() {
		_, failed := call(ctx, n.link, node.Stop, node.StopRequest{Ref: ref})
		err = errors.Join(err, failed)
	}
	n.Pools.complete()
	return err
}

// Transport is for requests that Bulkhead itself makes for an owner, such as to a
// remote server. It dials through the guard and brokers the owner's credentials,
// but doesn't apply the allow list. Keep it: it holds connections open.
func (n *Node) Transport(tenant, owner string) http.RoundTripper {
	base := n.cfg.Dialer.For(tenant).Transport()
	base.DisableCompression = true
	return &broker.Transport{
		Secrets: sandbox.TenantSecrets{All: n.cfg.Secrets, Tenant: tenant}, Base: base, Decoders: broker.NewDecoders(),
		Credentials: func() []sandbox.Credential { return n.Pools.credentials(node.Ref{Tenant: tenant, ID: owner}) },
	}
}
