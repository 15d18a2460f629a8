package nodes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"bulkhead/runtime/egress/egresstest"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

func TestAWorkerGetsOnlyTheSecretsOfTheSandboxThatAsks(t *testing.T) {
	secrets := &egresstest.Secrets{CA: egresstest.NewAuthority(t)}
	secrets.Set("bound", "the value")
	secrets.Set("unbound", "another value")
	n := &Node{cfg: Config{Secrets: secrets}}
	n.Pools = newPools(n)
	n.Pools.rules[node.Ref{Tenant: "acme", ID: "server"}] = sandbox.Egress{Credentials: []sandbox.Credential{{Secret: "bound", Hosts: []string{"api.test:443"}}}}
	key := secrets.CA.Leaf.RawSubjectPublicKeyInfo
	for _, c := range []struct {
		node.Question
		granted bool
	}{
		{node.Question{Kind: node.Brokered, Tenant: "acme", Owner: "server", Secret: "bound"}, true},
		{node.Question{Kind: node.Sent, Tenant: "acme", Owner: "server", Secret: "bound"}, true},
		{node.Question{Kind: node.Certify, Tenant: "acme", Owner: "server", Target: "api.test:443", PublicKey: key}, true},
		{node.Question{Kind: node.Brokered, Tenant: "acme", Owner: "server", Secret: "unbound"}, false},
		{node.Question{Kind: node.Sent, Tenant: "acme", Owner: "server", Secret: "unbound"}, false},
		{node.Question{Kind: node.Brokered, Tenant: "acme", Owner: "another", Secret: "bound"}, false},
		{node.Question{Kind: node.Brokered, Tenant: "other", Owner: "server", Secret: "bound"}, false},
		{node.Question{Kind: node.Certify, Tenant: "acme", Owner: "server", Target: "bank.test:443", PublicKey: key}, false},
	} {
		reply, err := n.reveal(t.Context(), &worker{roster: newRoster()}, c.Question)
		if got := strings.Join(reply.Values, "") != "" || reply.Certificate != nil; got != c.granted || (err == nil) != c.granted {
			t.Errorf("%+v gave %+v, %v", c.Question, reply, err)
		}
	}
}

func TestBlockedHasTheNewestRefusalOfEachTarget(t *testing.T) {
	s := &Sandbox{worker: &worker{roster: newRoster()}, about: node.Sandbox{Ref: node.Ref{Tenant: "acme", ID: "box"}}}
	refuse := func(id, target string, second int64) {
		s.worker.roster.egress(&sandbox.EgressEvent{Tenant: "acme", Sandbox: id, Target: target, Refusal: sandbox.NotAllowed, At: time.Unix(second, 0)})
	}
	for i, target := range []string{"a:1", "b:1", "c:1", "a:1"} {
		refuse("box", target, int64(i))
	}
	refuse("neighbour", "d:1", 9)
	if got := s.BlockedSince(time.Unix(2, 0)); !slices.Equal(got, []string{"c:1", "a:1"}) {
		t.Errorf("got %v", got)
	}
	for i := range 100 {
		refuse("box", fmt.Sprint("scan:", i), 10)
	}
	if got := s.Blocked(); len(got) != 64 || got[63] != "scan:99" {
		t.Errorf("after a scan: %v", got)
	}
}
