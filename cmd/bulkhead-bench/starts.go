package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const burstSize = 50

func (b *bench) starts(ctx context.Context) error {
	node, err := b.everything()
	if err != nil {
		return err
	}
	if err := errors.Join(b.startsOf(ctx, node, 0.2, true), b.cleanup.Run()); err != nil || emulated() {
		return err
	}
	python, err := b.python()
	if err != nil {
		return err
	}
	next := &bench{options: b.options, report: b.report}
	return errors.Join(next.startsOf(ctx, python, 0.1, false), next.cleanup.Run())
}

// sleeper is a session that stays open, so that its next call wakes it.
type sleeper struct{ session }

func (sleeper) Close(context.Context) error { return nil }

func (b *bench) startsOf(ctx context.Context, s subject, emptyTarget float64, inDepth bool) error {
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	hosted, err := o.host(ctx, s, variant{name: "warm-pool", warm: 1}, variant{name: "empty-pool"}, variant{name: "asleep", shape: drowsy})
	if err != nil {
		return err
	}
	warm, empty, asleep := hosted[0], hosted[1], hosted[2]
	kept, err := asleep.open(ctx)
	if err != nil {
		return err
	}
	asleep.open = func(context.Context) (session, error) { return sleeper{kept}, nil }
	peers, err := b.peers(ctx, s)
	if err != nil {
		return err
	}
	all := slices.Concat([]*contender{bare(s), bareSpare(s)}, peers, hosted)
	err = interleave(b.rounds, all, func(c *contender) error {
		if err := b.settle(ctx, append([]*contender{c}, hosted...)); err != nil {
			return err
		}
		in, took, err := firstResult(ctx, c, s)
		if err != nil {
			return err
		}
		c.times = append(c.times, took)
		return in.Close(ctx)
	})
	if err != nil {
		return err
	}
	sessions := uint64(b.rounds + 1)
	for name, want := range map[string][2]uint64{"warm-pool": {sessions, 0}, "empty-pool": {0, sessions}} {
		if pool, err := o.Pool(ctx, name); err != nil || [2]uint64{pool.Hits, pool.Misses} != want {
			return errors.Join(err, fmt.Errorf("%s had %d hits and %d misses, not %v", name, pool.Hits, pool.Misses, want))
		}
	}
	b.report.percentiles("A new session to its first result, or a wake to its: "+s.name, 90, all)
	peer := peers[0].times.ms(50)
	b.report.atMost("Warm pool, "+s.name, warm.times.ms(50)/peer, 0.015)
	b.report.atMost("Empty pool, "+s.name, empty.times.ms(50)/peer, emptyTarget)
	b.report.atMost("Wake, "+s.name, asleep.times.ms(50)/peer, 0.5)
	if !inDepth {
		return nil
	}
	if err := errors.Join(b.settle(ctx, hosted), b.steps(ctx, o), b.memoryOfACopy(ctx, o, s, empty)); err != nil || emulated() {
		return err
	}
	return b.bursts(ctx, o, s, hosted, peers[0], warm)
}

func (b *bench) settle(ctx context.Context, contenders []*contender) error {
	for _, c := range contenders {
		if c.settle == nil {
			continue
		}
		if err := c.settle(ctx); err != nil {
			return err
		}
	}
	time.Sleep(b.pause)
	return ctx.Err()
}

// firstResult times the handshake and one call.
func firstResult(ctx context.Context, c *contender, s subject) (session, time.Duration, error) {
	start := time.Now()
	in, err := c.open(ctx)
	if err == nil {
		err = s.call(ctx, in)
	}
	return in, time.Since(start), err
}

// bursts meets the pool with a burst twice. By the second it has grown.
func (b *bench) bursts(ctx context.Context, o *ours, s subject, hosted []*contender, peer, warm *contender) error {
	again := &contender{name: warm.name + ", the next burst", open: warm.open}
	all := []*contender{peer, warm, again}
	for _, c := range all {
		if err := b.settle(ctx, hosted); err != nil {
			return err
		}
		before, err := o.Pool(ctx, "warm-pool")
		if err := errors.Join(err, burst(ctx, c, s)); err != nil {
			return fmt.Errorf("a burst at %s: %w", c.name, err)
		}
		after, err := o.Pool(ctx, "warm-pool")
		if err != nil {
			return err
		}
		if c != peer {
			c.name += fmt.Sprintf(" (%d pool hits)", after.Hits-before.Hits)
		}
	}
	b.report.percentiles(fmt.Sprintf("%d new sessions at once: %s", burstSize, s.name), 100, all)
	b.report.atMost("50 new sessions at once", warm.times.ms(50)/peer.times.ms(50), 0.15)
	b.report.atMost("The same, once the pool has seen such a burst", again.times.ms(50)/peer.times.ms(50), 0.03)
	return nil
}

func burst(ctx context.Context, c *contender, s subject) error {
	c.times = make(times, burstSize)
	opened := make([]session, burstSize)
	var opening errgroup.Group
	for i := range opened {
		opening.Go(func() (err error) {
			opened[i], c.times[i], err = firstResult(ctx, c, s)
			return err
		})
	}
	err := opening.Wait()
	if err != nil {
		return err
	}
	for _, in := range opened {
		err = errors.Join(err, in.Close(ctx))
	}
	return err
}
