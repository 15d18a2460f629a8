package soak

import (
	"os"
	"strconv"
	"strings"
	"time"

	"bulkhead/e2e/instance"
	"bulkhead/e2e/witness"
)

// budgetMB is the memory of all sandboxes. Twelve that have grown take far more.
const budgetMB = 1536

// squeeze has all of two tenants' new sandboxes grow at once, while the third tenant only goes on calling.
func (r *rig) squeeze() {
	roles := func() [3]int {
		return [3]int{r.running.Role(instance.Front), r.running.Role(instance.Worker), r.running.Role(instance.Egress)}
	}
	before, done, peak := roles(), make(chan error), 0
	go func() { done <- witness.Squeeze(r.T.Context(), "hungry", 6, r.teams[0].Tenant, r.teams[1].Tenant) }()
	for {
		select {
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, r.unreclaimableMB())
		case err := <-done:
			r.Must(err)
			// The snapshot of one that falls asleep may go beyond the budget.
			if peak < budgetMB/2 || peak > budgetMB+256 || roles() != before {
				r.T.Errorf("the sandboxes took %d MB of %d, and the processes %v became %v", peak, budgetMB, before, roles())
			}
			return
		}
	}
}

// unreclaimableMB is the kernel's own count, under either version of cgroups.
func (r *rig) unreclaimableMB() (mb int) {
	v1, _ := os.ReadFile("/sys/fs/cgroup/memory/" + r.self.Name + "/memory.stat")
	v2, _ := os.ReadFile("/sys/fs/cgroup/" + r.self.Name + "/memory.stat")
	for line := range strings.Lines(string(v1) + string(v2)) {
		name, count, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == "total_rss" || name == "total_shmem" || v2 != nil && (name == "anon" || name == "shmem") {
			bytes, _ := strconv.Atoi(count)
			mb += bytes >> 20
		}
	}
	return mb
}
