package nodes

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
)

const (
	// placePatience is how long a start waits for a cluster to have any worker for it.
	placePatience = 5 * time.Second
	// maxPlaces bounds the workers that one start is tried on.
	maxPlaces = 3
)

var errNoPlace = &fault.Error{
	Kind: fault.Unavailable, Code: "worker_unavailable", RetryAfter: 5 * time.Second,
	Message: "No worker can take a sandbox now: all are away or being drained. Try again shortly.",
}

// need is what a new sandbox asks of its worker.
type need struct {
	mb int
	// driver is empty for the default.
	driver string
	// prefer has a spare of it, or a copy of what it starts from.
	prefer *worker
	// state is set for one that starts from a state, which needs its own driver and class of CPU.
	state *node.State
	// folder is its data folder, and reads says that it only takes a copy of that.
	folder *node.Folder
	reads  bool
}

// room is a worker's memory for sandboxes.
type room struct{ freeMB, allMB int }

// pick returns the index of the worker with most memory free. The preferred one, if that is not -1,
// wins while it has half as much, and a quarter of its own would stay free.
func pick(rooms []room, preferred, mb int) (best int) {
	for i, r := range rooms {
		if r.freeMB > rooms[best].freeMB {
			best = i
		}
	}
	if preferred >= 0 {
		if r := rooms[preferred]; r.freeMB == rooms[best].freeMB || 2*r.freeMB >= rooms[best].freeMB && 4*(r.freeMB-mb) >= r.allMB {
			return preferred
		}
	}
	return best
}

// suits is for a worker that has had a session.
func (f *fleet) suits(w *worker, n need) bool {
	info := w.info.Load()
	if n.state != nil {
		return offers(info, n.state.Driver) && cmp.Or(n.state.Class, info.Class) == info.Class
	}
	usual := f.info.Load()
	if usual == nil || n.driver == "" {
		return usual != nil && alike(info, usual)
	}
	// A worker with another default takes only what the usual default can't.
	return offers(info, n.driver) && (alike(info, usual) || info.BaseID == usual.BaseID && n.driver != usual.Driver.Name)
}

func offers(info *node.Info, driver string) bool {
	return info.Driver.Name == driver || slices.ContainsFunc(info.Others, func(d sandbox.DriverInfo) bool { return d.Name == driver })
}

// best returns nil if there is no worker for a need but some that were tried.
func (f *fleet) best(n need, tried ...*worker) *worker {
	all := f.all()
	if f.node.cfg.Cluster == nil {
		if len(tried) > 0 {
			return nil
		}
		return all[0]
	}
	open, rooms := make([]*worker, 0, len(all)), make([]room, 0, len(all))
	for _, w := range all {
		if w.up() && !w.draining() && f.suits(w, n) && !slices.Contains(tried, w) {
			open, rooms = append(open, w), append(rooms, room{w.freeMB(), w.info.Load().MemoryMB})
		}
	}
	if len(open) == 0 {
		return nil
	}
	return open[pick(rooms, slices.Index(open, n.prefer), n.mb)]
}

// choose waits a little for a worker.
func (f *fleet) choose(ctx context.Context, n need) (*worker, error) {
	for began := time.Now(); ; {
		_, next := f.watch()
		if w := f.best(n); w != nil {
			return w, nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(placePatience - time.Since(began)):
			if n.state == nil || f.best(need{}) == nil {
				return nil, errNoPlace
			}
			return nil, &fault.Error{
				Kind: fault.Unavailable, Code: "no_such_worker", RetryAfter: time.Minute,
				Message: fmt.Sprintf("The sandbox was stored on %s and a model of CPU that no available worker has. It is kept until one does.", n.state.Driver),
			}
		}
	}
}

// place calls start with a worker, and again with another if that one is full or is lost.
func (f *fleet) place(ctx context.Context, n need, start func(*worker) error) error {
	w, err := f.choose(ctx, n)
	for tried := []*worker(nil); w != nil; w = f.best(n, tried...) {
		err = start(w)
		if tried = append(tried, w); len(tried) == maxPlaces || !hasCode(err, "host_full", "disk_full", "shutting_down", errNoWorker.Code) {
			break
		}
	}
	return err
}

// homeOf returns the worker that keeps a pool's spares, or nil. Every front works out the same one, and
// a worker that comes or goes moves only its own pools.
// This is rendezvous hashing.
func homeOf(pool node.Ref, workers []*worker) (home *worker) {
	var highest [sha256.Size]byte
	for _, w := range workers {
		if rank := sha256.Sum256([]byte(w.info.Load().Volume + pool.Tenant + pool.ID)); bytes.Compare(rank[:], highest[:]) >= 0 {
			home, highest = w, rank
		}
	}
	return home
}
