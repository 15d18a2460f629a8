package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"bulkhead/e2e/instance"
	"bulkhead/mcp"
)

// lists counts the sandboxes that clients start by connecting and listing. The last then makes
// a call, after which its own sandbox must list the same.
func (b *bench) lists(ctx context.Context) error {
	s, err := b.everything()
	if err != nil {
		return err
	}
	o, err := b.startBulkhead(ctx)
	if err != nil {
		return err
	}
	if _, err := o.host(ctx, s, variant{name: "listed", warm: 1}); err != nil {
		return err
	}
	var in *instance.Light
	var given []string
	for range b.rounds {
		if in, err = listening(ctx, o.MCPURL("listed"), o.agentKey); err != nil {
			return err
		}
		if given, err = listAll(ctx, in); err != nil {
			return err
		}
	}
	pool, err := o.Pool(ctx, "listed")
	if err := errors.Join(err, s.call(ctx, in)); err != nil {
		return err
	}
	if own, err := listAll(ctx, in); err != nil || !slices.Equal(given, own) {
		return errors.Join(err, fmt.Errorf("the client was given %q, and its sandbox lists %q", given, own))
	}
	b.report.say("\n%d clients of %s connected, opened their streams, and listed %d entries each.", b.rounds, s.name, len(given))
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Sandboxes for a client that connects and lists", got: float64(pool.Hits+pool.Misses) / float64(b.rounds)})
	return nil
}

// listAll returns what every list names, in order.
func listAll(ctx context.Context, in *instance.Light) (names []string, _ error) {
	for _, list := range mcp.Lists {
		result, err := in.Ask(ctx, list.Method, "{}")
		var lists map[string][]map[string]any
		if err == nil {
			err = json.Unmarshal(result, &lists)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", list.Method, err)
		}
		for _, entry := range lists[list.Field] {
			names = append(names, fmt.Sprint(entry[list.Key]))
		}
	}
	return slices.Sorted(slices.Values(names)), nil
}
