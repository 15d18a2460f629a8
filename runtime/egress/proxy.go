package egress

import (
	"context"
	"io"
	"net"
	"time"

	"bulkhead/runtime/network"
)

const dialTimeout = 30 * time.Second

func (g *Gate) acceptConnection() error {
	guest, err := g.tenant.TCP.AcceptTCP()
	if err != nil {
		return err
	}
	p := g.passOf(guest.RemoteAddr().(*net.TCPAddr).AddrPort())
	if p == nil {
		refuse(guest)
		return nil
	}
	select {
	case p.slots <- struct{}{}:
		g.serving.Go(func() {
			defer func() { <-p.slots }()
			g.proxy(p, guest)
		})
	default:
		refuse(guest)
	}
	return nil
}

// refuse resets the connection, so that a client sees an error, not an empty reply.
func refuse(guest *net.TCPConn) {
	_ = guest.SetLinger(0)
	_ = guest.Close()
}

func (g *Gate) proxy(p *Pass, guest *net.TCPConn) {
	destination, err := network.OriginalDestination(guest)
	if err != nil {
		refuse(guest)
		return
	}
	host, allowed := p.route(destination)
	if !allowed {
		refuse(guest)
		return
	}
	ctx, cancel := context.WithTimeout(p.ctx, dialTimeout)
	upstream, err := g.dialer.DialTrusted(ctx, host, destination.Port())
	cancel()
	if err != nil {
		refuse(guest)
		return
	}
	splice(p.ctx, guest, upstream)
}

// splice copies both ways until both sides have finished, one fails, or ctx ends.
func splice(ctx context.Context, a, b net.Conn) {
	cut := func() { _, _ = a.Close(), b.Close() }
	defer cut()
	defer context.AfterFunc(ctx, cut)()
	pour := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); !ok || err != nil || half.CloseWrite() != nil {
			cut()
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pour(a, b)
	}()
	pour(b, a)
	<-done
}
