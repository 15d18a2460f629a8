package worker

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"bulkhead/runtime/capacity"
	"bulkhead/runtime/host"
	"bulkhead/runtime/node"
)

const (
	// These are percentages of the host's memory: what sandboxes get by default, and at most.
	defaultMemoryShare, mostMemoryShare = 80, 90
	// growthMBPerCore is more than a processor can fault in within a second.
	growthMBPerCore = 2000
)

// openMemory settles the budget. Should sandboxes ever outrun the watch over it, the kernel stalls them
// halfway between that and all of the host's memory, so that it has no cause to kill anything.
func (w *Worker) openMemory() (*capacity.Memory, error) {
	total, err := host.MemoryMB()
	if err != nil {
		return nil, err
	}
	cfg := &w.cfg
	cfg.MemoryMB = min(cmp.Or(cfg.MemoryMB, total*defaultMemoryShare/100), total*mostMemoryShare/100)
	if err := cfg.Cgroups.StallAt((cfg.MemoryMB + total) / 2); err != nil {
		return nil, fmt.Errorf("limit the memory of all sandboxes: %w", err)
	}
	if _, err := host.SpareMemoryMB(); err != nil {
		return nil, fmt.Errorf("read the host's free memory: %w", err)
	}
	return capacity.NewMemory(capacity.MemoryConfig{
		BudgetMB: cfg.MemoryMB, Wait: cfg.RoomWait, GrowthWait: cfg.HangTimeout, GrowthMBPerSecond: growthMBPerCore * runtime.NumCPU(),
		Host: func() (usedMB, freeMB int) {
			freeMB, _ = host.SpareMemoryMB() // If it can't be read for a moment, nothing grows in that moment.
			return cfg.Cgroups.UsedMB(), freeMB
		},
		SleepIdlest: w.sleepIdlest, BuildStopped: w.fronts.buildStopped,
	}), nil
}

func (w *Worker) sleepIdlest(tenant string, idle time.Duration) bool {
	reply, _ := w.fronts.Ask(context.Background(), node.Question{Kind: node.SleepIdlest, Tenant: tenant, Idle: idle}) // That is a no.
	return reply.Yes
}
