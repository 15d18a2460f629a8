package network

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Ports in a tenant's namespace.
const (
	dnsPort   = 53
	proxyPort = 15001
	// closedPort has no listener, so the kernel refuses what is sent there at once.
	closedPort = 1
)

// Resolver is the name server that guests are told to use. Any address would do.
var Resolver = netip.MustParseAddr("198.19.255.53")

func installFirewall(ns *namespace) error {
	conn, err := nftables.New(nftables.WithNetNSFd(int(ns.fd)))
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "bulkhead"})
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, policy nftables.ChainPolicy, rules ...[]expr.Any) {
		c := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority, Policy: &policy})
		for _, rule := range rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: c, Exprs: rule})
		}
	}
	tcp, udp := protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP)
	accept := []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}

	// The first match wins. Refusals are redirects to a closed port, not rejects,
	// so that a forged source is dropped by routing before anything answers it.
	chain("turn", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest, nftables.ChainPolicyAccept,
		// Other sandboxes and the gateways are never a destination, whatever the policy.
		slices.Concat(tcp, toRange(), redirect(closedPort)),
		slices.Concat(tcp, redirect(proxyPort)),
		slices.Concat(udp, toPort(dnsPort), redirect(dnsPort)),
		slices.Concat(udp, redirect(closedPort)),
	)
	// A packet that connection tracking rejects skips the chain above, and keeps
	// its destination. Only what was turned may reach a socket.
	chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop,
		slices.Concat(turned(), accept),
	)
	// Forwarding is off as well. This holds even if something turns it on.
	chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, nftables.ChainPolicyDrop)
	return conn.Flush()
}

func equal(load expr.Any, value []byte) []expr.Any {
	return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

func protocol(number byte) []expr.Any {
	return equal(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, []byte{number})
}

func toPort(port uint16) []expr.Any {
	return equal(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, binary.BigEndian.AppendUint16(nil, port))
}

func toRange() []expr.Any {
	prefix := Range.Addr().AsSlice()[:Range.Bits()/8]
	return equal(&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: uint32(len(prefix))}, prefix)
}

func turned() []expr.Any {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	zero := make([]byte, 4)
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, destinationNAT), Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: zero},
	}
}

func redirect(port uint16) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.Redir{RegisterProtoMin: 1},
	}
}

// OriginalDestination is the address that a sandbox dialled, for a connection
// accepted from Tenant.ListenTCP.
func OriginalDestination(conn *net.TCPConn) (netip.AddrPort, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	// The option returns a sockaddr_in, and this getter has room for one.
	var option *unix.IPv6Mreq
	failed := raw.Control(func(fd uintptr) { option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := errors.Join(failed, err); err != nil {
		return netip.AddrPort{}, err
	}
	sockaddr := option.Multiaddr
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4])), nil
}
