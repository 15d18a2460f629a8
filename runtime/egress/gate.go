// Package egress is the only way out of a tenant's namespace.
//
// It answers DNS itself: a name gets a stand-in address that means that name for
// that sandbox. The rules are applied when the sandbox connects, or asks for a record
// that is no address, and only an allowed name is then resolved, from the host.
// Everything else is refused. TLS is ended here only for the hosts of
// brokered secrets.
//
// It runs in a process of its own, without root, since it parses what guests send. Run is that process.
//
// The proxy knows a sandbox by a connection's source, and the name by its destination, so the rules hold for
// any program, whether or not it reads proxy variables. It dials through internal/netguard. Package sniff
// checks the names inside the stream, and package broker puts secrets in.
package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"bulkhead/internal/contain"
	"bulkhead/internal/netguard"
	"bulkhead/runtime/egress/broker"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// The defaults of Limits.
const (
	DefaultConnections    = 256
	DefaultBytesPerSecond = 64 << 20
)

// Limits bound each sandbox.
type Limits struct {
	Connections int
	// BytesPerSecond counts both directions together.
	BytesPerSecond int
}

// Config is what one pass needs.
type Config struct {
	Dialer *netguard.Dialer
	// Secrets is needed only if a policy has credentials.
	Secrets Secrets
	Limits  Limits
	// Report is called on the path of a connection. It hears of a refusal before the guest does.
	Report func(sandbox.EgressEvent)
}

// Secrets is where one pass gets values, each time that it needs one.
type Secrets interface {
	broker.Secrets
	// Certify is that of sandbox.Secrets, for a host:port.
	Certify(ctx context.Context, target string, publicKey []byte) ([]byte, error)
}

// gate serves the sandboxes of one tenant's namespace.
type gate struct {
	dialer  *netguard.Dialer
	tcp     *net.TCPListener
	dns     net.PacketConn
	serving sync.WaitGroup

	mu     sync.Mutex
	passes map[netip.Addr]*Pass
}

func openGate(tcp *net.TCPListener, dns net.PacketConn, dialer *netguard.Dialer) *gate {
	g := &gate{dialer: dialer, tcp: tcp, dns: dns, passes: map[netip.Addr]*Pass{}}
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

// close stops serving. Close the passes first.
func (g *gate) close() {
	_, _ = g.tcp.Close(), g.dns.Close()
	g.serving.Wait()
}

// admit gives the sandbox at address a pass that allows nothing yet.
func (g *gate) admit(address netip.Addr, cfg Config) *Pass {
	p := newPass(cfg)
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
func (g *gate) passOf(from netip.AddrPort) *Pass {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passes[from.Addr().Unmap()]
}

func (g *gate) acceptConnection() error {
	guest, err := g.tcp.AcceptTCP()
	if err != nil {
		return err
	}
	defer contain.Panic(func(error) { reset(guest) })
	p := g.passOf(guest.RemoteAddr().(*net.TCPAddr).AddrPort())
	destination, err := network.OriginalDestination(guest)
	if p == nil || err != nil {
		reset(guest)
	} else if f := p.open(guest, destination); f != nil {
		go f.serve()
	}
	return nil
}

// reset makes a client see an error, not an empty reply.
func reset(guest *net.TCPConn) {
	_ = guest.SetLinger(0)
	_ = guest.Close()
}
