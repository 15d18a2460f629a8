package egress

import (
	"net"

	"github.com/miekg/dns"

	"bulkhead/internal/contain"
	"bulkhead/internal/netrule"
)

const (
	answerTTL = 5 // seconds
	maxQuery  = 1500
)

// answerQuery returns a function that answers one query. Answers need no I/O,
// so one goroutine serves a tenant, and a flood slows only that tenant.
func (g *gate) answerQuery() func() error {
	packet := make([]byte, maxQuery)
	return func() error {
		n, from, err := g.dns.ReadFrom(packet)
		if err != nil {
			return err
		}
		defer contain.Panic(func(error) {}) // The query gets no answer.
		if p := g.passOf(from.(*net.UDPAddr).AddrPort()); p != nil {
			if reply := p.answer(packet[:n]); reply != nil {
				_, _ = g.dns.WriteTo(reply, from) // The sandbox may be gone.
			}
		}
		return nil
	}
}

// answer returns nil for a packet that is not a query. A name that is not allowed
// gets a stand-in too: its refusal then has a port to offer to allow, and the
// guest has no failure to cache.
func (p *Pass) answer(packet []byte) []byte {
	var query, reply dns.Msg
	if query.Unpack(packet) != nil || query.Response || len(query.Question) != 1 {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable = true
	question := query.Question[0]
	switch name := netrule.Canonical(question.Name); {
	case !netrule.IsName(name):
		reply.Rcode = dns.RcodeNameError
	case question.Qtype == dns.TypeA:
		header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: answerTTL}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: p.resolve(name).AsSlice()}}
	}
	packed, _ := reply.Pack()
	return packed
}
