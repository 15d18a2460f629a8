package agent

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// hookSocket is where the scripts of runtime/guest/preload connect. Each sends
// its pid and a newline, then answers each order with a byte once it has obeyed.
const hookSocket = "/run/reseed.sock"

// The orders.
const (
	orderReseed = 'r'
	orderWarm   = 'w'
)

// hooks are the language runtimes in the guest that can reseed their generators.
type hooks struct {
	mu  sync.Mutex
	all map[*hook]bool
}

type hook struct {
	pid  int
	conn net.Conn
	// answers is closed when the process or thread has gone.
	answers chan struct{}
}

func newHooks() *hooks { return &hooks{all: map[*hook]bool{}} }

func (h *hooks) listen() error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", hookSocket)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go h.serve(conn)
		}
	}()
	return os.Chmod(hookSocket, 0o666)
}

func (h *hooks) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	k := &hook{conn: conn, answers: make(chan struct{}, 1)}
	if _, err := fmt.Fscanln(conn, &k.pid); err != nil {
		return
	}
	h.mu.Lock()
	h.all[k] = true
	h.mu.Unlock()
	for {
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			break
		}
		select {
		case k.answers <- struct{}{}:
		default:
		}
	}
	h.mu.Lock()
	delete(h.all, k)
	h.mu.Unlock()
	close(k.answers)
}

func (h *hooks) list() []*hook {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.all))
}

func (h *hooks) has(pid int) bool {
	return slices.ContainsFunc(h.list(), func(k *hook) bool { return k.pid == pid })
}

// order returns once every runtime has obeyed.
func (h *hooks) order(order byte, patience time.Duration) error {
	all := h.list()
	for _, k := range all {
		_, _ = k.conn.Write([]byte{order}) // A failure shows as a closed channel.
	}
	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	for _, k := range all {
		select {
		case _, answered := <-k.answers:
			if !answered {
				return fmt.Errorf("process %d left when it was asked to reseed or to warm up", k.pid)
			}
		case <-deadline.C:
			return fmt.Errorf("process %d did not reseed or warm up within %s", k.pid, patience)
		}
	}
	return nil
}
