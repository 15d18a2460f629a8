//go:build ignore

// build-gvisor runs this in a copy of gVisor's module. It makes two small changes to runsc,
// the program that starts a sandbox, and none to gVisor's kernel. docs/drivers.md says why.
package main

import (
	"log"
	"os"
	"strings"
)

func main() {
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
	if err != nil {
		log.Fatal(err)
	}
	if n := strings.Count(string(source), old); n != 1 {
		log.Fatalf("%s holds %q %d times, not once", path, old, n)
	}
	if err := os.WriteFile(path, []byte(strings.Replace(string(source), old, with, 1)), 0o644); err != nil {
		log.Fatal(err)
	}
}
