package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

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
	token, err := os.ReadFile(filepath.Join(running.DataDir, "metrics.token"))
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, running.URL+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := instance.HTTPClient(strings.TrimSpace(string(token))).Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return nil, fmt.Errorf("read /metrics, which answered %s: %w", response.Status, err)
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

// reportSteps prints the mean time of each step.
func reportSteps(ctx context.Context, to io.Writer, running *instance.Instance) error {
	steps, err := readSteps(ctx, running)
	if err != nil {
		return err
	}
	means := map[string]float64{}
	for name, s := range steps {
		means[name] = s.total / float64(s.times)
	}
	rows := "\nstep\tmean\ttimes\n"
	for _, name := range slices.Sorted(maps.Keys(means)) {
		rows += fmt.Sprintf("%s\t%.1f ms\t%d\n", name, means[name], steps[name].times)
	}
	boot := means["boot.machine"] + means["boot.setup"] + means["boot.server"]
	restore := means["restore.machine"] + means["restore.refresh"] + means["restore.attach"]
	if boot == 0 || restore == 0 {
		return errors.New("/metrics has no boot or no restore")
	}
	rows += fmt.Sprintf("\nTo a server that is ready: cold boot %.0f ms, restore %.0f ms, ratio %.3f×\n", boot, restore, restore/boot)
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	_, err = io.WriteString(table, rows)
	return errors.Join(err, table.Flush())
}

// reportMemory prints what one more copy that has answered a call adds to the
// sandboxes' cgroup: all that the kernel charges, page tables and cache included.
func reportMemory(ctx context.Context, to io.Writer, running *instance.Instance, c *contender) (err error) {
	const copies = 4
	self, err := host.NewInstance(running.DataDir)
	if err != nil {
		return err
	}
	var sessions undo.Stack
	defer func() { err = errors.Join(err, sessions.Run()) }()
	var used []int64
	for range 1 + copies {
		session, err := instance.Connect(ctx, c.url, c.key, revision, nil)
		if err != nil {
			return err
		}
		sessions.Push(session.Close)
		if _, err := instance.Call(ctx, session, "echo", map[string]any{"message": "memory"}); err != nil {
			return err
		}
		bytes, err := cgroup.MemoryUsed(self.Name)
		if err != nil {
			return err
		}
		used = append(used, bytes)
	}
	_, err = fmt.Fprintf(to, "Host memory for each further copy: %.0f MB (the mean of %d)\n", float64(used[copies]-used[0])/copies/(1<<20), copies)
	return err
}
