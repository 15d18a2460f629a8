package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"bulkhead/servers/spec"
)

// draws measures what it costs that a snapshot comes before a server's first random draw.
// The most that it can cost is the whole start, as for a server that draws on its first line.
func (b *bench) draws(ctx context.Context) error {
	for _, load := range []func() (subject, error){b.everything, b.python} {
		s, err := load()
		if err != nil {
			return err
		}
		next := &bench{options: b.options, report: b.report}
		if err := errors.Join(next.drawsOf(ctx, s), next.cleanup.Run()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) drawsOf(ctx context.Context, s subject) error {
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	worst := func(def *spec.Definition) { def.Snapshot = spec.SnapshotBeforeStart }
	all, err := o.host(ctx, s, variant{name: "empty-pool"}, variant{name: "warm-pool", warm: 1},
		variant{name: "worst-case-empty-pool", shape: worst}, variant{name: "worst-case-warm-pool", warm: 1, shape: worst})
	if err != nil {
		return err
	}
	worstEmpty, worstWarm := all[2], all[3]
	// A spare counts as one while its server is still starting, which takes no longer than this.
	var longest time.Duration
	err = interleave(b.rounds, all, func(c *contender) error {
		if err := b.settle(ctx, all); err != nil {
			return err
		}
		in, took, err := firstResult(ctx, c, s)
		if err != nil {
			return err
		}
		c.times, longest = append(c.times, took), max(longest, took)
		if err = in.Close(ctx); c == worstWarm {
			time.Sleep(longest)
		}
		return err
	})
	if err != nil {
		return err
	}
	built, err := o.Built(ctx, "empty-pool")
	b.report.percentiles("What the snapshot's rule costs a new session: "+s.name, 90, all)
	b.report.say("\nIts snapshot is %s: %s.", built.SnapshotTaken, cmp.Or(built.SnapshotReason, "it draws nothing while it starts"))
	b.report.atMost("Worst case, warm against empty pool, "+s.name, worstWarm.times.ms(50)/worstEmpty.times.ms(50), 0.15)
	return err
}
