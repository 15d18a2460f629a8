// Package netguard dials addresses that somebody else chose. It resolves a name
// once, checks each address, and dials exactly the one that it checked.
package netguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// never are ranges that no setting opens: link-local, where most clouds serve
// their credentials, the other metadata addresses, and what is not one host.
var never = prefixes(
	"169.254.0.0/16", "fe80::/10", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128",
	"0.0.0.0/8", "::/128", "224.0.0.0/4", "255.255.255.255/32", "ff00::/8",
)

// embedding are the IPv6 ranges that carry an IPv4 address, and its offset in them.
var embedding = map[netip.Prefix]int{
	netip.MustParsePrefix("64:ff9b::/96"):   12,
	netip.MustParsePrefix("64:ff9b:1::/48"): 12,
	netip.MustParsePrefix("2002::/16"):      2,
	netip.MustParsePrefix("::/96"):          12,
}

func prefixes(list ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, s := range list {
		parsed = append(parsed, netip.MustParsePrefix(s))
	}
	return parsed
}

// ErrBlocked is wrapped by the error for an address that may not be dialled.
var ErrBlocked = errors.New("the address is blocked")

// Dialer is safe for concurrent use. The zero value uses the host's network.
type Dialer struct {
	// Resolve pins names to addresses, ahead of Lookup.
	Resolve map[string]netip.Addr
	// Lookup and Connect replace the host's resolver and sockets, if set.
	Lookup  func(ctx context.Context, host string) ([]netip.Addr, error)
	Connect func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// DialTrusted connects to a host that the operator named. It may be private.
func (d *Dialer) DialTrusted(ctx context.Context, host string, port uint16) (net.Conn, error) {
	addresses, err := d.lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, address := range addresses {
		if within(address, never) {
			errs = append(errs, fmt.Errorf("%s resolves to %s: %w", host, address, ErrBlocked))
			continue
		}
		conn, err := d.connect(ctx, netip.AddrPortFrom(address.Unmap(), port))
		if err == nil {
			return conn, nil
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("connect to %s: %w", net.JoinHostPort(host, strconv.Itoa(int(port))), errors.Join(errs...))
}

// within reports whether address, or the IPv4 address inside it, is in one of ranges.
func within(address netip.Addr, ranges []netip.Prefix) bool {
	address = address.WithZone("").Unmap()
	for prefix, offset := range embedding {
		if prefix.Contains(address) && !address.IsLoopback() && within(netip.AddrFrom4([4]byte(address.AsSlice()[offset:])), ranges) {
			return true
		}
	}
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address) })
}

func (d *Dialer) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if address, ok := d.Resolve[host]; ok {
		return []netip.Addr{address}, nil
	}
	if d.Lookup != nil {
		return d.Lookup(ctx, host)
	}
	// RFC 6761 reserves these names for loopback, but many resolvers don't know.
	if strings.HasSuffix(host, ".localhost") {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (d *Dialer) connect(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	if d.Connect != nil {
		return d.Connect(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}
