package cluster

import (
	"context"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestALeavingFrontWaitsForConnectionsThatMayBeUsedAgain(t *testing.T) {
	// The front has left at 10 seconds, and its patience ends 30 later.
	type states map[time.Duration]http.ConnState
	for _, c := range []struct {
		name   string
		states states
		until  time.Duration
	}{
		{"closed", states{8: http.StateIdle, 9: http.StateClosed}, 10},
		{"a WebSocket", states{8: http.StateActive, 9: http.StateHijacked}, 10},
		{"long unused", states{1: http.StateIdle}, 10},
		{"just used", states{9: http.StateIdle}, 15},
		{"just opened", states{8: http.StateNew}, 14},
		{"used once more", states{9: http.StateIdle, 11: http.StateActive}, 11},
		{"a reply that began before", states{1: http.StateActive, 20: http.StateIdle}, 26},
		{"a reply without end", states{1: http.StateActive}, 40},
	} {
		synctest.Test(t, func(t *testing.T) {
			var connections Connections
			conn, began := new(net.TCPConn), time.Now()
			for at, state := range c.states {
				time.AfterFunc(at*time.Second, func() { connections.Track(conn, state) })
			}
			time.Sleep(10 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			connections.AwaitDisuse(ctx)
			if got := time.Since(began).Round(time.Second); got != c.until*time.Second {
				t.Errorf("%s: it waited until %v, want %v", c.name, got, c.until*time.Second)
			}
		})
	}
}
