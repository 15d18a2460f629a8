package worker

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"

	"bulkhead/internal/fault"
	"bulkhead/runtime/instance"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

// api is the node API's handlers, which find what a request names and pass it on.
type api struct {
	*Worker
	// lent has the socket of each server that was just handed over, until its front
	// dials. It is taken at once, so that a server which exits first still has its last words read.
	lent sync.Map
}

func (w *Worker) api() *rpc.Server {
	a, server := &api{Worker: w}, &rpc.Server{Enter: w.fronts.enter}
	node.Events.Handle(server, a.events)
	node.Answer.Handle(server, func(ctx context.Context, reply node.Reply) (rpc.None, error) { return caller(ctx).answer(ctx, reply) })
	node.Sync.Handle(server, a.sync)
	node.Bake.Handle(server, a.bake)
	node.Start.Handle(server, a.start)
	node.Dial.Handle(server, a.dial)
	node.Checkpoint.Handle(server, a.checkpoint)
	node.Commit.Handle(server, a.commit)
	node.Stop.Handle(server, a.stop)
	node.Data.Handle(server, a.data)
	node.List.Handle(server, a.list)
	node.Remove.Handle(server, a.remove)
	return server
}

var none rpc.None

func (a *api) events(ctx context.Context, hello node.Hello, send func([]node.Event) error) error {
	i := slices.IndexFunc(a.fronts, func(f *front) bool { return f.shard == hello.Shard })
	if hello.Version != node.Version || i < 0 {
		return fault.New(fault.Conflict, "worker_version", "The front speaks version %d of the node API, and the worker version %d. Restart bulkhead serve.", hello.Version, node.Version)
	}
	return a.fronts[i].serve(ctx, hello.Epoch, send, func() node.Welcome {
		for ref := range a.lent.Range {
			if !hello.Shard.Has(ref.(node.Ref).Tenant) {
				continue
			}
			if file, found := a.lent.LoadAndDelete(ref); found {
				_ = file.(*os.File).Close()
			}
		}
		welcome := node.Welcome{Info: a.info, Load: a.load()}
		for _, s := range a.handedOver() {
			if hello.Shard.Has(s.Ref().Tenant) {
				welcome.Sandboxes = append(welcome.Sandboxes, s.Describe())
			}
		}
		return welcome
	})
}

func (a *api) sync(ctx context.Context, desired node.Desired) (rpc.None, error) {
	from := caller(ctx).shard
	complete := func(tenant string) bool { return desired.Complete && from.Has(tenant) }
	if desired.Draining != nil && a.member != nil {
		if err := a.member.setDraining(*desired.Draining); err != nil {
			return none, err
		}
	}
	if desired.Rails != nil {
		a.host.Egress.SetRails(*desired.Rails)
	}
	if len(desired.Rules) > 0 || desired.Complete {
		for _, owner := range a.host.Egress.SetRules(desired.Rules, complete) {
			// A spare that tried the network as it started may have given up for good.
			a.pools.Recycle(owner, func(s *instance.Sandbox) bool { return s.Pass().Used() })
		}
	}
	for _, own := range desired.Own {
		if s, err := a.host.Find(own.Ref); err == nil {
			s.Pass().SetOwn(own.Egress)
		}
	}
	a.pools.Set(desired.Pools, complete)
	for _, owner := range desired.Recycle {
		a.pools.Recycle(owner, nil)
	}
	for _, p := range desired.Pools {
		// A secret may have changed just as the last front died.
		if desired.Complete && p.Template != nil && len(p.Template.Exposed) > 0 {
			a.pools.Recycle(node.Ref{Tenant: p.Tenant, ID: p.Template.Owner}, (*instance.Sandbox).HasSecrets)
		}
	}
	return none, nil
}

func (a *api) bake(ctx context.Context, in node.BakeRequest) (sandbox.Baked, error) {
	in.Template.Driver = in.Driver
	snap, err := a.host.Bake(ctx, instance.For{Tenant: in.Tenant, Build: in.Build}, in.Template)
	if err != nil {
		return sandbox.Baked{}, err
	}
	return snap.Baked, nil
}

func (a *api) start(ctx context.Context, in node.StartRequest) (described []node.Sandbox, _ error) {
	started, err := a.sandboxesFor(ctx, in)
	for _, s := range started {
		s.HandOver()
		described = append(described, s.Describe())
		if last := described[len(described)-1]; last.Serves {
			// If this fails, the sandbox has ended, or its front's dial finds the cause.
			if file, err := s.Server().Lend(context.WithoutCancel(ctx)); err == nil {
				a.lent.Store(last.Ref, file)
			}
		}
	}
	return described, err
}

