// Package nodes is the front's side of the node API: how it starts sandboxes on workers, holds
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
	"slices"
	"sync"
	"time"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Config sets up a Node. Log is required, and either Socket or Cluster.
type Config struct {
	Socket  rpc.Socket
	Cluster *Cluster
	Log     *slog.Logger
	// Secrets is needed once a template or a rule names a secret.
	Secrets sandbox.Secrets
	// Dialer is for Transport. Pools.SetRails sets its Rails too.
	Dialer *netguard.Dialer
	// Meter, if set, decides on and hears of each sandbox that has a payer.
	Meter Meter
	// WarmLimit, if set, returns the most spares that a tenant's plan allows, or nil.
	WarmLimit func(tenant string) *int
	// Observe, if set, gets the time of each step of a boot, a bake or a restore.
	Observe func(driver, step string, took time.Duration)
}

// Node is the worker of one host, or all of a cluster's as if they were one. It is safe for concurrent use.
type Node struct {
	Pools      *Pools
	Boundaries *Boundaries
	States     States
	Data       Data
	Cache      Cache
	Events     *Events

	cfg     Config
	fleet   *fleet
	storage storage
}

// Connect waits for the workers, and takes them over from any earlier front. It connects again
// whenever one restarts.
func Connect(ctx context.Context, cfg Config) (_ *Node, err error) {
	cfg.Dialer = cmp.Or(cfg.Dialer, &netguard.Dialer{})
	n := &Node{cfg: cfg}
	n.fleet, n.Pools, n.States, n.Data, n.Cache, n.Events = newFleet(n), newPools(n), States{n}, Data{n}, Cache{n}, newEvents(n)
	n.Boundaries = &Boundaries{node: n, demands: map[node.Ref]sandbox.Boundary{}}
	if cfg.Cluster == nil {
		n.storage = onWorker{n.fleet}
		err = n.fleet.openOne(ctx, cfg.Socket)
	} else {
		n.storage = newInBucket(n)
		err = n.fleet.openMany(ctx)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

// Close lets go of the workers. It stops no sandbox.
func (n *Node) Close() {
	n.fleet.close()
	n.storage.close()
	for _, s := range n.awake() {
		s.Leave()
	}
	n.Events.working.Wait()
}

func (n *Node) awake() (all []*Sandbox) {
	for _, w := range n.fleet.all() {
		all = append(all, w.roster.all()...)
	}
	return all
}

// Info describes the worker, or a cluster's usual one. Its Driver is the one that a sandbox with no demand of its own gets.
func (n *Node) Info() node.Info {
	info := *n.fleet.usualInfo()
	if driver, err := n.Boundaries.Driver("", "", false); err == nil && driver != info.Driver.Name {
		info.Driver, info.DriverReason = sandbox.DriverInfo{Name: driver}, "The operator accepts no weaker boundary."
	}
	return info
}

// Capacity reports on every tenant. It adds up the workers that answer, and is zero if none does.
func (n *Node) Capacity() node.Capacity {
	var adding sync.Mutex
	sum := node.Capacity{HeldByTenant: map[string]int{}, DiskBytes: map[string]int64{}}
	_ = n.fleet.each(func(w *worker) error {
		c := w.peek(node.Query{Capacity: true}).Capacity
		adding.Lock()
		defer adding.Unlock()
		sum.CPUs, sum.MemoryMB, sum.HeldMB = sum.CPUs+c.CPUs, sum.MemoryMB+c.MemoryMB, sum.HeldMB+c.HeldMB
		sum.DiskMB, sum.FreeDiskMB, sum.OverBudget = sum.DiskMB+c.DiskMB, sum.FreeDiskMB+c.FreeDiskMB, sum.OverBudget+c.OverBudget
		for tenant, mb := range c.HeldByTenant {
			sum.HeldByTenant[tenant] += mb
		}
		for part, bytes := range c.DiskBytes {
			sum.DiskBytes[part] += bytes
		}
		return nil
	})
	return sum
}

// Settle ends a front's start. The workers drop the pools and rules that were not set again,
// and stop the sandboxes of earlier fronts that were not adopted.
func (n *Node) Settle(ctx context.Context) error {
	left := n.fleet.settle()
	defer n.Pools.complete()
	return n.fleet.each(func(w *worker) (err error) {
		for _, ref := range left[w] {
			_, failed := call(ctx, w.link, node.Stop, node.StopRequest{Ref: ref})
			err = errors.Join(err, failed)
		}
		return err
	})
}

// Transport is for requests that Bulkhead itself makes for an owner, such as to a
// remote server. It dials through the guard and brokers the owner's credentials and any others,
// but doesn't apply the allow list. Keep it: it holds connections open.
func (n *Node) Transport(tenant, owner string, whom For, others ...sandbox.Credential) http.RoundTripper {
	base := n.cfg.Dialer.For(tenant).Transport()
	base.DisableCompression = true
	return &broker.Transport{
		Secrets: sandbox.SecretsFor{All: n.cfg.Secrets, Asker: whom.asker(tenant)}, Base: base, Decoders: broker.NewDecoders(),
		Credentials: func() []sandbox.Credential {
			return slices.Concat(n.Pools.credentials(node.Ref{Tenant: tenant, ID: owner}), others)
		},
	}
}
