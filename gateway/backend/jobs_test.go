package backend

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"bulkhead/mcp"
)

func TestASharedServerSpeaksToNobodyInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		jobs, ann, bob := &jobTable{shared: true}, &Client{}, &Client{}
		call := func(c *Client) *job {
			return jobs.add(&job{client: c, method: mcp.CallTool, id: fmt.Sprint(jobs.nextID()), request: &Request{}})
		}
		expect := func(when string, logs, asks *Client) {
			t.Helper()
			logged, _, _ := jobs.addressee(nil, false)
			asked, _, _ := jobs.addressee(nil, true)
			if logged != logs || asked != asks {
				t.Errorf("%s: logs go to %p and questions to %p, where Ann is %p and Bob %p", when, logged, asked, ann, bob)
			}
		}
		first := call(ann)
		expect("with one caller", ann, ann)
		call(bob)
		expect("with two", nil, nil)
		jobs.remove(jobs.replied(first.id))
		expect("just after Ann's reply", nil, bob)
		time.Sleep(logGrace)
		expect("a little later", bob, bob)
		jobs.addLeftover(ann, "cancelled", cancelGrace)
		expect("after Ann has cancelled", nil, nil)
		time.Sleep(cancelGrace)
		expect("once that has had time to stop", bob, bob)
		jobs.inheritLeftovers(time.Now().Add(time.Minute))
		expect("while an earlier front's calls may run", nil, nil)
		time.Sleep(time.Minute)
		expect("once they have timed out", bob, bob)
	})
}
