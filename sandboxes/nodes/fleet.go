package nodes

import (
	"cmp"
	"context"
	"crypto/tls"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/internal/fault"
	"bulkhead/internal/periodic"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/sandboxes/stored"
)

// findEvery is how often a cluster's list of addresses is looked at.
const findEvery = 500 * time.Millisecond

// Cluster gives a Node many workers, for one shard of the tenants.
type Cluster struct {
	// Find returns the workers' addresses at once, from memory.
	Find func() []string
	TLS  *tls.Config
	// Index says which shard it is. Epoch is that of its lease, and Leased reports whether that still holds.
	Index  stored.Index
	Epoch  int64
	Leased func() bool
	// Outdated is called when most workers have come to run another driver or base image than Info says.
	// The Node must then be replaced, and its servers looked at again.
	Outdated func()
}

// fleet is the workers of a Node: one on one host.
type fleet struct {
	node  *Node
	tasks periodic.Tasks
	// news wakes tend.
	news chan struct{}
	// info is that of a cluster's usual worker. It never changes once it is set.
	info atomic.Pointer[node.Info]

	mu sync.Mutex
	// workers is replaced, and never changed.
	workers []*worker
	settled bool
	// next is closed and replaced when a worker comes, goes or begins to drain.
	next chan struct{}
}

func newFleet(n *Node) *fleet {
	return &fleet{node: n, news: make(chan struct{}, 1), next: make(chan struct{})}
}

func (f *fleet) all() []*worker {
	workers, _ := f.watch()
	return workers
}

func (f *fleet) watch() (_ []*worker, next <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.workers, f.next
}

// up lists those that have a session.
func (f *fleet) up() []*worker {
	return slices.DeleteFunc(slices.Clone(f.all()), func(w *worker) bool { return !w.up() })
}

// onVolume returns nil if that worker is away.
func (f *fleet) onVolume(volume string) *worker {
	for _, w := range f.all() {
		if info := w.info.Load(); info != nil && info.Volume == volume && w.up() {
			return w
		}
	}
	return nil
}

func (f *fleet) changed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.next)
	f.next = make(chan struct{})
	select {
	case f.news <- struct{}{}:
	default:
	}
}

func (f *fleet) add(address string, l *link) *worker {
	w := f.node.newWorker(address, l)
	f.mu.Lock()
	defer f.mu.Unlock()
	w.roster.settled = f.settled
	w.open(w)
	f.workers = append(slices.Clip(f.workers), w)
	return w
}

// openOne returns once the worker of one host has a session.
func (f *fleet) openOne(ctx context.Context, socket rpc.Socket) error {
	_, next := f.watch()
	w := f.add("", &link{connect: func() *rpc.Client { return rpc.NewClient(socket) }, hello: node.Hello{Version: node.Version}})
	select {
	case <-next:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	}
}

