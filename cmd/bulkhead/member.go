package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"bulkhead/audit"
	"bulkhead/cluster"
	"bulkhead/internal/certs"
	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
	"bulkhead/runtime/bucket"
	"bulkhead/runtime/rpc"
	"bulkhead/sandboxes/nodes"
	"bulkhead/sandboxes/stored"
	"bulkhead/sandboxes/templates"
	"bulkhead/servers"
	"bulkhead/web/site"
)

type none = struct{}

// noted is an audit record with its tenant, which its own JSON leaves out.
type noted struct {
	TenantID string
	Record   audit.Record
}

// moved is the servers that a move changed, also beside an error.
type moved struct {
	Members []servers.Member
	Failure *rpc.Failure
}

// What one shard, or a command, asks of another.
const (
	addRecord       cluster.Errand[noted, none]                      = "add an audit record"
	recheckKeys     cluster.Errand[none, none]                       = "recheck keys"
	refreshBilling  cluster.Errand[none, none]                       = "read the plans"
	applyGuardrails cluster.Errand[none, none]                       = "apply the guardrails"
	publishFolders  cluster.Errand[none, none]                       = "publish the data folders"
	moveServers     cluster.Errand[servers.Move, moved]              = "move servers"
	askProvider     cluster.Errand[string, none]                     = "ask the identity provider about a person"
	countSandboxes  cluster.Errand[[]string, map[string]site.Counts] = "count sandboxes"
)

// errandPatience is the wait for other shards, where a change is stored already and applies later in any case.
const errandPatience = 3 * time.Second

// member is one shard of a cluster that this front serves. On one host it is nil, and has no other shard to tell.
type member struct {
	cluster.Handlers
	*services
	cluster *clusterFront
	lease   *cluster.Lease
	errands cluster.Errands
	index   stored.Index
}

func (c *clusterFront) openShard(ctx context.Context, lease *cluster.Lease) (_ cluster.Running, err error) {
	m := &member{
		Handlers: cluster.Handlers{}, cluster: c, lease: lease,
		errands: cluster.Errands{DB: lease.DB.Pool, Key: c.key}, index: stored.Index{DB: lease.DB.Pool, Bucket: c.bucket, Shard: lease.Shard},
	}
	m.services = &services{front: c.front, db: lease.DB, dataDir: lease.DataDir, log: lease.Log, endRequests: lease.EndRequests, shard: lease.Shard, disk: lease.Disk, member: m}
	defer m.stop.OnError(&err)
	if err := m.start(ctx); err != nil {
		return nil, err
	}
	for kind, do := range map[cluster.Errand[none, none]]func(context.Context) error{
		recheckKeys: m.site.Tenants.Recheck, refreshBilling: m.billing.Refresh, applyGuardrails: m.guardrails.Apply, publishFolders: m.runtime.Data.Publish,
	} {
		kind.Handle(m.Handlers, func(ctx context.Context, _ none) (none, error) { return none{}, do(ctx) })
	}
	addRecord.Handle(m.Handlers, func(_ context.Context, n noted) (none, error) {
		n.Record.TenantID = n.TenantID
		return none{}, m.trail.Record(n.Record)
	})
	moveServers.Handle(m.Handlers, func(ctx context.Context, move servers.Move) (moved, error) {
		members, err := m.site.Servers.Rollouts.Make(ctx, move)
		return moved{members, rpc.FailureOf(err)}, nil
	})
	countSandboxes.Handle(m.Handlers, func(_ context.Context, ids []string) (map[string]site.Counts, error) { return m.site.Count(ids), nil })
	askProvider.Handle(m.Handlers, func(ctx context.Context, accountID string) (none, error) {
		return none{}, m.site.Tenants.AskProvider(ctx, accountID)
	})
	m.site.Tenants.AskProviderThrough(func(ctx context.Context, accountID string) error {
		_, err := askProvider.Ask(ctx, m.errands, shard.First, accountID)
		return err
	})
	if lease.Shard.IsFirst() {
		err = m.saySetupLink(ctx)
	}
	return m, err
}

// Close implements cluster.Running.
func (m *member) Close() error {
	m.refuseNewWork()
	return m.stop.Run()
}

