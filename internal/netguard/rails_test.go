package netguard_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/netguard"
	"bulkhead/internal/netrule"
)

func TestRails(t *testing.T) {
	dialled, far := 0, map[string]net.Conn{}
	d := &netguard.Dialer{
		Rails:   &netguard.Rails{},
		Resolve: map[string]netip.Addr{"db.test": netip.MustParseAddr("10.1.0.5"), "paste.test": netip.MustParseAddr("8.8.8.8"), "alias.test": netip.MustParseAddr("9.9.9.9")},
		Own:     func() ([]netip.Prefix, error) { return nil, nil },
		Connect: func(_ context.Context, to netip.AddrPort) (near net.Conn, _ error) {
			dialled++
			near, far[to.Addr().String()] = net.Pipe()
			return near, nil
		},
	}
	dial := func(tenant, host string, scope netguard.Scope, want error) {
		t.Helper()
		before := dialled
		if _, _, err := d.For(tenant).Dial(t.Context(), netrule.Target{Host: host, Port: 443}, scope); !errors.Is(err, want) || (dialled > before) != (want == nil) {
			t.Errorf("%s to %s gave %v after %d dials, want %v", tenant, host, err, dialled-before, want)
		}
	}
	ranges := map[string][]netip.Prefix{"acme": {netip.MustParsePrefix("10.1.0.0/24"), netip.MustParsePrefix("169.254.0.0/16")}}
	d.Rails.Set(nil, ranges)
	dial("acme", "db.test", netguard.Scope{}, nil)
	dial("other", "db.test", netguard.Scope{}, netguard.ErrPrivate)
	dial("acme", "10.1.0.6", netguard.Scope{PublicOnly: true}, netguard.ErrNotPublic)
	dial("acme", "169.254.0.1", netguard.Scope{}, netguard.ErrReserved)
	dial("acme", "paste.test", netguard.Scope{}, nil)

	d.Rails.Set(netrule.ParseList([]string{"paste.test", "9.9.9.0/24:443"}), nil)
	for address, conn := range inorder.Map(far) {
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the connection to %s gave %v", address, err)
		}
	}
	dial("acme", "db.test", netguard.Scope{}, netguard.ErrPrivate)
	dial("acme", "paste.test", netguard.Scope{}, netguard.ErrForbidden)
	dial("acme", "alias.test", netguard.Scope{}, netguard.ErrForbidden)
	dial("acme", "alias.test", netguard.Scope{Trusted: true}, nil)
}
