package simulated

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// Each worker says that it is a host of this size.
const (
	memoryMB = 64 << 10
	cpus     = 16
)

var (
	none            rpc.None
	errNotSimulated = errors.New("a simulated worker can't do that")
)

type worker struct {
	fleet *Fleet
	info  node.Info

	mu    sync.Mutex
	lines map[shard.Shard]*line
	pools map[node.Ref]node.Pool
	awake map[node.Ref]box
	used  bool
	told  node.Load
}

// box is a sandbox, awake or asleep.
type box struct {
	node.Sandbox
	server *server
	// life is this one stretch of being awake. Its sockets close with it, which a front waits for.
	life context.Context
	die  context.CancelFunc
}

func newWorker(f *Fleet, name string) *worker {
	w := &worker{fleet: f, lines: map[shard.Shard]*line{}, pools: map[node.Ref]node.Pool{}, awake: map[node.Ref]box{}, info: node.Info{
		Driver: sandbox.DriverInfo{Name: "simulated"}, BaseID: "simulated", MemoryMB: memoryMB, Patience: 10 * time.Second, Volume: newID(), Name: name, Class: "simulated",
	}}
	for _, s := range shard.All {
		w.lines[s] = &line{}
	}
	return w
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (w *worker) api() *rpc.Server {
	server := &rpc.Server{Enter: w.enter}
	node.Events.Handle(server, w.events)
	node.Sync.Handle(server, w.sync)
	node.Bake.Handle(server, func(context.Context, node.BakeRequest) (sandbox.Baked, error) {
		return sandbox.Baked{BeforeStart: true}, nil
	})
	node.Start.Handle(server, w.start)
	node.Dial.Handle(server, w.dial)
	node.Checkpoint.Handle(server, w.checkpoint)
	node.Commit.Handle(server, w.commit)
	node.Stop.Handle(server, w.stop)
	node.List.Handle(server, w.list)
	node.Remove.Handle(server, w.remove)
	return server
}

// load needs w.mu held.
func (w *worker) load() node.Load {
	load := node.Load{FreeMB: memoryMB, Sandboxes: len(w.awake)}
	for _, b := range w.awake {
		load.FreeMB -= b.Limits.MemoryMB
	}
	return load
}

func (w *worker) sync(_ context.Context, desired node.Desired) (rpc.None, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, pool := range desired.Pools {
		w.pools[node.Ref{Tenant: pool.Tenant, ID: pool.Name}] = pool
	}
	return none, nil
}

func (w *worker) start(_ context.Context, in node.StartRequest) ([]node.Sandbox, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b, template := box{Sandbox: node.Sandbox{Ref: node.Ref{Tenant: in.Tenant, ID: newID()}}, server: &server{}}, in.Launch
	switch {
	case in.Claim != nil:
		if template = w.pools[node.Ref{Tenant: in.Tenant, ID: in.Claim.Pool}].Template; template != nil {
			b.Warm = true
		} else if template = in.Claim.Template; template == nil {
			return nil, node.ErrNoPool
		}
	case in.Boot != nil:
		b.Owner, b.Limits, b.Bare = in.Boot.Owner, in.Boot.Limits, true
	case in.Wake != nil:
		asleep, found := w.fleet.states.LoadAndDelete(node.Ref{Tenant: in.Tenant, ID: in.Wake.State})
		if !found {
			return nil, node.ErrNoState
		}
		b = asleep.(box)
		b.From, b.Warm = in.Wake.State, false
		w.fleet.wakes.Add(1)
	case template == nil:
		return nil, errNotSimulated
	}
	if template != nil {
		b.Owner, b.Limits, b.Serves = template.Owner, template.Limits, true
	}
	b.Machine, b.Since = newID(), time.Now()
	b.life, b.die = context.WithCancel(context.Background())
	w.awake[b.Ref], w.used = b, true
	return []node.Sandbox{b.Sandbox}, nil
}

func (w *worker) dial(_ context.Context, in node.DialRequest) (rpc.Descriptor, error) {
	w.mu.Lock()
	b, found := w.awake[in.Ref]
	w.mu.Unlock()
	switch {
	case !found:
		return nil, node.ErrGone
	case in.Stdio:
		return socketTo(b.life, b.server.serve)
	default:
		return socketTo(b.life, takeFile)
	}
}

// end needs w.mu held.
func (w *worker) end(b box) {
	b.die()
	delete(w.awake, b.Ref)
	w.lines[shard.Of(b.Tenant)].tell(node.Event{Ended: &node.Ended{Ref: b.Ref, Machine: b.Machine, Why: sandbox.Stopped()}})
}

func (w *worker) checkpoint(_ context.Context, in node.CheckpointRequest) (node.State, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	b, found := w.awake[in.Ref]
	if !found {
		return node.State{}, node.ErrGone
	}
	if !in.Sleep {
		return node.State{}, errNotSimulated
	}
	state := w.store(b, in.State)
	w.end(b)
	return state, nil
}

func (w *worker) store(b box, stateID string) node.State {
	state := node.State{Ref: node.Ref{Tenant: b.Tenant, ID: stateID}, Sandbox: b.ID, Limits: b.Limits, Driver: w.info.Driver.Name, Class: w.info.Class, Parts: parts}
	w.fleet.states.Store(state.Ref, b)
	return state
}

// parts makes the description of a state, which fronts store and read, about as large as a real one.
var parts = func() map[string]string {
	all := map[string]string{}
	for _, name := range []string{"system", "layer0", "programs/runsc", "programs/gvisor-bin/gvisor_sentry"} {
		all[name] = digest(name)
	}
	return all
}()

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func (w *worker) commit(_ context.Context, in node.CommitRequest) (string, error) {
	id := digest(in.ID)
	return id, w.fleet.putPart(id)
}

func (w *worker) stop(_ context.Context, in node.StopRequest) (rpc.None, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b, found := w.awake[in.Ref]; found && !in.OnlyLog && (in.Machine == "" || in.Machine == b.Machine) {
		w.end(b)
	}
	return none, nil
}

func (w *worker) list(context.Context, node.Query) (node.Listing, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return node.Listing{HasLayers: true, Capacity: node.Capacity{CPUs: cpus, MemoryMB: memoryMB, HeldMB: memoryMB - w.load().FreeMB}}, nil
}

func (w *worker) remove(_ context.Context, in node.Removal) (rpc.None, error) {
	for _, state := range in.States {
		w.fleet.states.Delete(state)
	}
	return none, nil
}
