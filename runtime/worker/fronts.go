package worker

import (
	"context"
	"log/slog"
	"slices"

	"bulkhead/internal/shard"
	"bulkhead/runtime/node"
	"bulkhead/runtime/rpc"
)

// fronts has a line for each shard: one on one host, and several in a cluster. It implements instance.Front.
type fronts []*front

func newFronts(log *slog.Logger, shards ...shard.Shard) (all fronts) {
	for _, s := range shards {
		all = append(all, newFront(log, s))
	}
	return all
}

func (all fronts) of(tenant string) *front {
	return all[max(0, slices.IndexFunc(all, func(f *front) bool { return f.shard.Has(tenant) }))]
}

type frontKey struct{}

// caller returns the line that a call came by.
func caller(ctx context.Context) *front { return ctx.Value(frontKey{}).(*front) }

// enter admits a call of any line's present session.
func (all fronts) enter(ctx context.Context, id string) (_ context.Context, leave func() uint64, _ error) {
	for _, f := range all {
		if ctx, leave, err := f.enter(ctx, id); err == nil {
			return context.WithValue(ctx, frontKey{}, f), leave, nil
		}
	}
	return nil, nil, errStale
}

func (all fronts) Tell(event node.Event) {
	switch {
	case event.Ended != nil:
		all.of(event.Ended.Tenant).Tell(event)
	case event.Egress != nil:
		all.of(event.Egress.Tenant).Tell(event)
	case event.Rebaked != nil:
		all.of(event.Rebaked.Tenant).Tell(event)
	case event.Step != nil: // It is only counted, so any front will do.
		all[0].Tell(event)
	default:
		for _, f := range all {
			if f.attended() {
				f.Tell(event)
			}
		}
	}
}

func (all fronts) Ask(ctx context.Context, q node.Question) (node.Reply, error) {
	return all.of(q.Tenant).Ask(ctx, q)
}

func (all fronts) Quiet(ctx context.Context, q node.Question) (resume func()) {
	return all.of(q.Tenant).Quiet(ctx, q)
}

func (all fronts) buildStopped(build string, why error) {
	all.Tell(node.Event{BuildStopped: &node.BuildStopped{Build: build, Why: rpc.FailureOf(why)}})
}