// openMany returns once each of a cluster's workers has been tried, so that what is awake on them can be adopted.
func (f *fleet) openMany(ctx context.Context) error {
	c := f.node.cfg.Cluster
	for {
		_ = f.find(ctx)
		for _, w := range f.all() {
			select {
			case <-w.tried:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		info := usual(f.up(), nil)
		if info == nil { // The dashboard and remote servers need no worker.
			known, err := c.Index.Workers(ctx)
			if err != nil {
				return err
			}
			if len(known) > 0 {
				info = &known[0].Info
			}
		}
		if info != nil {
			f.info.Store(info)
			f.tasks.Every(findEvery, f.find, nil)
			f.tasks.Every(0, f.tend(), periodic.Log(f.node.cfg.Log, "A worker was not added to the list of nodes"))
			return nil
		}
		select {
		case <-time.After(findEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// find keeps a worker whose address is no longer listed for as long as it answers, since it may be draining.
func (f *fleet) find(context.Context) error {
	c := f.node.cfg.Cluster
	wanted := map[string]bool{}
	for _, address := range c.Find() {
		wanted[address] = true
	}
	for _, w := range f.all() {
		if !wanted[w.address] && !w.up() {
			w.close()
			w.ended(len(w.roster.all()) > 0, errNoWorker)
			f.node.Pools.forget(w)
			f.mu.Lock()
			f.workers = slices.DeleteFunc(slices.Clone(f.workers), func(other *worker) bool { return other == w })
			f.mu.Unlock()
		}
		delete(wanted, w.address)
	}
	for address := range wanted {
		hello := node.Hello{Version: node.Version, Shard: c.Index.Shard, Epoch: c.Epoch}
		f.add(address, &link{connect: func() *rpc.Client { return rpc.NewRemote(address, c.TLS) }, hello: hello, remote: true})
	}
	return nil
}

// tend returns what follows each change in a cluster's workers.
func (f *fleet) tend() func(context.Context) error {
	c, listed := f.node.cfg.Cluster, map[*worker]*node.Info{}
	return func(ctx context.Context) (err error) {
		up, now := f.up(), map[*worker]*node.Info{}
		if most := usual(up, f.info.Load()); most != nil && !alike(most, f.info.Load()) {
			c.Outdated()
		}
		f.node.Pools.rehome()
		for _, w := range up {
			if now[w] = w.info.Load(); now[w] != listed[w] && c.Index.Shard.IsFirst() {
				err = cmp.Or(err, c.Index.Joined(ctx, *now[w]))
			}
		}
		var again <-chan time.Time
		if err == nil {
			listed = now
		} else {
			again = time.After(findEvery)
		}
		select {
		case <-f.news:
		case <-again:
		case <-ctx.Done():
		}
		return err
	}
}

// usualInfo is nil until a worker has had a session.
func (f *fleet) usualInfo() *node.Info {
	if all := f.all(); f.node.cfg.Cluster == nil && len(all) > 0 {
		return all[0].info.Load()
	}
	return f.info.Load()
}

// alike reports whether what is built for one worker runs on another, behind the same boundary.
func alike(a, b *node.Info) bool { return a.Driver.Name == b.Driver.Name && a.BaseID == b.BaseID }

// usual returns the Info of the commonest kind among the workers that are not draining, or nil. present wins a tie.
func usual(workers []*worker, present *node.Info) *node.Info {
	type kind struct{ driver, base string }
	counts, infos := map[kind]int{}, map[kind]*node.Info{}
	for _, w := range workers {
		if info := w.info.Load(); !w.draining() {
			k := kind{info.Driver.Name, info.BaseID}
			if counts[k] += 2; infos[k] == nil && present != nil && alike(info, present) {
				counts[k]++
			}
			infos[k] = info
		}
	}
	if len(counts) == 0 {
		return nil
	}
	return infos[slices.MaxFunc(slices.Collect(maps.Keys(counts)), func(a, b kind) int {
		return cmp.Or(counts[a]-counts[b], cmp.Compare(b.driver, a.driver), cmp.Compare(b.base, a.base))
	})]
}

// settle returns the sandboxes that were not adopted, and now can't be.
func (f *fleet) settle() map[*worker][]node.Ref {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settled = true
	left := map[*worker][]node.Ref{}
	for _, w := range f.workers {
		left[w] = w.roster.abandon()
	}
	return left
}

func (f *fleet) close() {
	f.tasks.Stop()
	for _, w := range f.all() {
		w.close()
	}
}

// each calls every worker that is up, at once, and passes over one that goes meanwhile.
func (f *fleet) each(do func(*worker) error) error {
	if f.node.cfg.Cluster == nil {
		return do(f.all()[0])
	}
	var calls errgroup.Group
	for _, w := range f.up() {
		calls.Go(func() error {
			if err := do(w); !hasCode(err, errNoWorker.Code) {
				return err
			}
			return nil
		})
	}
	return calls.Wait()
}

func hasCode(err error, codes ...string) bool {
	return err != nil && slices.Contains(codes, fault.From(err).Code)
}
