package conformance

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/network"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// outside stands for the world beyond the host. It records what the egress proxy
// asks of it, and connects only to its own echo server on loopback.
type outside struct {
	echo net.Listener

	mu    sync.Mutex
	asked []string
}

func newOutside(t *testing.T) *outside {
	o := &outside{echo: must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)}
	t.Cleanup(func() { _ = o.echo.Close() })
	go func() {
		for {
			conn, err := o.echo.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	return o
}

func (o *outside) record(what string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.asked = append(o.asked, what)
}

func (o *outside) dialer() *netguard.Dialer {
	return &netguard.Dialer{
		AllowPrivate: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("203.0.113.0/24")},
		Lookup: func(_ context.Context, host string) ([]netip.Addr, error) {
			o.record(host)
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
		},
		Connect: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			o.record(address.String())
			return new(net.Dialer).DialContext(ctx, "tcp", o.echo.Addr().String())
		},
	}
}

// exchange is a script that sends a line to host and prints the answer.
func exchange(host any, port int) string {
	return fmt.Sprintf("exec 3<>/dev/tcp/%s/%d && echo hello >&3 && head -n 1 <&3", host, port)
}

// addressOf asks a guest which address it sends from.
func addressOf(t *testing.T, in executor) netip.Addr {
	t.Helper()
	script := fmt.Sprintf(`perl -MSocket -e 'socket(S, AF_INET, SOCK_DGRAM, 0); connect(S, sockaddr_in(53, inet_aton("%s"))) or die $!; print inet_ntoa((sockaddr_in(getsockname(S)))[1])'`, network.Resolver)
	return must(netip.ParseAddr(sh(t, in, script)))(t)
}

func (s Suite) network(t *testing.T) {
	world := newOutside(t)
	m := s.runtime(t, func(cfg *runtimetest.Config) { cfg.Front.Dialer = world.dialer() })
	policy := sandbox.Egress{Registries: []string{"registry.test:4873"}}
	builder := must(m.Boot(t.Context(), tenant, node.Boot{Limits: runtimetest.Limits}, policy, nodes.For{}))(t)
	neighbour := boot(t, m)
	own, other := addressOf(t, builder), addressOf(t, neighbour)
	if !network.Range.Contains(own) || netip.PrefixFrom(own, 30).Masked().Contains(other) {
		t.Fatalf("the addresses %s and %s are not in two /30s of %s", own, other, network.Range)
	}

	t.Run("a registry is reached, by its own sandbox alone", func(t *testing.T) {
		expect(t, builder, exchange("registry.test", 4873), "hello")
		standIn := strings.Fields(sh(t, builder, "getent ahostsv4 registry.test"))[0]
		refused(t, builder, exchange("registry.test", 22), "Connection reset")
		refused(t, builder, exchange("elsewhere.test", 4873), "Connection reset")
		refused(t, neighbour, exchange("registry.test", 4873), "Connection reset")
		refused(t, neighbour, exchange(standIn, 4873), "Connection reset")
		if got := builder.Blocked(); !slices.Contains(got, "elsewhere.test:4873") || !slices.Contains(got, "registry.test:22") {
			t.Errorf("the blocked hosts are %v", got)
		}
	})

	t.Run("the host and other sandboxes are not", func(t *testing.T) {
		hostPort := world.echo.Addr().(*net.TCPAddr).Port
		listen(t, neighbour, "0.0.0.0")
		expect(t, neighbour, exchange(other, 8000), "HELLO")
		refused(t, builder, exchange(other, 8000), "Connection refused")
		refused(t, builder, exchange("127.0.0.1", hostPort), "Connection refused")
		refused(t, builder, exchange(own.Prev(), hostPort), "Connection refused")
		refused(t, builder, exchange(own.Prev(), 15001), "Connection refused")
		refused(t, builder, fmt.Sprintf("exec 3<>/dev/udp/%s/9 && echo hello >&3 && head -c 1 <&3", other), "Connection refused")
	})

	world.mu.Lock()
	defer world.mu.Unlock()
	if want := []string{"registry.test", "127.0.0.1:4873"}; !slices.Equal(world.asked, want) {
		t.Errorf("the host looked up and dialled %v, want only %v", world.asked, want)
	}
}