func (a *api) sandboxesFor(ctx context.Context, in node.StartRequest) (_ []*instance.Sandbox, err error) {
	var s *instance.Sandbox
	switch whom := (instance.For{Tenant: in.Tenant, Build: in.Build, Driver: in.Driver}); {
	case in.Claim != nil:
		s, err = a.pools.Claim(ctx, in.Tenant, in.Driver, *in.Claim)
	case in.Launch != nil:
		in.Launch.Driver = in.Driver
		s, err = a.host.Launch(ctx, whom, *in.Launch, "")
	case in.Boot != nil:
		s, err = a.host.Boot(ctx, whom, *in.Boot, in.Egress)
	case in.Wake != nil:
		if s, err = a.host.Wake(ctx, whom, *in.Wake, in.Egress); err == nil {
			a.pools.Count(s, in.Wake.Pool)
		}
	case in.Restore != nil:
		s, err = a.host.Restore(ctx, whom, *in.Restore, in.Egress)
	case in.Transfer != nil:
		s, err = a.host.Transfer(ctx, whom, *in.Transfer)
	case in.Fork != nil:
		if s, err = a.host.Find(node.Ref{Tenant: in.Tenant, ID: in.Fork.Sandbox}); err == nil {
			return s.Fork(ctx, in.Fork.Count, in.Egress)
		}
	default:
		err = errors.New("the request names no way to start a sandbox")
	}
	if err != nil {
		return nil, err
	}
	return []*instance.Sandbox{s}, nil
}

func (a *api) dial(ctx context.Context, in node.DialRequest) (rpc.Descriptor, error) {
	if in.Stdio {
		if file, found := a.lent.LoadAndDelete(in.Ref); found {
			return file.(*os.File), nil
		}
	}
	s, err := a.host.Find(in.Ref)
	if err != nil {
		return nil, err
	}
	if in.Stdio {
		file, err := s.Lend(ctx)
		return file, s.Explain(ctx, err)
	}
	conn, err := s.Dial(ctx)
	if err != nil {
		return nil, s.Explain(ctx, err)
	}
	return conn.(rpc.Descriptor), nil
}

func (a *api) checkpoint(ctx context.Context, in node.CheckpointRequest) (node.State, error) {
	s, err := a.host.Find(in.Ref)
	if err != nil {
		return node.State{}, err
	}
	if !in.Sleep {
		return s.Save(ctx, in.State)
	}
	if s.Describe().Serves {
		s.Server().Returned(in.Read, in.Written)
	}
	return s.Sleep(ctx, in.State)
}

func (a *api) commit(ctx context.Context, in node.CommitRequest) (string, error) {
	s, err := a.host.Find(in.Ref)
	if err != nil {
		return "", err
	}
	if in.Folder != nil {
		return "", s.SaveFolder(ctx, *in.Folder)
	}
	return s.SaveLayer(ctx, in.Image)
}

func (a *api) stop(ctx context.Context, in node.StopRequest) (rpc.None, error) {
	switch s, err := a.host.Find(in.Ref); {
	case err != nil || in.Machine != "" && in.Machine != s.Describe().Machine:
	case in.OnlyLog:
		s.Server().EndLog(ctx)
	default:
		s.Destroy()
	}
	return none, nil
}

func (a *api) data(ctx context.Context, in node.DataRequest) (done node.Published, _ error) {
	switch folders := a.host.Folders; {
	case in.Fetch != nil:
		return done, folders.Fetch(ctx, in.Tenant, in.Folder, *in.Fetch)
	case in.Publish != nil:
		return folders.Publish(ctx, in.Tenant, in.Folder, *in.Publish)
	case in.All:
		return done, folders.Wipe(ctx, in.Tenant, in.Owner)
	case in.MoveTo != "":
		return done, folders.Move(ctx, in.Tenant, in.Folder, in.MoveTo)
	default:
		return done, folders.Delete(ctx, in.Tenant, in.Folder)
	}
}

func (a *api) list(_ context.Context, q node.Query) (out node.Listing, _ error) {
	if s, err := a.host.Find(node.Ref{Tenant: q.Tenant, ID: q.Log}); err == nil {
		out.Log, out.LogTimes = s.Log()
	}
	if out.States = a.host.States.Find(q.Tenant, q.State); q.States {
		out.States = a.host.States.All()
	}
	out.HasLayers = !slices.ContainsFunc(q.Layers, func(id string) bool {
		_, has := a.host.Images.Layer(q.Tenant, id)
		return !has
	})
	if q.Owner != "" {
		out.Folders = a.host.Folders.Sizes(q.Tenant, q.Owner, q.Scopes)
	}
	if q.Pools {
		out.Pools = a.pools.Stats(q.Tenant)
	}
	if q.Capacity {
		out.Capacity = a.capacity()
	}
	return out, nil
}

func (a *api) capacity() node.Capacity {
	total, free := a.host.Disk.Size()
	c := node.Capacity{CPUs: runtime.NumCPU(), MemoryMB: a.cfg.MemoryMB, DiskMB: int(total >> 20), FreeDiskMB: int(free >> 20)}
	c.HeldByTenant, _ = a.host.Memory.InUse()
	for _, mb := range c.HeldByTenant {
		c.HeldMB += mb
	}
	c.DiskBytes, c.OverBudget = a.budget.last()
	return c
}

func (a *api) remove(ctx context.Context, in node.Removal) (_ rpc.None, err error) {
	for _, state := range in.States {
		err = errors.Join(err, a.host.States.Remove(state.Tenant, state.ID))
	}
	if in.Tenant != "" {
		err = a.host.Storage().Forget(ctx, in.Tenant)
	}
	if in.Unused != nil {
		keep := a.pools.Templates()
		for tenant, templates := range in.Unused.Keep {
			keep[tenant] = append(keep[tenant], templates...)
		}
		in.Unused.Keep = keep
		err = a.host.Storage().Collect(*in.Unused)
	}
	return none, err
}
