package netguard

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"

	"bulkhead/internal/netrule"
)

// ErrForbidden is for what Rails block.
var ErrForbidden = fmt.Errorf("%w: the operator blocks it for every tenant", ErrBlocked)

// Rails are the operator's rules that change while Bulkhead runs. The zero value and
// nil have none.
type Rails struct {
	mu      sync.Mutex
	block   netrule.List
	private map[string][]netip.Prefix // by tenant
	open    map[*railedConn]bool
}

// Set replaces the block list and each tenant's private ranges, and closes the
// connections that would no longer be made.
func (r *Rails) Set(block netrule.List, private map[string][]netip.Prefix) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.block, r.private = block, private
	for conn := range r.open {
		if r.judge(conn) != nil {
			_ = conn.Conn.Close()
		}
	}
}

// Forbids reports whether the block list names the target.
func (r *Rails) Forbids(target netrule.Target) bool {
	block, _ := r.of("")
	return block.Matches(target)
}

func (r *Rails) of(tenant string) (block netrule.List, private []netip.Prefix) {
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.block, r.private[tenant]
}

// judge needs r.mu held.
func (r *Rails) judge(c *railedConn) error {
	switch {
	case r.block.Matches(c.target) || within(c.address, r.block.Ranges(c.target.Port)):
		return ErrForbidden
	case c.private && !within(c.address, r.private[c.tenant]):
		return ErrPrivate
	}
	return nil
}

// watch judges a new connection again, since the rules may have changed during its dial.
func (r *Rails) watch(c *railedConn) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.judge(c); err != nil {
		_ = c.Conn.Close()
		return nil, err
	}
	if r.open == nil {
		r.open = map[*railedConn]bool{}
	}
	c.rails, r.open[c] = r, true
	return c, nil
}

type railedConn struct {
	net.Conn
	rails   *Rails
	tenant  string
	target  netrule.Target
	address netip.Addr
	// private says that only the tenant's own ranges allow it.
	private bool
}

func (c *railedConn) Close() error {
	c.rails.mu.Lock()
	delete(c.rails.open, c)
	c.rails.mu.Unlock()
	return c.Conn.Close()
}

func (c *railedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Client is for one request on a tenant's behalf. It keeps no connection, and follows
// no redirect, which would carry a credential to another host.
func (d *Dialer) Client(tenant string) *http.Client {
	transport := d.For(tenant).Transport()
	transport.DisableKeepAlives = true
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// For returns a dialer that also reaches the private ranges opened to a tenant. No
// connection of its transports may be used for another.
func (d *Dialer) For(tenant string) *Dialer {
	own := *d
	own.tenant = tenant
	return &own
}
