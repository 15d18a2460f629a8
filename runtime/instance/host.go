// Package instance runs sandboxes: it boots, bakes, restores, stores and copies them, and frees
// all that each held when it ends.
//
// A tenant is an opaque key. Nothing is shared between two keys but the base and system images.
//
// A server goes through these steps:
//
//   - A bake starts it, waits until it reads its input and has gone idle, and takes a snapshot before any
//     client has spoken to it. A server that draws a random value sooner is snapshotted just before that draw.
//   - Each of its sandboxes is a restore of that snapshot. Before one serves, the agent sets its clock, reseeds
//     its kernel and takes its address, where the driver hasn't.
//   - A sleep snapshots a sandbox into a folder in memory, and packs it from there as its difference from the
//     baked snapshot. A user's snapshot is packed whole. A fork is the same snapshot, restored at once and
//     never packed.
package instance

import (
	"context"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/runtime/baked"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/capacity"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/image"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

// Front is what a Host tells, and asks of, those who use its sandboxes.
type Front interface {
	// Tell doesn't block.
	Tell(node.Event)
	// Ask may block, and is called with no lock held. With no front there, a question about a
	// secret waits for one, and any other gets the zero Reply.
	Ask(context.Context, node.Question) (node.Reply, error)
	// Quiet asks node.Quiet.
	Quiet(context.Context, node.Question) (resume func())
}

// Config is what a Host needs. Only Bucket is optional.
type Config struct {
	// Drivers has the default first.
	Drivers   []sandbox.Driver
	Images    *image.Store
	Snapshots *baked.Cache
	States    *state.Store
	Folders   *datafolder.Store
	Memory    *capacity.Memory
	Disk      *capacity.Disk
	Egress    *remote.Egress
	Front     Front
	Log       *slog.Logger
	// Bucket is a cluster's, which shares baked snapshots.
	Bucket *bucket.Bucket
	// Class is that of the CPU.
	Class string
	// StartTimeout bounds each of a boot, a restore, a snapshot and a server's start.
	StartTimeout time.Duration
	// HangTimeout is how often a guest is asked for a sign of life, and how long it has to give one.
	HangTimeout time.Duration
	// UnusedAfter is when a snapshot that was not restored may be removed for room.
	UnusedAfter time.Duration
}

// Patience is how long something in a guest may take that should take no time.
func (c Config) Patience() time.Duration { return c.StartTimeout / 12 }

func (c Config) logFailure(what string, err error) {
	if err != nil {
		c.Log.Error("could not "+what, "error", err)
	}
}

// driverNamed returns the default for "". It never falls back on another, which might be weaker.
func (c Config) driverNamed(name string) (sandbox.Driver, error) {
	i := slices.IndexFunc(c.Drivers, func(d sandbox.Driver) bool { return name == "" || d.Info().Name == name })
	if i < 0 {
		return nil, fault.New(fault.Unavailable, "boundary_unavailable", "The sandbox needs %.32s, which this host doesn't run.", name)
	}
	return c.Drivers[i], nil
}

// observed returns a context whose steps on a driver the front hears of.
func (c Config) observed(ctx context.Context, driver sandbox.Driver) context.Context {
	return sandbox.WithObserver(ctx, func(step string, took time.Duration) {
		c.Front.Tell(node.Event{Step: &node.Step{Driver: driver.Info().Name, Name: step, Took: took}})
	})
}

// Host owns every sandbox of a worker. It is safe for concurrent use.
type Host struct {
	Config
	networks *networks
	// captures bounds the snapshots that are in memory at once.
	captures chan struct{}
	ctx      context.Context // ends at Close
	cancel   context.CancelCauseFunc
	working  sync.WaitGroup

	mu sync.Mutex
	// live has each sandbox until the host is rid of it, and byID those that have a machine.
	live map[*Sandbox]bool
	byID map[node.Ref]*Sandbox
}

var errClosed = fault.New(fault.Unavailable, "shutting_down", "Bulkhead is shutting down. Try again in a moment.")

// NewHost returns a host with no sandboxes.
func NewHost(cfg Config) *Host {
	h := &Host{Config: cfg, captures: make(chan struct{}, runtime.NumCPU()), live: map[*Sandbox]bool{}, byID: map[node.Ref]*Sandbox{}}
	h.ctx, h.cancel = context.WithCancelCause(context.Background())
	h.networks = newNetworks(h.ctx, cfg)
	h.working.Go(h.watch)
	h.working.Go(func() { h.Memory.Watch(h.ctx) })
	return h
}

// Find returns a sandbox that has started, or node.ErrGone.
func (h *Host) Find(ref node.Ref) (*Sandbox, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.byID[ref]; s != nil && s.started.Load() {
		return s, nil
	}
	return nil, node.ErrGone
}

// Running returns the sandboxes that have started, and have not been told to end.
func (h *Host) Running() []*Sandbox {
	return slices.DeleteFunc(h.all(), func(s *Sandbox) bool { return !s.started.Load() || s.life.Err() != nil })
}

func (h *Host) all() []*Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.live))
}

// Prepare keeps a tenant's network up, with a machine of the driver ready, until release is called.
func (h *Host) Prepare(tenant, driverName string) (release func(), _ error) {
	driver, err := h.driverNamed(driverName)
	if err != nil || isAlone(driver) {
		return nil, err
	}
	n, err := h.networks.use(tenant)
	if err != nil {
		return nil, err
	}
	n.prepareNext(driver)
	return n.release, nil
}

// background runs f unless the host is closed, and makes Close wait for it. It needs h.mu held.
func (h *Host) background(f func()) bool {
	if h.ctx.Err() != nil {
		return false
	}
	h.working.Go(f)
	return true
}

// Close destroys every sandbox, and returns when the host is rid of them.
func (h *Host) Close() {
	h.mu.Lock()
	h.cancel(errClosed)
	h.mu.Unlock()
	for _, s := range h.all() {
		s.end(errStopped)
	}
	h.working.Wait()
}
