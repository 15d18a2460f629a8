package runtimetest

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"testing"
	"time"

	"bulkhead/internal/netguard"
	"bulkhead/runtime/driverkit"
	"bulkhead/runtime/egress"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/wasm"
	"bulkhead/runtime/worker"
	"bulkhead/sandboxes/nodes"
)

// Config is that of a worker and of its front. Front.Dialer is the egress role's too.
type Config struct {
	worker.Config
	Front nodes.Config
}

// Runtime is a worker, its egress role and a front's side of it, all in the test's process, and
// talking over the real node API.
type Runtime struct {
	*nodes.Node
	Config Config
	worker *worker.Worker
}

// Unattended is for a front that has no sessions.
var Unattended = nodes.Attendant{
	SleepIdlest: func(string, func(string, time.Time) bool) bool { return false },
	Lull:        func(context.Context, string, string, bool) func() { return func() {} },
	Suspend:     func(string, string, error) {},
}

// New returns a node on gVisor that is closed when the test ends. Each of change may edit its configuration.
func New(t testing.TB, change ...func(*Config)) *nodes.Node {
	t.Helper()
	return NewOn(t, GVisor, change...).Node
}

// NewOn is New for any default driver, beside which wasm is offered. The test fails if the runtime leaves anything on the host.
func NewOn(t testing.TB, open OpenDriver, change ...func(*Config)) *Runtime {
	t.Helper()
	instance, images := NewInstance(t)
	site, err := driverkit.Open(instance)
	if err != nil {
		t.Fatal(err)
	}
	driver, err := open(t, site)
	alone, failed := wasm.Open(site, BinDir(t))
	if err := errors.Join(err, failed); err != nil {
		t.Fatal(errors.Join(err, site.Close()))
	}
	log, r := slog.New(slog.NewTextHandler(t.Output(), nil)), &Runtime{}
	r.Config = Config{
		Config: worker.Config{Instance: instance, Cgroups: site.Cgroups, Drivers: []sandbox.Driver{driver, alone}, Images: images, StartTimeout: StartTimeout(), Log: log},
		Front:  nodes.Config{Socket: rpc.Socket(filepath.Join(instance.DataDir, node.SocketName)), Log: log, Dialer: &netguard.Dialer{}},
	}
	r.Config.RunEgress = func(ctx context.Context, orders *net.UnixListener, worker rpc.Socket) error {
		dialer := *r.Config.Front.Dialer
		dialer.Rails = &netguard.Rails{}
		egress.Run(ctx, orders, worker, &dialer, egress.Limits{})
		return nil
	}
	for _, edit := range change {
		edit(&r.Config)
	}
	t.Cleanup(func() {
		if r.Node != nil {
			r.Close()
		}
		r.StopWorker()
		if err := alone.Close(); err != nil { // It keeps runners that have no sandbox.
			t.Error(err)
		}
		if left := Processes(instance); len(left) > 0 {
			t.Errorf("processes outlived their sandboxes: %v", left)
		}
		if err := errors.Join(driver.Close(), site.Close()); err != nil {
			t.Error(err)
		}
		if left := Leftovers(instance); len(left) > 0 {
			t.Errorf("left on the host: %v", left)
		}
	})
	r.StartWorker(t)
	r.NewFront(t).Events.Listen(Unattended)
	return r
}

// StopWorker ends the worker and its sandboxes.
func (r *Runtime) StopWorker() {
	if r.worker != nil {
		r.worker.Close()
	}
}

// StartWorker starts another, with Config as it is now.
func (r *Runtime) StartWorker(t testing.TB) {
	t.Helper()
	var err error
	if r.worker, err = worker.Start(t.Context(), r.Config.Config); err != nil {
		t.Fatal(err)
	}
}

// NewFront closes the Node, which leaves its sandboxes awake, and connects another. The caller has it Listen.
func (r *Runtime) NewFront(t testing.TB) *nodes.Node {
	t.Helper()
	if r.Node != nil {
		r.Close()
	}
	var err error
	if r.Node, err = nodes.Connect(t.Context(), r.Config.Front); err != nil {
		t.Fatal(err)
	}
	return r.Node
}
