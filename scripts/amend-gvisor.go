//go:build ignore

// build-gvisor runs this in a copy of gVisor's module. It makes three small changes to how
// a sandbox starts, and none to what a guest may do. docs/drivers.md says why.
package main

import (
	"log"
	"os"
	"strings"
)

// lateCollector lets the heap of gVisor's kernel reach 16 MB, instead of 4, while it starts.
const lateCollector = `package main

import (
	"runtime/debug"
	"time"
)

func init() {
	usual := debug.SetGCPercent(400)
	time.AfterFunc(300*time.Millisecond, func() { debug.SetGCPercent(usual) })
}
`

func main() {
	check(os.WriteFile("runsc/cmd/sentry/collector.go", []byte(lateCollector), 0o644))

	// Make the overlay's file also for a sandbox that needs no file server.
	const container = "runsc/container/container.go"
	replace(container, "cu.Release()\n\t\treturn ioFiles, nil, nil, nil, nil",
		"stores, err := c.createGoferFilestores(conf.GetOverlay2(), mountHints)\nif err != nil {\nreturn nil, nil, nil, nil, err\n}\ncu.Release()\nreturn ioFiles, stores, nil, nil, nil")
	replace(container, "\t// Handle rootfs first.\n\trootfsConf :=", "if c.GoferPid.Load() == 0 {\ngoferRootfs = \"/\"\n}\nrootfsConf :=")

	// Show the guest the memory limit of an inherited cgroup, as is done for its CPU limit.
	replace("runsc/sandbox/sandbox.go", "s.CgroupJSON.Cgroup != nil {\n\t\tmemLimit, err := s.CgroupJSON.Cgroup.", "cpuCgroup != nil {\nmemLimit, err := cpuCgroup.")
}

func replace(path, old, with string) {
	source, err := os.ReadFile(path)
	check(err)
	if n := strings.Count(string(source), old); n != 1 {
		log.Fatalf("%s holds %q %d times, not once", path, old, n)
	}
	check(os.WriteFile(path, []byte(strings.Replace(string(source), old, with, 1)), 0o644))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
