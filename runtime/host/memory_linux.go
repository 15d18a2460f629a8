package host

import "github.com/prometheus/procfs"

const (
	// These percentages of the host's memory are kept from sandboxes. The kernel counts its cache of files
	// as available, so more is kept while programs stall on reading that back.
	keptFree, keptWhileStalled = 3, 10
	// stalledPercent is the share of the last ten seconds in which some program waited for memory.
	stalledPercent = 10
)

// SpareMemoryMB is how much more the host could give to sandboxes. It is negative when they should give some back.
func SpareMemoryMB() (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	memory, err := proc.Meminfo()
	if err != nil {
		return 0, err
	}
	kept := uint64(keptFree)
	// A kernel may be built without these figures.
	if stalls, absent := proc.PSIStatsForResource("memory"); absent == nil && stalls.Some.Avg10 >= stalledPercent {
		kept = keptWhileStalled
	}
	return int(*memory.MemAvailableBytes>>20) - int(*memory.MemTotalBytes*kept/100>>20), nil
}
