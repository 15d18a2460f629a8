package cluster

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// clientKeepAlive is longer than the official Python and TypeScript clients keep an unused connection, which is 5 and 4 seconds.
const clientKeepAlive = 6 * time.Second

// Connections are those of a front's clients. HTTP/1.1 can't warn a client that its idle connection is about to close,
// and a request that crosses the close fails. So a front that leaves waits until they are out of use.
type Connections struct {
	mu   sync.Mutex
	open map[net.Conn]connection
}

type connection struct {
	busy  bool
	since time.Time
}

// Track is for http.Server.ConnState.
func (c *Connections) Track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[net.Conn]connection{}
	}
	if state == http.StateClosed || state == http.StateHijacked {
		delete(c.open, conn)
	} else {
		c.open[conn] = connection{state == http.StateActive, time.Now()}
	}
}

// AwaitDisuse returns once no client would send another request on one, or when ctx ends. It follows Front.Leave,
// since when each new request's reply closes its connection.
func (c *Connections) AwaitDisuse(ctx context.Context) {
	for began := time.Now(); ctx.Err() == nil && c.mayBeUsed(began); {
		time.Sleep(quietPoll)
	}
}

func (c *Connections) mayBeUsed(left time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.open {
		if conn.busy && !conn.since.After(left) || !conn.busy && time.Since(conn.since) < clientKeepAlive {
			return true
		}
	}
	return false
}
