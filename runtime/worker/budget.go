package worker

import (
	"cmp"
	"path/filepath"
	"sync"
	"time"

	"bulkhead/internal/diskuse"
	"bulkhead/runtime/instance"
)

const (
	trimEvery = time.Minute
	// These are percentages of the filesystem: the default budget, and what is kept free
	// whatever the budget.
	defaultDiskShare, keptFree = 25, 5
)

// diskBudget bounds what the caches take.
type diskBudget struct {
	host     *instance.Host
	dir      string
	budgetMB int

	mu     sync.Mutex
	byPart map[string]int64
	over   int64
}

// keep trims now and every minute, until stop is called.
func (b *diskBudget) keep() (stop func()) {
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(trimEvery); ; {
			b.trim()
			select {
			case <-done:
				return
			case <-tick:
			}
		}
	})
	return func() {
		close(done)
		running.Wait()
	}
}

func (b *diskBudget) last() (byPart map[string]int64, over int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byPart, b.over
}

func (b *diskBudget) trim() {
	var counter diskuse.Counter
	log, byPart := b.host.Log, map[string]int64{}
	// Images come first, since sleeping state links to them.
	for _, part := range []string{"images", "snapshots", "sleeping", "data", "audit", "postgres"} {
		byPart[part] = counter.Add(filepath.Join(b.dir, part))
	}
	total, free := b.host.Disk.Size()
	budget := cmp.Or(int64(b.budgetMB)<<20, total*defaultDiskShare/100)
	var over int64
	if excess := max(byPart["images"]+byPart["snapshots"]-budget, total*keptFree/100-free); excess > 0 && total > 0 {
		freed, err := b.host.Storage().Trim("", excess)
		if err != nil {
			log.Warn("Unused snapshots were not removed", "error", err)
		} else if freed > 0 {
			log.Info("Unused snapshots were removed, to keep the disk budget", "mb", freed>>20)
		}
		over = max(0, excess-freed)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if over > 0 && b.over == 0 {
		log.Warn("The disk is over its budget, and what is left is in use. Delete servers, add disk, or raise --disk-budget-mb", "over_mb", over>>20)
	}
	b.byPart, b.over = byPart, over
}
