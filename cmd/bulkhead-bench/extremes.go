package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/e2e/instance"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
)

// large times results of several sizes. Memory is how far the first of 10 MB raises the peak
// of a Bulkhead that has had no garbage of that size to reuse.
func (b *bench) large(ctx context.Context) error {
	o, s, c, err := b.hostTrivial(ctx, variant{name: "large"})
	if err != nil {
		return err
	}
	// The upload of the server has grown this one's heap.
	if err := b.restart(ctx, o, func() error { return nil }); err != nil {
		return err
	}
	in, _, err := firstResult(ctx, overHTTP(c.name, o.MCPURL("large"), o.agentKey), s)
	if err != nil {
		return err
	}
	fetch := func(bytes int) error {
		text, err := in.Call(ctx, "text", fmt.Sprintf(`{"bytes":%d}`, bytes))
		if err == nil && len(text) != bytes {
			err = fmt.Errorf("asked for %d bytes, and got %d", bytes, len(text))
		}
		return err
	}
	const resetPeak = "5"
	before, err := o.status("VmRSS")
	for _, pid := range o.processes() {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0))
	}
	err = errors.Join(err, fetch(10e6))
	peak, peakErr := o.status("VmHWM")
	if err := errors.Join(err, peakErr); err != nil {
		return err
	}
	all, sizes := []*contender{{name: "1 MB"}, {name: "5 MB"}, {name: "10 MB"}}, map[string]int{"1 MB": 1e6, "5 MB": 5e6, "10 MB": 10e6}
	err = interleave(min(b.rounds, 10), all, func(c *contender) error {
		time.Sleep(b.pause)
		start, err := time.Now(), fetch(sizes[c.name])
		c.times = append(c.times, time.Since(start))
		return err
	})
	if err != nil {
		return err
	}
	b.report.percentiles("A large result, searched by the data rules", 90, all)
	b.report.atMost("10 MB result: time for each MB, against 1 MB", all[2].times.ms(50)/10/all[0].times.ms(50), 1.1)
	b.report.atMost("10 MB result: memory, against its size", (peak-before)/10, 4)
	return nil
}

// flood times a tenant's calls with and without another's three servers writing all that they
// can: to stdout, to stderr, and as notifications to a client that reads them.
func (b *bench) flood(ctx context.Context) error {
	o, s, quiet, err := b.hostTrivial(ctx, variant{name: "quiet"})
	if err != nil {
		return err
	}
	other, err := join(ctx, o.running, "loud")
	if err != nil {
		return err
	}
	loud, err := other.host(ctx, s, variant{name: "loud"})
	if err != nil {
		return err
	}
	in, err := quiet.open(ctx)
	if err != nil {
		return err
	}
	usual, flooded := &contender{name: "alone"}, &contender{name: "beside a flood"}
	err = interleave(min(b.rounds, 5), []*contender{usual, flooded}, func(c *contender) (err error) {
		if err := b.settle(ctx, loud); err != nil {
			return err
		}
		for _, kind := range map[*contender][]string{flooded: {"stdout", "stderr", "notifications"}}[c] {
			noisy, err := listening(ctx, other.MCPURL("loud"), other.agentKey)
			if err != nil {
				return err
			}
			defer func() { _ = noisy.Close(ctx) }() // The next turn waits for its sandbox to go.
			if _, err := noisy.Call(ctx, "flood", `{"kind":"`+kind+`"}`); err != nil {
				return err
			}
		}
		took, err := callFor(ctx, s, in, 10*turn)
		c.times = append(c.times, took...)
		return err
	})
	if err != nil {
		return err
	}
	b.report.percentiles("A quiet tenant's calls", 99, []*contender{usual, flooded})
	b.report.atMost("A quiet tenant's p99 beside a flood", flooded.times.ms(99)/usual.times.ms(99), 3)
	return nil
}

// listening opens a session and its stream, which is read until it ends.
func listening(ctx context.Context, url, key string) (*instance.Light, error) {
	in, err := instance.Open(ctx, url, key)
	if err != nil {
		return nil, err
	}
	stream, err := in.Send(ctx, http.MethodGet, "") //nolint:bodyclose // The goroutine does.
	if err != nil {
		return nil, err
	}
	go func() {
		_, _ = io.Copy(io.Discard, stream.Body)
		_ = stream.Body.Close()
	}()
	if stream.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the session's stream answered %s", stream.Status)
	}
	return in, nil
}

const idleSessions = 1000

// idle leaves sessions open, each with a stream and a sandbox of its own, until all sleep.
func (b *bench) idle(ctx context.Context) error {
	o, s, c, err := b.hostTrivial(ctx, variant{name: "idle", shape: drowsy})
	if err != nil {
		return err
	}
	opened := make([]session, idleSessions)
	var opening errgroup.Group
	opening.SetLimit(2)
	for i := range opened {
		opening.Go(func() (err error) {
			if opened[i], err = listening(ctx, o.MCPURL("idle"), o.agentKey); err != nil {
				return err
			}
			return s.call(ctx, opened[i])
		})
	}
	if err := opening.Wait(); err != nil {
		return err
	}
	self, err := host.NewInstance(o.running.DataDir)
	if err := errors.Join(err, b.settle(ctx, []*contender{c})); err != nil {
		return err
	}
	asleep := 0
	for cursor := new(""); cursor != nil; {
		var page struct {
			Items []sandboxes.Record
			Next  *string `json:"next_cursor"`
		}
		if err := o.Do(ctx, http.MethodGet, "/servers/idle/sandboxes?cursor="+*cursor, nil, &page); err != nil {
			return err
		}
		for _, box := range page.Items {
			if box.State == sandboxes.Asleep {
				asleep++
			}
		}
		cursor = page.Next
	}
	if processes := len(runtimetest.Processes(self)); asleep != idleSessions || processes > 0 {
		return fmt.Errorf("%d sessions are asleep, and the sandboxes have %d processes", asleep, processes)
	}
	resident, err := o.status("VmRSS")
	woken := &contender{name: "a wake and a call"}
	for i := 0; i < idleSessions && err == nil; i += 53 {
		start := time.Now()
		err = s.call(ctx, opened[i])
		woken.times = append(woken.times, time.Since(start))
	}
	if err != nil {
		return err
	}
	b.report.percentiles(fmt.Sprintf("%d open sessions, all asleep, with no process", idleSessions), 90, []*contender{woken})
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Bulkhead's memory with 1,000 idle sessions", got: resident, target: 300, unit: " MB"})
	return nil
}
