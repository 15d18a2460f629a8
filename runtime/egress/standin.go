package egress

import (
	"crypto/sha256"
	"net/netip"
)

// standInRange is where the answers to DNS queries come from. Servers with a guard
// of their own refuse private and reserved addresses, so it has to look public.
// This block is assigned, but serves nothing on the internet.
var standInRange = netip.MustParsePrefix("28.0.0.0/8")

// maxNames is how many names a sandbox can resolve before its oldest are forgotten.
const maxNames = 1024

// standIn depends on the name alone, so an address that a guest remembers from
// before a snapshot means the same name or none.
func standIn(name string, attempt byte) netip.Addr {
	sum := sha256.Sum256(append([]byte{attempt}, name...))
	return netip.AddrFrom4([4]byte{standInRange.Addr().As4()[0], sum[0], sum[1], 1 + sum[2]%254})
}

// names are the stand-ins that a sandbox was given, in two generations.
type names struct{ recent, older map[netip.Addr]string }

func (n *names) of(address netip.Addr) (string, bool) {
	name, ok := n.recent[address]
	if !ok {
		name, ok = n.older[address]
	}
	return name, ok
}

func (n *names) add(name string) netip.Addr {
	if n.recent == nil || len(n.recent) >= maxNames {
		n.recent, n.older = map[netip.Addr]string{}, n.recent
	}
	address := standIn(name, 0)
	for attempt := byte(1); attempt != 0; attempt++ {
		if other, taken := n.of(address); !taken || other == name {
			break
		}
		address = standIn(name, attempt)
	}
	n.recent[address] = name
	return address
}
