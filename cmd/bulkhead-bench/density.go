package main

import (
	"context"
	"fmt"
	"net/http"

	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/host"
	"bulkhead/servers/spec"
)

const (
	densityMB = 8192
	// sessionsPerKey is below a key's limit on awake sandboxes.
	sessionsPerKey = 20
)

// density opens sessions of one tenant, under default limits, until one is put to sleep for room.
func (b *bench) density(ctx context.Context) error {
	s, err := b.everything()
	if err != nil {
		return err
	}
	o, err := b.startBulkhead(ctx, "--sandbox-memory-mb", fmt.Sprint(densityMB))
	if err != nil {
		return err
	}
	self, err := host.NewInstance(o.running.DataDir)
	if err != nil {
		return err
	}
	if _, err := o.host(ctx, s, variant{name: "dense", warm: 1, shape: func(def *spec.Definition) { def.Limits = spec.NewDefinition().Limits }}); err != nil {
		return err
	}
	var agent struct{ Key string }
	var awake int
	var charged int64
	for opened := 0; opened == awake; opened++ {
		if opened%sessionsPerKey == 0 {
			if err := o.Do(ctx, http.MethodPost, "/keys", fmt.Sprintf(`{"name":"agent-%d"}`, opened), &agent); err != nil {
				return err
			}
		}
		if _, _, err := firstResult(ctx, overHTTP("", o.MCPURL("dense"), agent.Key), s); err != nil {
			return err
		}
		pool, err := o.Pool(ctx, "dense")
		if err != nil {
			return err
		}
		if pool.InUse > awake {
			awake = pool.InUse
			if charged, err = cgroup.MemoryUsed(self.Name); err != nil {
				return err
			}
		}
	}
	b.report.say("\n%d sessions of %s were awake at once. The kernel charged their cgroups %d MiB of the %d, cache included.", awake, s.name, charged>>20, densityMB)
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Awake sessions in 8 GiB", got: float64(awake), target: 150, atLeast: true})
	return nil
}
