package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"bulkhead/e2e/instance"
	"bulkhead/internal/undo"
	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/host"
)

// step is a step's total time in milliseconds, and how often it was taken.
type step struct {
	total float64
	times uint64
}

// readSteps returns each step so far, from Bulkhead's own metrics.
func readSteps(ctx context.Context, running *instance.Instance) (map[string]step, error) {
	families, err := running.Metrics(ctx)
	if err != nil {
		return nil, err
	}
	steps := map[string]step{}
	for _, series := range families["bulkhead_sandbox_step_seconds"].GetMetric() {
		for _, label := range series.GetLabel() {
			if label.GetName() == "step" {
				steps[label.GetValue()] = step{1000 * series.GetHistogram().GetSampleSum(), series.GetHistogram().GetSampleCount()}
			}
		}
	}
	return steps, nil
}

// steps prints the mean time of each step.
func (b *bench) steps(ctx context.Context, o *ours) error {
	steps, err := readSteps(ctx, o.running)
	if err != nil {
		return err
	}
	means := map[string]float64{}
	for name, s := range steps {
		means[name] = s.total / float64(s.times)
	}
	rows := []string{"\tmean\ttimes"}
	for _, name := range slices.Sorted(maps.Keys(means)) {
		rows = append(rows, fmt.Sprintf("%s\t%.1f ms\t%d", name, means[name], steps[name].times))
	}
	boot := means["boot.machine"] + means["boot.setup"] + means["boot.server"]
	restore := means["restore.machine"] + means["restore.refresh"] + means["restore.attach"]
	if boot == 0 || restore == 0 {
		return errors.New("/metrics has no boot or no restore")
	}
	b.report.table("Steps", rows...)
	b.report.say("\nTo a server that is ready: cold boot %.0f ms, restore %.0f ms, ratio %.3f×", boot, restore, restore/boot)
	return nil
}

// memoryOfACopy prints what one more copy that has answered a call adds to the
// sandboxes' cgroup: all that the kernel charges, page tables and cache included.
func (b *bench) memoryOfACopy(ctx context.Context, o *ours, s subject, c *contender) (err error) {
	const copies = 4
	self, err := host.NewInstance(o.running.DataDir)
	if err != nil {
		return err
	}
	var sessions undo.Stack
	defer func() { err = errors.Join(err, sessions.Run()) }()
	var used []int64
	for range 1 + copies {
		in, _, err := firstResult(ctx, c, s)
		if err != nil {
			return err
		}
		sessions.Push(func() error { return in.Close(ctx) })
		bytes, err := cgroup.MemoryUsed(self.Name)
		if err != nil {
			return err
		}
		used = append(used, bytes)
	}
	b.report.say("Host memory for each further copy: %.0f MB (the mean of %d)", float64(used[copies]-used[0])/copies/(1<<20), copies)
	return nil
}
