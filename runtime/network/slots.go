package network

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"
)

// Slots is how many sandboxes a host can have at once: the /30s of Range.
const Slots = 16384

// Range holds every sandbox's /30. It is set aside for benchmarks (RFC 2544),
// so it hides no address that a server might need.
var Range = netip.MustParsePrefix("198.18.0.0/16")

// ErrNoSlot is returned when every /30 is taken.
var ErrNoSlot = errors.New("all 16,384 sandbox addresses are in use")

// slot is the index of a /30 in Range.
type slot uint16

func (s slot) gateway() netip.Addr { return s.addr(1) }
func (s slot) guest() netip.Addr   { return s.addr(2) }

func (s slot) addr(host uint16) netip.Addr {
	bytes := Range.Addr().As4()
	binary.BigEndian.PutUint16(bytes[2:], uint16(s)<<2|host)
	return netip.AddrFrom4(bytes)
}

// Addresses hands out the /30s of one host. The zero value is ready.
type Addresses struct {
	// FirstUID owns the first slot's tap, the next user the second's, and so on.
	FirstUID int

	mu    sync.Mutex
	taken [Slots]bool
	// next goes round, so that the kernel has long forgotten an address's
	// connections by the time that it is used again.
	next slot
}

func (a *Addresses) take() (slot, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for range Slots {
		s := a.next
		a.next = (a.next + 1) % Slots
		if !a.taken[s] {
			a.taken[s] = true
			return s, nil
		}
	}
	return 0, ErrNoSlot
}

func (a *Addresses) release(s slot) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taken[s] = false
}
