package netguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"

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
