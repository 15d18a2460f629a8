package network

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"bulkhead/runtime/sandbox"
)

func TestEverySlotIsItsOwnSlash30(t *testing.T) {
	var addresses Addresses
	seen := map[netip.Prefix]bool{}
	for range Slots {
		s, err := addresses.take()
		prefix := netip.PrefixFrom(s.guest(), 30).Masked()
		if err != nil || seen[prefix] || !prefix.Contains(s.gateway()) || !Range.Contains(s.guest()) {
			t.Fatalf("slot %d is %s: %v", s, prefix, err)
		}
		seen[prefix] = true
	}
	if _, err := addresses.take(); !errors.Is(err, ErrNoSlot) {
		t.Fatalf("a full range gave %v", err)
	}
	addresses.release(77)
	if s, err := addresses.take(); s != 77 || err != nil {
		t.Fatalf("got slot %d, %v", s, err)
	}
}

// inside runs f as a sandbox with root in its own namespace would.
func inside(t *testing.T, link *Link, f func() error) {
	t.Helper()
	err := onOwnThread(func() error {
		ns, err := netns.GetFromPath(link.Namespace)
		if err != nil {
			return err
		}
		if err := errors.Join(netns.Set(ns), ns.Close()); err != nil {
			return err
		}
		return f()
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestTenantHasNoUplinkAndDropsForgedSources(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs root")
	}
	hostLinks, _ := netlink.LinkList()
	tenant, err := NewTenant(&Addresses{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tenant.Close() }()
	queries, err := tenant.ListenDNS()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = queries.Close() }()
	var links [2]*Link
	for i := range links {
		if links[i], err = tenant.NewLink(sandbox.Veth); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = links[i].Close() }()
	}
	forger, victim := links[0].Address.Addr(), links[1].Address.Addr()

	if devices, _ := tenant.ns.netlink.LinkList(); len(devices) != 1+len(links) {
		t.Errorf("the namespace has %d devices, want loopback and a link for each sandbox", len(devices))
	}
	if routes, _ := tenant.ns.netlink.RouteList(nil, netlink.FAMILY_ALL); len(routes) != len(links) {
		t.Errorf("the namespace has the routes %v", routes)
	}
	if now, _ := netlink.LinkList(); len(now) != len(hostLinks) {
		t.Errorf("the host had %d devices, and has %d", len(hostLinks), len(now))
	}

	inside(t, links[0], func() error {
		device, err := netlink.LinkByName(guestDevice)
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(device, &netlink.Addr{IPNet: netlink.NewIPNet(victim.AsSlice())}); err != nil {
			return err
		}
		for _, source := range []netip.Addr{victim, forger} {
			conn, err := net.DialUDP("udp4", &net.UDPAddr{IP: source.AsSlice()}, &net.UDPAddr{IP: Resolver.AsSlice(), Port: dnsPort})
			if err != nil {
				return err
			}
			_, err = conn.Write([]byte("query"))
			if err := errors.Join(err, conn.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	// The forged packet was sent first, so it would have arrived first.
	_, from, err := queries.ReadFrom(make([]byte, 16))
	if err != nil || from.(*net.UDPAddr).AddrPort().Addr().Unmap() != forger {
		t.Errorf("the first packet came from %v, want %s: %v", from, forger, err)
	}
}
