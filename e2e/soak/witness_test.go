package soak

import (
	"fmt"
	"maps"
	"net"
	"strconv"
	"sync"
	"testing"
)

// witness hears from the servers of each call that reaches them.
type witness struct {
	port string

	mu    sync.Mutex
	heard map[string]bool
	// calls counts all of a tenant's, and runs those of the tool "work" by their ids.
	calls map[string]int
	runs  map[string]map[string]int
}

func newWitness(t *testing.T) *witness {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	w := &witness{port: strconv.Itoa(listener.Addr().(*net.TCPAddr).Port), heard: map[string]bool{}, calls: map[string]int{}, runs: map[string]map[string]int{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				var arrival, tenant, tool, id string
				if _, err := fmt.Fscanln(conn, &arrival, &tenant, &tool, &id); err == nil {
					w.hear(arrival, tenant, tool, id)
					_, _ = conn.Write([]byte("seen"))
				}
				_ = conn.Close()
			}()
		}
	}()
	return w
}

func (w *witness) hear(arrival, tenant, tool, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.heard[arrival] {
		return
	}
	w.heard[arrival] = true
	if w.calls[tenant]++; w.runs[tenant] == nil {
		w.runs[tenant] = map[string]int{}
	}
	if tool == "work" {
		w.runs[tenant][id]++
	}
}

func (w *witness) arrivals(tenant string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[tenant]
}

func (w *witness) runsFor(tenant string) map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.runs[tenant])
}
