package gateway

import (
	"fmt"
	"time"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp"
)

// lastChance is the longest that a silent server gets to answer, once a call's whole time is up.
const lastChance = 10 * time.Second

// checkID is the id of the requests that ask for a sign of life. No job has it.
var checkID = rawjson.Value(`"bulkhead-alive"`)

// suspect follows up a request that was given up with no reply. A server that has
// blocked its own loop still runs, and would fail every later call. One that is only
// busy has as long as the request had.
func (l *link) suspect(sent time.Time) {
	p := l.process
	if p.single || !l.suspected.CompareAndSwap(false, true) {
		return
	}
	p.mu.Lock()
	limit := p.route.CallTimeout
	p.holds++ // Asleep, it would keep its fault and lose the suspicion.
	p.mu.Unlock()
	select {
	case <-l.replied:
	default:
	}
	// Any reply will do, an error too. Some servers ignore a ping, and none a list.
	first, params := methodPing, emptyObject
	if p.stateless {
		first, params = methodDiscover, rawjson.Set(nil, client{}.describe(nil).Value(), "_meta")
	}
	l.tell(compose(checkID, first, "params", params).raw)
	go func() {
		defer p.release(false)
		defer l.suspected.Store(false)
		patience := min(limit, lastChance)
		if !l.staysSilent(max(time.Until(sent.Add(limit)), patience/2)) {
			return
		}
		l.tell(compose(rawjson.Value(`"bulkhead-alive-2"`), mcp.Tools.Method, "params", params).raw)
		if l.staysSilent(patience) {
			p.end(fmt.Sprintf("The server stopped answering: it left a request without a reply for %v, and then ignored Bulkhead's own.", limit))
		}
	}()
}

func (l *link) staysSilent(limit time.Duration) bool {
	select {
	case <-time.After(limit):
		return true
	case <-l.replied:
	case <-l.closed:
	case <-l.process.space.gateway.open.Done():
	}
	return false
}
