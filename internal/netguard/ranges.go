package netguard

import (
	"net"
	"net/netip"
	"slices"
)

// never are ranges that no setting opens: link-local, where most clouds serve
// their credentials, the other metadata addresses, and what is not one host.
var never = prefixes(
	"169.254.0.0/16", "fe80::/10", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128",
	"0.0.0.0/8", "::/128", "224.0.0.0/4", "255.255.255.255/32", "ff00::/8",
)

// private are the ranges that are not the public internet.
var private = prefixes(
	"127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
	"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24",
	"::1/128", "fc00::/7", "fec0::/10", "64:ff9b:1::/48", "100::/64", "2001::/23", "2001:db8::/32",
)

// embedding are the IPv6 ranges that carry an IPv4 address, and its offset in them.
var embedding = map[netip.Prefix]int{
	netip.MustParsePrefix("64:ff9b::/96"):    12,
	netip.MustParsePrefix("64:ff9b:1::/48"):  12,
	netip.MustParsePrefix("2002::/16"):       2,
	netip.MustParsePrefix("::/96"):           12,
	netip.MustParsePrefix("::ffff:0:0:0/96"): 12,
}

func prefixes(list ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, s := range list {
		parsed = append(parsed, netip.MustParsePrefix(s))
	}
	return parsed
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

// hostAddresses is read for each dial, since a host's addresses change.
func hostAddresses() ([]netip.Prefix, error) {
	addresses, err := net.InterfaceAddrs()
	var own []netip.Prefix
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen()))
		}
	}
	return own, err
}
