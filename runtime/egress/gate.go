// Package egress is the only way out of a tenant's namespace.
//
// It answers DNS itself and forwards nothing: an allowed name gets a stand-in
// address that means that name for that sandbox. A connection to a stand-in is
// dialled from the host, by name. Everything else is refused at once.
package egress

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// Gate serves the sandboxes of one tenant's namespace.
type Gate struct {
	dialer  *netguard.Dialer
	tenant  *network.Tenant
	serving sync.WaitGroup

	mu     sync.Mutex
	passes map[netip.Addr]*Pass
}

// Open starts serving the two sockets of tenant.
func Open(tenant *network.Tenant, dialer *netguard.Dialer) *Gate {
	g := &Gate{dialer: dialer, tenant: tenant, passes: map[netip.Addr]*Pass{}}
	g.serving.Go(func() { serveUntilClosed(g.answerQuery()) })
	g.serving.Go(func() { serveUntilClosed(g.acceptConnection) })
	return g
}

func serveUntilClosed(serveOne func() error) {
	for {
		err := serveOne()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Out of descriptors, most likely.
		}
	}
}

// Close stops serving. Close the passes first.
func (g *Gate) Close() {
	_, _ = g.tenant.TCP.Close(), g.tenant.DNS.Close()
	g.serving.Wait()
}

// Admit lets the sandbox at address reach what policy allows. The firewall has
// made sure that no other sandbox can use that address.
func (g *Gate) Admit(address netip.Addr, policy sandbox.Egress) *Pass {
	p := newPass(policy)
	p.leave = func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.passes, address)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.passes[address] = p
	return p
}

// passOf returns nil for an address that belongs to no sandbox.
func (g *Gate) passOf(from netip.AddrPort) *Pass {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passes[from.Addr().Unmap()]
}
