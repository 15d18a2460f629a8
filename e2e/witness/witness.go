// Package witness is an account of which calls ran that owes nothing to Bulkhead: its server tells a
// listener outside the sandbox of each one. The tests that inject faults check the bill and the trail by it.
package witness

import (
	"bufio"
	_ "embed"
	"fmt"
	"net"
	"strconv"
	"sync"
	"testing"

	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

//go:embed server.js
var script string

// Witness hears from the servers of each call that reaches them.
type Witness struct {
	address *net.TCPAddr

	mu    sync.Mutex
	heard map[string]bool
	// calls counts all of a tenant's, and runs has the ids of those of the tool "work", until they are taken.
	calls map[string]int
	runs  map[string][]string
}

// Start listens on loopback until the test ends.
func Start(t testing.TB) *Witness {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return Serve(t, listener)
}

// Serve is Start on a listener of the caller's.
func Serve(t testing.TB, listener net.Listener) *Witness {
	t.Cleanup(func() { _ = listener.Close() })
	w := &Witness{address: listener.Addr().(*net.TCPAddr), heard: map[string]bool{}, calls: map[string]int{}, runs: map[string][]string{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer func() { _ = conn.Close() }()
				for lines := bufio.NewReader(conn); ; {
					var arrival, tenant, tool, id string
					line, err := lines.ReadString('\n')
					if _, malformed := fmt.Sscanln(line, &arrival, &tenant, &tool, &id); err != nil || malformed != nil {
						return
					}
					w.hear(arrival, tenant, tool, id)
					_, _ = conn.Write([]byte("!"))
				}
			}()
		}
	}()
	return w
}

// Flags are those with which Bulkhead lets servers reach it.
func (w *Witness) Flags() []string {
	return []string{"--egress-allow-private", w.address.IP.String() + "/32", "--egress-resolve", "witness.test=" + w.address.IP.String()}
}

// Definition is that of a tenant's server, which has no spares.
func (w *Witness) Definition(tenant, name, isolation string) spec.Definition {
	def, port := probe.Node(name, script), strconv.Itoa(w.address.Port)
	def.Isolation, def.Limits.MemoryMB, def.Pool.Warm = isolation, 256, 0
	def.Env, def.Egress.Allow = map[string]string{"WITNESS": port, "TENANT": tenant}, []string{"witness.test:" + port}
	return def
}

func (w *Witness) hear(arrival, tenant, tool, id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.heard[arrival] {
		return
	}
	w.heard[arrival] = true
	if w.calls[tenant]++; tool == "work" {
		w.runs[tenant] = append(w.runs[tenant], id)
	}
}

func (w *Witness) arrivals(tenant string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.calls[tenant]
}

func (w *Witness) takeRuns(tenant string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids := w.runs[tenant]
	delete(w.runs, tenant)
	return ids
}
