package kubernetes

import (
	"os"
	"path/filepath"
	"strings"
)

// showObjects tells a failed test what Kubernetes knew.
func (c *Cluster) showObjects() {
	if !c.t.Failed() {
		return
	}
	for _, what := range [][]string{{"nodes,pods,persistentvolumeclaims", "--output=wide"}, {"events", "--field-selector=type=Warning"}} {
		out, err := c.TryKubectl(append([]string{"get", "--all-namespaces", "--request-timeout=10s"}, what...)...)
		if err != nil {
			out = err.Error()
		}
		c.t.Logf("%s:\n%s", what[0], out)
	}
}

// showLogs gives a failed test the end of each log. Those of pods are read from the nodes' disks, so a killed node's are there too.
func (c *Cluster) showLogs() {
	if !c.t.Failed() {
		return
	}
	show := func(pattern string, keep int) {
		paths, _ := filepath.Glob(c.path(pattern))
		for _, path := range paths {
			if text, _ := os.ReadFile(path); len(text) > 0 {
				lines := strings.Split(strings.TrimSpace(string(text)), "\n")
				c.t.Logf("%s:\n%s", strings.TrimPrefix(path, c.dir+"/"), strings.Join(lines[max(0, len(lines)-keep):], "\n"))
			}
		}
	}
	show("*.log", 8)
	show("node-*/log/pods/*/*/*.log", 60)
}
