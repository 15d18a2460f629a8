package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/servers/spec"
)

const (
	clients = 16
	// turn is how long a contender is called for at a time.
	turn = 400 * time.Millisecond
	// warmUp is enough calls for Node to have compiled what they run.
	warmUp = 3 * time.Second
)

func (b *bench) calls(ctx context.Context) error {
	for i, choose := range []func() (subject, error){b.everything, b.trivial} {
		s, err := choose()
		if err == nil {
			own := &bench{options: b.options, report: b.report}
			err = errors.Join(own.callsOf(ctx, s, i == 1), own.cleanup.Run())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// callFor calls one after another, and returns what each took.
func callFor(ctx context.Context, s subject, in session, length time.Duration) (took times, _ error) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		start := time.Now()
		if err := s.call(ctx, in); err != nil {
			return nil, err
		}
		took = append(took, time.Since(start))
	}
	return took, nil
}

// openAll gives each contender n sessions.
func (b *bench) openAll(ctx context.Context, contenders []*contender, n int) (map[*contender][]session, error) {
	opened := map[*contender][]session{}
	for _, c := range contenders {
		for range n {
			in, err := c.open(ctx)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", c.name, err)
			}
			b.cleanup.Push(func() error { return in.Close(ctx) })
			opened[c] = append(opened[c], in)
		}
	}
	return opened, nil
}

// latencies times one client of each contender.
func (b *bench) latencies(ctx context.Context, s subject, contenders []*contender) error {
	opened, err := b.openAll(ctx, contenders, 1)
	if err != nil {
		return err
	}
	warmed := map[*contender]bool{}
	return interleave(b.rounds, contenders, func(c *contender) error {
		length := turn
		if !warmed[c] {
			length, warmed[c] = warmUp, true
		}
		time.Sleep(b.pause) // The one before finishes what it put off, such as storing its records.
		took, err := callFor(ctx, s, opened[c][0], length)
		c.times = append(c.times, took...)
		return err
	})
}

func (b *bench) callsOf(ctx context.Context, s subject, hasThroughputTarget bool) error {
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	hosted, err := o.host(ctx, s, variant{name: "by-session"}, variant{name: "shared", shape: func(def *spec.Definition) { def.Isolation = spec.IsolationTenant }})
	if err != nil {
		return err
	}
	peers, err := b.peers(ctx, s)
	if err != nil {
		return err
	}
	all := slices.Concat([]*contender{bare(s)}, peers, hosted[:1])
	if err := b.latencies(ctx, s, all); err != nil {
		return err
	}
	b.report.percentiles("A call, one client: "+s.name, 99, all)
	for _, p := range []int{50, 99} {
		best := peers[0].times.ms(p)
		for _, c := range peers {
			best = min(best, c.times.ms(p))
		}
		b.report.atMost(fmt.Sprintf("Call p%d, %s", p, s.name), hosted[0].times.ms(p)/best, map[int]float64{50: 0.6, 99: 0.8}[p])
	}

	all = slices.Concat([]*contender{bare(s)}, peers, hosted)
	rates, err := b.throughputs(ctx, s, all, peers)
	if err != nil {
		return err
	}
	rows, best := []string{"\tcalls a second\tfailed"}, 0.0
	for _, c := range all {
		if rows = append(rows, fmt.Sprintf("%s\t%.0f\t%d %s", c.name, rates[c], c.failures.Load(), c.failure)); slices.Contains(peers, c) {
			best = max(best, rates[c])
		}
	}
	if b.report.table(fmt.Sprintf("%d clients, each with a session: %s", clients, s.name), rows...); hasThroughputTarget {
		b.report.verdicts = append(b.report.verdicts, verdict{"Calls a second, " + s.name, rates[hosted[0]] / best, 2, "×", true})
	}
	return nil
}

// throughputs returns each contender's rate in its median turn.
func (b *bench) throughputs(ctx context.Context, s subject, contenders, peers []*contender) (map[*contender]float64, error) {
	opened, err := b.openAll(ctx, contenders, clients)
	if err != nil {
		return nil, err
	}
	err = interleave(min(b.rounds, 5), contenders, func(c *contender) error {
		time.Sleep(b.pause)
		// A peer may fail or hang under load. Only its right replies count.
		limited, cancel := context.WithTimeout(ctx, 15*turn)
		defer cancel()
		var calling errgroup.Group
		var answered atomic.Int64
		start := time.Now()
		for _, in := range opened[c] {
			calling.Go(func() error {
				for time.Since(start) < 5*turn {
					switch err := s.call(limited, in); {
					case err == nil:
						answered.Add(1)
					case !slices.Contains(peers, c):
						return err
					case c.failures.Add(1) == 1:
						c.failure = fmt.Sprintf("%.120q", err)
					}
				}
				return nil
			})
		}
		err := calling.Wait()
		c.times = append(c.times, time.Since(start)/time.Duration(max(answered.Load(), 1)))
		return err
	})
	if err != nil {
		return nil, err
	}
	rates := map[*contender]float64{}
	for _, c := range contenders {
		rates[c] = 1000 / c.times.ms(50)
	}
	return rates, nil
}
