package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bulkhead/internal/undo"
	"bulkhead/runtime/sandbox"
)

const guestDevice = "eth0"

var (
	guestMAC, _   = net.ParseMAC(sandbox.GuestMAC)
	gatewayMAC, _ = net.ParseMAC(sandbox.GatewayMAC)
)

// Link is one sandbox's /30 in its tenant's namespace.
type Link struct {
	sandbox.Link
	release undo.Stack
}

// NewLink makes a link of the kind that the driver needs.
func (t *Tenant) NewLink(kind sandbox.LinkKind) (_ *Link, err error) {
	s, err := t.addresses.take()
	if err != nil {
		return nil, err
	}
	l := &Link{Link: sandbox.Link{Address: netip.PrefixFrom(s.guest(), 30), Gateway: s.gateway()}}
	l.release.Do(func() { t.addresses.release(s) })
	defer l.release.OnError(&err)

	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = fmt.Sprintf("slot%d", s), gatewayMAC
	var device netlink.Link
	if kind == sandbox.Veth {
		device, err = l.addVeth(t, attrs)
	} else {
		device, err = l.addTap(t, attrs, t.addresses.FirstUID+int(s))
	}
	if err == nil {
		err = t.ns.configure(device, s.gateway(), s.guest(), guestMAC)
	}
	if err != nil {
		return nil, fmt.Errorf("create the sandbox's network link: %w", err)
	}
	return l, nil
}

// Close removes the link and frees its addresses.
func (l *Link) Close() error { return l.release.Run() }

func (l *Link) add(t *Tenant, device netlink.Link) error {
	if err := t.ns.netlink.LinkAdd(device); err != nil {
		return err
	}
	l.release.Push(func() error {
		if err := t.ns.netlink.LinkDel(device); !errors.Is(err, unix.ENODEV) {
			return err
		}
		return nil
	})
	return nil
}

func (l *Link) addVeth(t *Tenant, attrs netlink.LinkAttrs) (netlink.Link, error) {
	own, err := newNamespace(&l.release)
	if err != nil {
		return nil, err
	}
	l.Namespace, l.Device = own.path(), guestDevice
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = guestDevice, guestMAC, netlink.NsFd(own.fd)
	if err := l.add(t, veth); err != nil {
		return nil, err
	}
	peer, err := own.netlink.LinkByName(guestDevice)
	if err != nil {
		return nil, err
	}
	if err := own.configure(peer, l.Address.Addr(), l.Gateway, gatewayMAC); err != nil {
		return nil, err
	}
	return veth, own.netlink.RouteAdd(&netlink.Route{LinkIndex: peer.Attrs().Index, Gw: l.Gateway.AsSlice()})
}

func (l *Link) addTap(t *Tenant, attrs netlink.LinkAttrs, owner int) (netlink.Link, error) {
	l.Namespace, l.Device, l.UID = t.ns.path(), attrs.Name, owner
	tap := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Owner: uint32(owner), Group: uint32(owner)}
	// A tap is made through /dev/net/tun, in the namespace of the thread that opens it.
	err := t.inside(func() error { return l.add(t, tap) })
	if err != nil {
		return nil, err
	}
	return tap, t.ns.netlink.LinkSetHardwareAddr(tap, gatewayMAC)
}

// configure brings a device up with its address and its only neighbour. A
// permanent entry needs no ARP, and is outside the host's limit of 1,024 neighbours.
func (ns *namespace) configure(device netlink.Link, address, neighbour netip.Addr, mac net.HardwareAddr) error {
	if err := ns.netlink.AddrAdd(device, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(30, 32)}}); err != nil {
		return err
	}
	if err := ns.netlink.LinkSetUp(device); err != nil {
		return err
	}
	return ns.netlink.NeighAdd(&netlink.Neigh{LinkIndex: device.Attrs().Index, State: netlink.NUD_PERMANENT, IP: neighbour.AsSlice(), HardwareAddr: mac})
}
