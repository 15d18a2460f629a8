package traffic

import (
	"fmt"
	"testing"

	"bulkhead/runtime/sandbox"
)

func TestAScanIsBoundedAndHidesNoTraffic(t *testing.T) {
	key := serverKey{"tenant", "server"}
	book := Totals{servers: map[serverKey]*serverTraffic{key: {}}}
	record := func(tenant, target string, why Refusal) {
		book.Record(sandbox.EgressEvent{Tenant: tenant, Owner: "server", Target: target, Refusal: why, Connections: 1, Sent: 10})
	}
	record("tenant", "api.test:443", "")
	record("tenant", "api.test:443", "")
	record("another", "api.test:443", "")
	for port := range 3 * maxTraffic {
		record("tenant", fmt.Sprint("scanned.test:", port), sandbox.NotAllowed)
	}
	totals := book.servers[key].totals
	if first := totals[0]; len(totals) != 1+maxTraffic || first.Count != 2 || first.BytesSent != 20 || totals[1].Port != 2*maxTraffic {
		t.Errorf("%d totals are kept, starting with %+v", len(totals), totals[:2])
	}
}
