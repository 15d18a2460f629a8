package instance

import (
	"context"
	"crypto/rand"
	"runtime"
	"strings"
	"sync"

	"bulkhead/internal/undo"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// networks has the network of each tenant that has a sandbox, or a pool that isn't dormant.
type networks struct {
	cfg       Config
	ctx       context.Context
	addresses network.Addresses

	mu       sync.Mutex
	byTenant map[string]*tenantNetwork
}

func newNetworks(ctx context.Context, cfg Config) *networks {
	all := &networks{cfg: cfg, ctx: ctx, byTenant: map[string]*tenantNetwork{}}
	for _, driver := range cfg.Drivers {
		all.addresses.FirstUID = max(all.addresses.FirstUID, driver.Info().FirstUID)
	}
	return all
}

type tenantNetwork struct {
	all    *networks
	tenant string
	users  int // guarded by networks.mu
	// starts has a token for each of the tenant's sessions that is starting or waking.
	starts chan struct{}

	open      sync.Once
	err       error
	namespace *network.Tenant
	gate      *remote.Gate
	next      map[sandbox.Driver]chan *emptyMachine // the one of each driver that was prepared ahead of demand
	preparing sync.Mutex
}

// emptyMachine has its link, and nothing running in it.
type emptyMachine struct {
	sandbox.Machine
	id      string
	link    *network.Link
	release undo.Stack
}

// use returns a tenant's network, which the caller must release.
func (all *networks) use(tenant string) (*tenantNetwork, error) {
	all.mu.Lock()
	n := all.byTenant[tenant]
	if n == nil {
		// Starts take turns, so that the first of a burst don't wait for the last.
		n = &tenantNetwork{all: all, tenant: tenant, starts: make(chan struct{}, runtime.NumCPU()+1), next: map[sandbox.Driver]chan *emptyMachine{}}
		for _, driver := range all.cfg.Drivers {
			n.next[driver] = make(chan *emptyMachine, 1)
		}
		all.byTenant[tenant] = n
	}
	n.users++
	all.mu.Unlock()
	n.open.Do(func() {
		if n.namespace, n.err = network.NewTenant(&all.addresses); n.err == nil {
			n.gate = all.cfg.Egress.Open(tenant, n.namespace)
		}
	})
	if n.err != nil {
		n.release()
		return nil, n.err
	}
	return n, nil
}

func (n *tenantNetwork) release() {
	n.all.mu.Lock()
	n.users--
	last := n.users == 0
	if last {
		delete(n.all.byTenant, n.tenant)
	}
	n.all.mu.Unlock()
	if !last || n.err != nil {
		return
	}
	for _, next := range n.next {
		select {
		case m := <-next:
			n.all.cfg.logFailure("remove a prepared machine", m.release.Run())
		default:
		}
	}
	n.gate.Close()
	n.all.cfg.logFailure("close a tenant's network", n.namespace.Close())
}

func (n *tenantNetwork) takeMachine(ctx context.Context, driver sandbox.Driver) (*emptyMachine, error) {
	select {
	case m := <-n.next[driver]:
		select {
		case <-m.Done():
			n.all.cfg.logFailure("remove a prepared machine", m.release.Run())
		default:
			return m, nil
		}
	default:
	}
	return n.all.cfg.newMachine(ctx, driver, n.namespace)
}

// prepareNext makes the machine for the tenant's next sandbox on a driver.
func (n *tenantNetwork) prepareNext(driver sandbox.Driver) {
	if !n.preparing.TryLock() {
		return
	}
	defer n.preparing.Unlock()
	if len(n.next[driver]) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(n.all.ctx, n.all.cfg.StartTimeout)
	defer cancel()
	// If this fails, the next sandbox tries for itself and reports the cause.
	if m, err := n.all.cfg.newMachine(ctx, driver, n.namespace); err == nil {
		n.next[driver] <- m
	}
}

// newMachine gives it a link in the namespace, if there is one.
func (c Config) newMachine(ctx context.Context, driver sandbox.Driver, namespace *network.Tenant) (_ *emptyMachine, err error) {
	// The ID fits a DNS label and has no hyphen, for preview URLs.
	m := &emptyMachine{id: "sb" + strings.ToLower(rand.Text()[:18]), link: &network.Link{}}
	defer m.release.OnError(&err)
	ctx = c.observed(ctx, driver)
	if namespace != nil {
		err = sandbox.Step(ctx, "prepare.link", func() (err error) {
			m.link, err = namespace.NewLink(driver.Info().Link)
			return err
		})
		if err != nil {
			return nil, err
		}
		m.release.Push(m.link.Close)
	}
	err = sandbox.Step(ctx, "prepare.machine", func() (err error) {
		m.Machine, err = driver.New(ctx, m.id, m.link.Link)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.release.Push(m.Destroy)
	return m, nil
}
