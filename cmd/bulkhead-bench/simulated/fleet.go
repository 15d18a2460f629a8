// Package simulated has workers that run no sandbox, so that one machine can show real fronts a large cluster.
//
// Each has its own port, and speaks the real node API over mutual TLS. A sandbox is a goroutine that answers MCP on a
// socket, and a sleeping state is an entry in a map that all of them share, as real workers share a bucket. They build
// servers from files alone, and refuse what the benchmark doesn't need: forks, snapshots, data folders and commands.
package simulated

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"bulkhead/internal/certs"
	"bulkhead/internal/periodic"
	"bulkhead/internal/undo"
	"bulkhead/runtime/node"
)

// lookEvery is how often a worker tells of a change in its load, as a real one does.
const lookEvery = 500 * time.Millisecond

// Fleet is some workers.
type Fleet struct {
	// Addresses has one for each, on loopback.
	Addresses []string

	listeners []net.Listener
	workers   []*worker
	close     undo.Stack
	putPart   func(id string) error
	// states has each sleeper, by the node.Ref of its state.
	states sync.Map
	wakes  atomic.Int64
}

// Listen takes a port for each worker. Serve must follow.
func Listen(ctx context.Context, workers int) (*Fleet, error) {
	f := &Fleet{}
	for range workers {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			f.Close()
			return nil, err
		}
		f.close.Do(func() { _ = listener.Close() }) // Its server may have done so.
		f.listeners, f.Addresses = append(f.listeners, listener), append(f.Addresses, listener.Addr().String())
	}
	return f, nil
}

// Serve takes a worker's --cluster-cert folder. putPart must put a layer in the cluster's bucket, where fronts look for it.
func (f *Fleet) Serve(certDir string, putPart func(id string) error) error {
	mutual, err := certs.LoadMutual(certDir, certs.WorkerName, slog.Default())
	if err != nil {
		return err
	}
	f.putPart = putPart
	for i, listener := range f.listeners {
		w := newWorker(f, fmt.Sprint("simulated-", i))
		f.workers = append(f.workers, w)
		f.close.Do(w.api().Serve(tls.NewListener(listener, mutual.Server())))
	}
	var tasks periodic.Tasks
	tasks.Every(lookEvery, func(context.Context) error {
		for _, w := range f.workers {
			w.tellLoad()
		}
		return nil
	}, nil)
	f.close.Do(tasks.Stop)
	return nil
}

// Seed adds a sleeper like that of another state, whose server has echoed first. It returns the new state, and the
// volume of a worker, picked at random, that is to pass for its writer.
func (f *Fleet) Seed(like node.Ref, first string) (_ node.State, volume string, _ error) {
	model, found := f.states.Load(like)
	if !found {
		return node.State{}, "", node.ErrNoState
	}
	b, w := model.(box), f.workers[rand.IntN(len(f.workers))]
	b.ID, b.server = newID(), &server{first: first}
	return w.store(b, node.NewStateID()), w.info.Volume, nil
}

// Counts is what a fleet has, and has done.
type Counts struct {
	Awake, Asleep, Wakes int
	// Used counts the workers that have had a sandbox.
	Used int
}

// Count is exact while nothing starts or sleeps.
func (f *Fleet) Count() Counts {
	c := Counts{Wakes: int(f.wakes.Load())}
	for range f.states.Range {
		c.Asleep++
	}
	for _, w := range f.workers {
		w.mu.Lock()
		if c.Awake += len(w.awake); w.used {
			c.Used++
		}
		w.mu.Unlock()
	}
	return c
}

// Close ends the workers.
func (f *Fleet) Close() { _ = f.close.Run() } // No step fails.
