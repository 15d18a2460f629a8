//go:build firecracker

package firecracker_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// procFile reads one of the VM's, as the host's kernel has it.
func procFile(box *nodes.Sandbox, name string) string {
	return string(must(os.ReadFile("/proc/" + runtimetest.ProcessesOf(box.Machine())[0] + "/" + name)))
}

func statusMB(box *nodes.Sandbox, field string) (mb int) {
	_, rest, _ := strings.Cut(procFile(box, "status"), field+":")
	must(fmt.Sscan(rest, &mb))
	return mb >> 10
}

func run(t *testing.T, box *nodes.Sandbox, script string) string {
	t.Helper()
	var output bytes.Buffer
	if exit := must(box.Exec(t.Context(), sandbox.Process{Argv: []string{"sh", "-c", script}}, nil, &output, &output)); !exit.OK() {
		t.Fatalf("%q %s: %s", script, exit, &output)
	}
	return output.String()
}

func TestMemory(t *testing.T) {
	m := runtimetest.NewOn(t, runtimetest.Firecracker)
	launch := func(tenant string) *nodes.Sandbox {
		return must(m.Launch(t.Context(), tenant, sandbox.Template{Limits: runtimetest.Limits, Bare: true}, nodes.For{}))
	}
	box := launch("acme")

	t.Run("a tenant's copies map one file, privately", func(t *testing.T) {
		mapping := regexp.MustCompile(`(?m) (\S+) \S+ (\S+ \d+) +\S*/memory$`)
		fileOf := func(box *nodes.Sandbox) string {
			found := mapping.FindStringSubmatch(procFile(box, "maps"))
			if found == nil || found[1] != "rw-p" {
				t.Fatalf("the memory file is mapped as %q", found)
			}
			return found[2]
		}
		second, others := launch("acme"), launch("other")
		defer second.Destroy()
		defer others.Destroy()
		if fileOf(second) != fileOf(box) || fileOf(others) == fileOf(box) {
			t.Errorf("two copies map %s and %s, and another tenant's maps %s", fileOf(box), fileOf(second), fileOf(others))
		}
		t.Logf("a copy has %d MB of the file, and %d MB of its own", statusMB(second, "RssFile"), statusMB(second, "RssAnon"))
	})

	freedMemoryReturns := func(t *testing.T) {
		const usedMB, keptMB = 160, 40
		before, resident := statusMB(box, "RssAnon"), statusMB(box, "VmRSS")
		run(t, box, fmt.Sprintf("dd if=/dev/zero of=/dev/null bs=%dM count=1", usedMB))
		if peak := statusMB(box, "VmHWM"); peak < resident+usedMB-keptMB {
			t.Fatalf("the VM grew only from %d MB to %d", resident, peak)
		}
		ctx, cancel := context.WithTimeout(t.Context(), runtimetest.StartTimeout())
		defer cancel()
		for ; statusMB(box, "RssAnon") > before+keptMB; time.Sleep(100 * time.Millisecond) { // The host has no event for it.
			if ctx.Err() != nil {
				t.Fatalf("the VM had %d MB of its own, and keeps %d", before, statusMB(box, "RssAnon"))
			}
		}
		t.Logf("the VM had %d MB of its own, %d in all at its peak, and has %d", before, statusMB(box, "VmHWM"), statusMB(box, "RssAnon"))
	}
	sum := run(t, box, "head -c 4M /dev/urandom >/tmp/kept; sha256sum /tmp/kept")
	t.Run("what a copy frees returns to the host", freedMemoryReturns)
	box = must(m.Wake(t.Context(), "acme", node.Wake{State: must(box.Sleep(t.Context()))}, sandbox.Egress{}, nodes.For{}))
	t.Run("and so after a wake", freedMemoryReturns)
	if got := run(t, box, "sha256sum /tmp/kept"); got != sum {
		t.Errorf("a file in the guest was %q, and is %q", sum, got)
	}
}
