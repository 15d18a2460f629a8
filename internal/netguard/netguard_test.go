package netguard

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"bulkhead/internal/netrule"
)

// recorder resolves every name to its addresses, and connects to nothing.
func recorder(addresses ...string) (*Dialer, *[]string) {
	var dialled []string
	return &Dialer{
		Lookup: func(context.Context, string) (found []netip.Addr, _ error) {
			for _, address := range addresses {
				found = append(found, netip.MustParseAddr(address))
			}
			return found, nil
		},
		Connect: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
			dialled = append(dialled, address.String())
			conn, _ := net.Pipe()
			return conn, nil
		},
	}, &dialled
}

func TestEvenATrustedNameNeverReachesMetadata(t *testing.T) {
	for _, address := range []string{
		"169.254.169.254", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe", "2002:a9fe:a9fe::1", "::a9fe:a9fe", "fe80::1%eth0", "fd00:ec2::254", "100.100.100.200", "0.0.0.0",
	} {
		d, dialled := recorder(address)
		if _, _, err := d.Dial(t.Context(), netrule.Target{Host: "mirror.test", Port: 80}, Scope{Trusted: true}); !errors.Is(err, ErrBlocked) || len(*dialled) > 0 {
			t.Errorf("%s gave %v and dialled %v", address, err, *dialled)
		}
	}
}

func TestATrustedNameMayBePrivate(t *testing.T) {
	d, dialled := recorder("169.254.169.254", "10.0.0.5")
	d.Resolve = map[string]netip.Addr{"pinned.test": netip.IPv6Loopback()}
	for _, host := range []string{"mirror.test", "pinned.test"} {
		if _, _, err := d.Dial(t.Context(), netrule.Target{Host: host, Port: 443}, Scope{Trusted: true}); err != nil {
			t.Fatal(err)
		}
	}
	if want := []string{"10.0.0.5:443", "[::1]:443"}; !slices.Equal(*dialled, want) {
		t.Errorf("dialled %v, want %v", *dialled, want)
	}
}

func TestWhatATenantMayReach(t *testing.T) {
	const public, own = "198.51.99.1", "198.51.99.2"
	for _, c := range []struct {
		address, opened string
		scope           Scope
		want            error
	}{
		{address: public},
		{address: "10.0.0.5", opened: "10.0.0.0/24"},
		{address: own, opened: own + "/32"},
		{address: own, want: ErrPrivate},
		{address: "10.0.1.5", opened: "10.0.0.0/24", want: ErrPrivate},
		{address: "127.0.0.1", want: ErrPrivate},
		{address: "::1", want: ErrPrivate},
		{address: "100.64.0.1", want: ErrPrivate},
		{address: "fd12::1", want: ErrPrivate},
		{address: "::ffff:192.168.0.1", want: ErrPrivate},
		{address: "64:ff9b::7f00:1", want: ErrPrivate},
		{address: "169.254.169.254", opened: "0.0.0.0/0", want: ErrReserved},
		{address: "10.0.0.5", opened: "10.0.0.0/24", scope: Scope{PublicOnly: true}, want: ErrNotPublic},
		{address: public, scope: Scope{Trusted: true, Block: prefixes("198.51.99.0/24")}, want: ErrListed},
	} {
		d, dialled := recorder(c.address)
		d.Own = func() ([]netip.Prefix, error) { return prefixes(own + "/32"), nil }
		if c.opened != "" {
			d.AllowPrivate = prefixes(c.opened)
		}
		if _, _, err := d.Dial(t.Context(), netrule.Target{Host: "api.test", Port: 443}, c.scope); !errors.Is(err, c.want) || (len(*dialled) == 1) != (c.want == nil) {
			t.Errorf("%+v gave %v and dialled %v", c, err, *dialled)
		}
	}
}

func TestTheProxyIsGivenTheCheckedAddress(t *testing.T) {
	asked := make(chan string, 4)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.RequestURI + " " + r.Header.Get("Proxy-Authorization")
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n220 the host speaks first")
		_ = conn.Close()
	}))
	defer proxy.Close()
	d, direct := recorder("10.0.0.5", "198.51.99.1")
	d.Proxy = (&httpproxy.Config{HTTPSProxy: "http://u:p@" + proxy.Listener.Addr().String(), NoProxy: "near.test"}).ProxyFunc()
	conn, err := d.DialContext(t.Context(), "tcp", "mail.test:25")
	if err != nil {
		t.Fatal(err)
	}
	if greeting, _ := io.ReadAll(conn); string(greeting) != "220 the host speaks first" || <-asked != "CONNECT 198.51.99.1:25 Basic dTpw" || len(*direct) > 0 {
		t.Errorf("read %q, and dialled %v directly", greeting, *direct)
	}
	if _, err := d.DialContext(t.Context(), "tcp", "near.test:25"); err != nil || len(asked) > 0 || len(*direct) != 1 {
		t.Errorf("a host in NO_PROXY gave %v, and %v was dialled directly", err, *direct)
	}
}
