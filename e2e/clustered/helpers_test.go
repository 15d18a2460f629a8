package clustered

import (
	"path/filepath"
	"slices"

	"bulkhead/e2e/instance"
)

// awakeOn counts a worker's sandboxes, spares included.
func awakeOn(worker *instance.Instance) int {
	machines, _ := filepath.Glob(filepath.Join(worker.DataDir, "machines/sb*"))
	return len(machines)
}

func busiest(c *instance.Cluster) *instance.Instance {
	return slices.MaxFunc(c.Workers, func(a, b *instance.Instance) int { return awakeOn(a) - awakeOn(b) })
}
