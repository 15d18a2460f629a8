package nodes

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
)

// worker is the front's hold on one. It is its link's listener.
type worker struct {
	*link
	node    *Node
	address string
	roster  *roster
	// tried is closed once the first session has begun or failed to.
	tried     chan struct{}
	markTried func()

	load atomic.Pointer[node.Load]
	// promised is the memory of the latest starts, which load may not show yet.
	promised atomic.Int64
	// complained keeps a worker that stays away from filling the log. Only ended uses it.
	complained bool
}

func (n *Node) newWorker(address string, l *link) *worker {
	w := &worker{link: l, node: n, address: address, roster: newRoster(), tried: make(chan struct{})}
	w.markTried = sync.OnceFunc(func() { close(w.tried) })
	return w
}

func (w *worker) mayBegin() bool { return !w.remote || w.node.cfg.Cluster.Leased() }

func (w *worker) take(s *session, event node.Event) {
	switch {
	case event.Welcome != nil:
		w.load.Store(&event.Welcome.Load)
	case event.Load != nil:
		if old := w.load.Swap(event.Load); old.Draining != event.Load.Draining {
			w.node.fleet.changed()
		}
	}
	w.node.Events.take(w, s, event)
}

func (w *worker) prepare(s *session) { w.node.Pools.restore(w, s) }

func (w *worker) began() {
	w.node.fleet.changed()
	w.markTried()
}

func (w *worker) ended(began bool, err error) {
	defer w.markTried()
	log := w.node.cfg.Log
	// Each shard has its own line to a worker, and one of them tells of it.
	tells := w.remote && !w.complained && w.node.cfg.Cluster.Index.Shard.IsFirst()
	switch {
	case w.remote && began:
		// Its sandboxes' sockets ended with the session, and with them bytes that were on their way.
		if name, awake := w.info.Load().Name, len(w.roster.all()); awake > 0 {
			log.Warn("A worker is lost, with the sandboxes that were awake on it", "worker", name, "sandboxes", awake, "error", err)
		} else if w.node.cfg.Cluster.Index.Shard.IsFirst() {
			log.Info("A worker has gone", "worker", name)
		}
		w.roster.welcome(nil, errWorkerLost)
		w.node.Pools.forget(w)
		w.node.fleet.changed()
		w.complained = true
	case tells:
		log.Warn("A worker can't be reached", "address", w.address, "error", err)
		w.complained = true
	case w.remote:
	case began:
		log.Warn("The worker has gone, and is waited for", "error", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		w.roster.welcome(nil, errWorkerRestarted)
	case !errors.Is(err, rpc.ErrUnreachable) && w.info.Load() == nil:
		w.cancel(err)
	}
}

func (w *worker) up() bool {
	s, _ := w.now()
	return s != nil && s.ctx.Err() == nil
}

func (w *worker) draining() bool { return w.load.Load().Draining }

func (w *worker) freeMB() int { return w.load.Load().FreeMB - int(w.promised.Load()) }

// promiseGrace is how long after a start its worker takes to tell of the memory.
const promiseGrace = time.Second

// promise counts memory as taken until a while after done is called.
func (w *worker) promise(mb int) (done func()) {
	w.promised.Add(int64(mb))
	return func() { time.AfterFunc(promiseGrace, func() { w.promised.Add(-int64(mb)) }) }
}
