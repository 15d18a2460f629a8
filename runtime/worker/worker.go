// Package worker is the role that has root. It serves the node API, and owns the sandboxes, their
// networks and all that they store.
//
// It has no database and no master key, and parses neither HTTP nor MCP from a guest or a client. Its only TCP
// port is a cluster's, which admits only fronts. Its sandboxes outlive a front, and end with it.
package worker

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"time"

	"bulkhead/internal/shard"
	"bulkhead/internal/undo"
	"bulkhead/runtime/baked"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/capacity"
	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/egress/remote"
	"bulkhead/runtime/host"
	"bulkhead/runtime/image"
	"bulkhead/runtime/instance"
	"bulkhead/runtime/node"
	"bulkhead/runtime/pool"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
	"bulkhead/runtime/state"
)

// The defaults of Config.
const (
	DefaultStartTimeout = time.Minute
	DefaultDormantAfter = 10 * time.Minute
	defaultRoomWait     = 5 * time.Second
)

// Config sets up a Worker. The limits have defaults.
type Config struct {
	Instance host.Instance
	// Cgroups is the parent of every sandbox's cgroup.
	Cgroups *cgroup.Group
	// Drivers has the default first, and DriverReason says why that is.
	Drivers      []sandbox.Driver
	DriverReason string
	Images       *image.Store
	Log          *slog.Logger
	Release      string
	// Cluster is nil on one host.
	Cluster *Cluster
	// FrontUID and EgressUID are the users that those roles run as.
	FrontUID, EgressUID int
	// RunEgress is remote.Config's Run.
	RunEgress func(ctx context.Context, orders *net.UnixListener, worker rpc.Socket) error

	// MemoryMB is the most that all sandboxes may use.
	MemoryMB int
	// TenantDiskMB, if set, caps each tenant's share of the disk.
	TenantDiskMB int
	// DiskReserveMB is kept free of tenants' files. The default is 5% of the filesystem, up to 2 GiB.
	DiskReserveMB int
	// DiskBudgetMB is what images and baked snapshots may take. The default is 25% of the filesystem.
	DiskBudgetMB int
	// StartTimeout and HangTimeout are instance.Config's. The latter's default is half of the former.
	StartTimeout, HangTimeout time.Duration
	// DormantAfter is how long a pool goes unclaimed before it shrinks to its Min.
	DormantAfter time.Duration
	// RoomWait is how long a new sandbox waits for memory or a data folder before it is refused.
	RoomWait time.Duration
}

// Worker is one running worker.
type Worker struct {
	cfg    Config
	info   node.Info
	fronts fronts
	// member is nil on one host.
	member *member
	host   *instance.Host
	pools  *pool.Pools
	budget *diskBudget
	close  undo.Stack
}

// Start serves the node API on node.SocketName in the data folder, or on a cluster's listener.
func Start(ctx context.Context, cfg Config) (_ *Worker, err error) {
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, DefaultStartTimeout)
	cfg.HangTimeout = cmp.Or(cfg.HangTimeout, cfg.StartTimeout/2)
	cfg.DormantAfter = cmp.Or(cfg.DormantAfter, DefaultDormantAfter)
	cfg.RoomWait = cmp.Or(cfg.RoomWait, defaultRoomWait)
	w := &Worker{cfg: cfg, fronts: newFronts(cfg.Log, "")}
	if cfg.Cluster != nil {
		w.fronts = newFronts(cfg.Log, shard.All...)
	}
	defer w.close.OnError(&err)
	if err := w.openHost(ctx); err != nil {
		return nil, err
	}
	w.pools = pool.New(w.host, cfg.DormantAfter)
	w.close.Do(w.pools.Close)
	w.budget = &diskBudget{host: w.host, dir: cfg.Instance.DataDir, budgetMB: cfg.DiskBudgetMB}
	w.close.Do(w.budget.keep())
	w.info = node.Info{
		Driver: cfg.Drivers[0].Info(), DriverReason: cfg.DriverReason, BaseID: image.ID(cfg.Images.Base), MemoryMB: w.cfg.MemoryMB, Patience: w.host.Patience(),
		Release: cfg.Release, Class: w.host.Class,
	}
	for _, other := range cfg.Drivers[1:] {
		w.info.Others = append(w.info.Others, other.Info())
	}
	if cfg.Cluster != nil {
		return w, w.join()
	}
	stop, err := serveFreezes(cfg.Instance.DataDir, w.host.Folders)
	if err != nil {
		return nil, err
	}
	w.close.Do(stop)
	listener, err := rpc.Socket(filepath.Join(cfg.Instance.DataDir, node.SocketName)).Listen(cfg.FrontUID)
	if err != nil {
		return nil, err
	}
	w.close.Do(w.api().Serve(listener))
	return w, nil
}

func (w *Worker) openHost(ctx context.Context) (err error) {
	cfg, dir, versions := w.cfg, w.cfg.Instance.DataDir, map[string]sandbox.Versions{}
	for _, driver := range cfg.Drivers {
		versions[driver.Info().Name] = driver.Info().Versions
	}
	parts := instance.Config{
		Drivers: cfg.Drivers, Images: cfg.Images, Front: w.fronts, Log: cfg.Log,
		StartTimeout: cfg.StartTimeout, HangTimeout: cfg.HangTimeout, UnusedAfter: cfg.DormantAfter,
		Disk: &capacity.Disk{
			Dir: dir, TenantMB: cfg.TenantDiskMB, ReserveMB: cfg.DiskReserveMB,
			Measure: func(tenant string) int64 { return w.host.Storage().Measure(tenant) },
		},
	}
	var shared *bucket.Parts
	if cfg.Cluster != nil {
		shared, parts.Bucket = cfg.Cluster.Parts, cfg.Cluster.Parts.Bucket
	}
	if parts.Memory, err = w.openMemory(); err != nil {
		return err
	}
	if parts.Class, err = host.CPU(); err != nil {
		return err
	}
	if parts.Snapshots, err = baked.Open(filepath.Join(dir, "snapshots")); err != nil {
		return err
	}
	if parts.States, err = state.Open(ctx, state.Trust{StateDir: dir, Drivers: versions}, shared); err != nil {
		return err
	}
	if parts.Folders, err = datafolder.Open(dir, parts.Bucket, cfg.RoomWait); err != nil {
		return err
	}
	parts.Egress, err = remote.Start(remote.Config{Dir: cfg.Instance.RunDir(), UID: cfg.EgressUID, Run: cfg.RunEgress, Tell: w.fronts.Tell, Ask: w.fronts.Ask, Log: cfg.Log})
	if err != nil {
		return err
	}
	w.close.Do(parts.Egress.Close)
	w.host = instance.NewHost(parts)
	w.close.Do(w.host.Close)
	return nil
}

func (w *Worker) handedOver() []*instance.Sandbox {
	return slices.DeleteFunc(w.host.Running(), func(s *instance.Sandbox) bool { return !s.IsHandedOver() })
}

func (w *Worker) load() node.Load {
	return node.Load{FreeMB: w.host.Memory.FreeMB(), Sandboxes: len(w.handedOver()), Draining: w.member != nil && w.member.draining.Load() != nil}
}

// Close destroys every sandbox, and returns when the host is rid of them. It doesn't close the drivers.
func (w *Worker) Close() { _ = w.close.Run() } // No step fails.
