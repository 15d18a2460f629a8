package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bulkhead/e2e/instance"
)

const failovers = 3

// cluster measures two fronts and two workers, with real sandboxes.
func (b *bench) cluster(ctx context.Context) error {
	everything, errEverything := b.everything()
	trivial, errTrivial := b.trivial()
	s3, err := b.startS3()
	if err := errors.Join(errEverything, errTrivial, err); err != nil {
		return err
	}
	r, err := b.newRig(ctx, s3, instance.ClusterOptions{Workers: 2, WorkerArgs: []string{"--driver", b.driver, "--sandbox-memory-mb", fmt.Sprint(workerMB)}})
	if err != nil {
		return err
	}
	for _, worker := range r.Workers {
		err = errors.Join(err, borrowImages(b.root, worker.DataDir))
	}
	if err := errors.Join(err, r.open(ctx)); err != nil {
		return err
	}
	o, err := join(ctx, r.Commands, "bench")
	if err != nil {
		return err
	}
	// Wakes come first, while no worker has the server's layer and no other sandbox sleeps.
	if err := b.wakes(ctx, r, o, everything); err != nil {
		return fmt.Errorf("wakes: %w", err)
	}
	if err := b.clusterCalls(ctx, r, o, everything, trivial); err != nil {
		return fmt.Errorf("calls: %w", err)
	}
	if err := b.failovers(ctx, r, o, everything); err != nil {
		return fmt.Errorf("failover: %w", err)
	}
	if err := b.forks(ctx, r, o); err != nil {
		return fmt.Errorf("forks: %w", err)
	}
	return nil
}

// clusterCalls compares the cluster with one host, which runs only meanwhile. The first subject has the target.
func (b *bench) clusterCalls(ctx context.Context, r *rig, o *ours, subjects ...subject) (err error) {
	own := &bench{options: b.options, report: b.report}
	defer func() { err = errors.Join(err, own.cleanup.Run()) }()
	alone, err := own.startBulkhead(ctx)
	if err != nil {
		return err
	}
	for i, s := range subjects {
		v := variant{name: fmt.Sprint("calls-", i)}
		_, errAlone := alone.host(ctx, s, v)
		_, errCluster := o.host(ctx, s, v)
		owner, other, err := r.FrontOf(ctx, o.Slug)
		if err := errors.Join(errAlone, errCluster, err); err != nil {
			return err
		}
		all := []*contender{
			overHTTP("one host", alone.MCPURL(v.name), alone.agentKey),
			overHTTP("the tenant's front", o.at(owner, v.name), o.agentKey), overHTTP("the other front", o.at(other, v.name), o.agentKey),
		}
		if err := own.latencies(ctx, s, all); err != nil {
			return err
		}
		if still, _, err := r.FrontOf(ctx, o.Slug); err != nil || still != owner {
			return errors.Join(err, errors.New("the tenant moved to another front during the timing"))
		}
		b.report.percentiles("A call, one client, on one host and in a cluster: "+s.name, 99, all)
		for _, c := range all[1:] {
			measure, ratio := "Cluster: call p50 at "+c.name+", "+s.name, c.times.ms(50)/all[0].times.ms(50)
			if i == 0 {
				b.report.atMost(measure, ratio, 2)
			} else {
				b.report.say("%s: %.2f×, with no target", measure, ratio)
			}
		}
	}
	return nil
}

// failovers holds the slowest of a few to the target. The session's sandbox is awake through them all.
func (b *bench) failovers(ctx context.Context, r *rig, o *ours, s subject) error {
	const server = "failover"
	if _, err := o.host(ctx, s, variant{name: server}); err != nil {
		return err
	}
	in, err := instance.Open(ctx, o.MCPURL(server), o.agentKey)
	if err == nil {
		err = s.call(ctx, in)
	}
	c := &contender{name: "kill -9 of the tenant's front"}
	for len(c.times) < failovers && err == nil {
		var took time.Duration
		took, err = r.failOver(ctx, o, server, in, s)
		c.times = append(c.times, took)
	}
	if err != nil {
		return err
	}
	b.report.percentiles("A failover, to the next answered call in the same session", 100, []*contender{c})
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Cluster: the slowest failover", got: c.times.ms(100) / 1000, target: 15, unit: " s"})
	return in.Close(ctx)
}
