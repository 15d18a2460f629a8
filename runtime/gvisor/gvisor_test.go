package gvisor_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/conformance"
	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func TestConformance(t *testing.T) { conformance.Suite{Open: runtimetest.GVisor}.Run(t) }

func TestARestoredSandboxIsInItsCgroups(t *testing.T) {
	box, err := runtimetest.NewOn(t, runtimetest.GVisor).Launch(t.Context(), "acme", sandbox.Template{Limits: runtimetest.Limits, Bare: true}, nodes.For{})
	if err != nil {
		t.Fatal(err)
	}
	var memory strings.Builder
	_, err = box.Exec(t.Context(), sandbox.Process{Argv: []string{"head", "-1", "/proc/meminfo"}, Dir: "/"}, nil, &memory, nil)
	if want := fmt.Sprintf(" %d kB", (runtimetest.Limits.MemoryMB+64)<<10); err != nil || !strings.Contains(memory.String(), want) {
		t.Errorf("the guest sees %q, want%s: %v", memory.String(), want, err)
	}
	if version, _ := cgroup.Version(); version != 1 {
		return
	}
	read := func(controller, file string) string {
		paths, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", controller, "*", box.ID(), file))
		text, err := os.ReadFile(strings.Join(paths, ""))
		if err != nil {
			t.Fatal(controller, err)
		}
		return string(text)
	}
	for _, controller := range []string{"memory", "cpu", "pids", "devices"} {
		if members := strings.Fields(read(controller, "cgroup.procs")); len(members) == 0 {
			t.Errorf("its %s cgroup is empty", controller)
		}
	}
	if allowed := read("devices", "devices.list"); allowed != "c 1:3 rw\n" {
		t.Errorf("it may open %q", allowed)
	}
}

func TestVersionIsThatOfTheBuild(t *testing.T) {
	makefile, err := os.ReadFile(filepath.Join(runtimetest.Root(t), "Makefile"))
	if !regexp.MustCompile(`GVISOR_VERSION +:= v0.0.0-` + gvisor.Version).Match(makefile) {
		t.Errorf("the Makefile doesn't build gVisor %s, which sleeping state would be labelled with: %v", gvisor.Version, err)
	}
}