func (m *member) workers() *nodes.Cluster {
	if m == nil {
		return nil
	}
	return &nodes.Cluster{
		Find: m.cluster.finder.Addresses, TLS: m.cluster.mutual.Client(certs.WorkerName), Index: m.index, Epoch: m.lease.Epoch, Leased: m.lease.Held, Outdated: m.lease.Restart,
	}
}

func (m *member) forPages(workers *nodes.Node) *site.Cluster {
	if m == nil {
		return nil
	}
	return &site.Cluster{
		Workers: workers, Fronts: func(ctx context.Context) ([]cluster.Member, error) { return cluster.Members(ctx, m.db.Pool) },
		Count: func(ctx context.Context, ids []string) map[string]site.Counts {
			ctx, cancel := context.WithTimeout(ctx, errandPatience)
			defer cancel()
			all := m.site.Count(ids)
			replies, _ := countSandboxes.AskEach(ctx, m.errands, m.othersOf(ids), ids)
			for _, counts := range replies {
				maps.Copy(all, counts)
			}
			return all
		},
	}
}

// othersOf lists the other shards that have any of some tenants.
func (m *member) othersOf(tenantIDs []string) []shard.Shard {
	return slices.DeleteFunc(m.others(), func(s shard.Shard) bool { return !slices.ContainsFunc(tenantIDs, s.Has) })
}

func (m *member) others() []shard.Shard {
	return slices.DeleteFunc(slices.Clone(shard.All), func(s shard.Shard) bool { return s == m.shard })
}

// tell waits a little for some shards to do what they are sure to do later.
func (m *member) tell(kind cluster.Errand[none, none], shards []shard.Shard) {
	ctx, cancel := context.WithTimeout(context.Background(), errandPatience)
	defer cancel()
	if _, err := kind.AskEach(ctx, m.errands, shards, none{}); err != nil {
		m.log.Warn("A change is not yet in force in every shard", "errand", kind, "error", err)
	}
}

func (m *member) recheckKeys(tenantIDs []string) { m.tell(recheckKeys, m.othersOf(tenantIDs)) }

func (m *member) refreshBilling(context.Context) {
	if m != nil {
		m.tell(refreshBilling, m.others())
	}
}

func (m *member) applyGuardrails(ctx context.Context) (err error) {
	if m != nil {
		ctx, cancel := context.WithTimeout(ctx, applyPatience)
		defer cancel()
		_, err = applyGuardrails.AskEach(ctx, m.errands, m.others(), none{})
	}
	return err
}

func (m *member) record(r audit.Record) error {
	ctx, cancel := context.WithTimeout(context.Background(), errandPatience)
	defer cancel()
	_, err := addRecord.Send(ctx, m.errands, shard.Of(r.TenantID), noted{r.TenantID, r})
	return err
}

func (m *member) moveServers(ctx context.Context, tenantID string, move servers.Move) ([]servers.Member, error) {
	reply, err := moveServers.Ask(ctx, m.errands, shard.Of(tenantID), move)
	return reply.Members, cmp.Or(err, reply.Failure.Err())
}

func (m *member) collectParts(ctx context.Context) error {
	layers, err := servers.LayersInUse(ctx, m.db.Gorm)
	if err == nil {
		err = templates.AddLayers(ctx, m.db.Gorm, layers)
	}
	if err != nil {
		return err
	}
	return m.index.CollectParts(ctx, slices.Concat(slices.Collect(maps.Values(layers))...), time.Now().Add(-bucket.KeptAfterUse))
}

// record has an operator's command added to a tenant's audit trail.
func (s storage) record(ctx context.Context, db *postgres.DB, tenantID, command, detail string) error {
	if !s.clustered() {
		return audit.Leave(s.dataDir, tenantID, command, detail)
	}
	key, err := s.key()
	if err == nil {
		_, err = addRecord.Send(ctx, cluster.Errands{DB: db.Pool, Key: key}, shard.Of(tenantID), noted{tenantID, audit.Command(tenantID, command, detail)})
	}
	return err
}

// askRunningShards is for a command. It asks nothing of a cluster that has no front.
func (s storage) askRunningShards(ctx context.Context, db *postgres.DB, kind cluster.Errand[none, none]) error {
	key, errKey := s.key()
	fronts, err := cluster.Members(ctx, db.Pool)
	if err = cmp.Or(errKey, err); err == nil && len(fronts) > 0 {
		_, err = kind.AskEach(ctx, cluster.Errands{DB: db.Pool, Key: key}, shard.All, none{})
	}
	return err
}
