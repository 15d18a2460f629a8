package main

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"bulkhead/internal/diskuse"
	"bulkhead/internal/postgres"
)

const (
	collectEvery = time.Minute
	// These are percentages of the filesystem: the default budget, and what is kept free
	// whatever the budget.
	defaultDiskShare, keptFree = 25, 5
)

// keepDiskBudget trims the caches and logs, now and every minute.
func (p *platform) keepDiskBudget(ctx context.Context) {
	used := promauto.With(p.metrics).NewGaugeVec(prometheus.GaugeOpts{Name: "bulkhead_disk_bytes", Help: "What each part of the data folder takes."}, []string{"part"})
	over := promauto.With(p.metrics).NewGauge(prometheus.GaugeOpts{Name: "bulkhead_disk_over_budget_bytes", Help: "What the disk budget asked for, and could not be removed."})
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	p.stop.Do(func() {
		stop()
		running.Wait()
	})
	running.Go(func() {
		for warned := false; ctx.Err() == nil; {
			excess := p.trimDisk(used)
			if over.Set(float64(excess)); excess > 0 && !warned {
				p.log.Warn("The disk is over its budget, and what is left is in use. Delete servers, add disk, or raise --disk-budget-mb", "over_mb", excess>>20)
			}
			warned = excess > 0
			select {
			case <-ctx.Done():
			case <-time.After(collectEvery):
			}
		}
	})
}

// trimDisk returns by how many bytes it fell short.
func (p *platform) trimDisk(used *prometheus.GaugeVec) int64 {
	if err := postgres.TrimLog(p.dataDir); err != nil {
		p.log.Warn("PostgreSQL's log was not trimmed", "error", err)
	}
	var counter diskuse.Counter
	bytes := map[string]int64{}
	// Images come first, since sleeping state links to them.
	for _, part := range []string{"images", "snapshots", "sleeping", "data", "audit", "postgres"} {
		bytes[part] = counter.Add(filepath.Join(p.dataDir, part))
		used.WithLabelValues(part).Set(float64(bytes[part]))
	}
	disk := p.runtime.Capacity()
	budget := int64(cmp.Or(p.diskBudgetMB, disk.DiskMB*defaultDiskShare/100)) << 20
	excess := max(bytes["images"]+bytes["snapshots"]-budget, int64(disk.DiskMB*keptFree/100-disk.FreeDiskMB)<<20)
	if excess <= 0 || disk.DiskMB == 0 {
		return 0
	}
	freed, err := p.runtime.Trim(excess, time.Now().Add(-p.dormantAfter))
	if err != nil {
		p.log.Warn("Unused snapshots were not removed", "error", err)
	} else if freed > 0 {
		p.log.Info("Unused snapshots were removed, to keep the disk budget", "mb", freed>>20)
	}
	return max(0, excess-freed)
}
