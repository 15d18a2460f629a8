package egress

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"bulkhead/runtime/sandbox"
)

func FuzzAnswer(f *testing.F) {
	for _, name := range []string{"registry.test.", "REGISTRY.test.", "evil.registry.test.", `registry\.test.`, "."} {
		for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT} {
			packet, _ := new(dns.Msg).SetQuestion(name, kind).Pack()
			f.Add(packet)
		}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		var reply dns.Msg
		answer := newPass(sandbox.Egress{Registries: []string{"registry.test:443"}}).answer(packet)
		if answer == nil {
			return
		}
		if err := reply.Unpack(answer); err != nil {
			t.Fatal(err)
		}
		question := reply.Question[0]
		allowed := strings.EqualFold(question.Name, "registry.test.")
		if (reply.Rcode == dns.RcodeSuccess) != allowed || (len(reply.Answer) == 1) != (allowed && question.Qtype == dns.TypeA) {
			t.Fatalf("got %v", &reply)
		}
	})
}
