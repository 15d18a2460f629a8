package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"bulkhead/runtime/sandbox"
)

const (
	maxConnections = 256
	maxBlocked     = 64
)

// firstStandIn is the first address handed out for a name. Like network.Range,
// it is in the block set aside for benchmarks.
var firstStandIn = netip.MustParseAddr("198.19.0.1")

// Pass is one sandbox's way out.
type Pass struct {
	allowed  map[string]bool // by host:port
	standIns map[string]netip.Addr
	names    map[netip.Addr]string
	slots    chan struct{}
	ctx      context.Context // ends with the pass, and with it every connection
	cancel   context.CancelFunc
	leave    func()

	mu      sync.Mutex
	blocked []string
}

func newPass(policy sandbox.Egress) *Pass {
	p := &Pass{allowed: map[string]bool{}, standIns: map[string]netip.Addr{}, names: map[netip.Addr]string{}, slots: make(chan struct{}, maxConnections)}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	next := firstStandIn
	for _, registry := range policy.Registries {
		registry = strings.ToLower(registry)
		host, _, err := net.SplitHostPort(registry)
		if err != nil {
			continue // It names nothing, so it allows nothing.
		}
		p.allowed[registry] = true
		if _, known := p.standIns[host]; !known {
			p.standIns[host], p.names[next] = next, host
			next = next.Next()
		}
	}
	return p
}

// resolve returns the stand-in for an allowed name.
func (p *Pass) resolve(name string) (netip.Addr, bool) {
	address, ok := p.standIns[name]
	if !ok {
		p.block(name)
	}
	return address, ok
}

// route returns the host that a connection to address is for, if it is allowed.
func (p *Pass) route(address netip.AddrPort) (string, bool) {
	host, ok := p.names[address.Addr()]
	if !ok {
		host = address.Addr().String()
	}
	target := net.JoinHostPort(host, strconv.Itoa(int(address.Port())))
	if !p.allowed[target] {
		p.block(target)
	}
	return host, p.allowed[target]
}

func (p *Pass) block(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.blocked) < maxBlocked && !slices.Contains(p.blocked, target) {
		p.blocked = append(p.blocked, target)
	}
}

// Blocked lists the first names and addresses that the sandbox was refused.
func (p *Pass) Blocked() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.blocked)
}

// Close cuts the sandbox's connections and refuses new ones.
func (p *Pass) Close() {
	p.leave()
	p.cancel()
}
