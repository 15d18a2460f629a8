//go:build firecracker

package microvm

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
)

// vm is a Firecracker process, as the host's /proc shows it.
type vm string

func (v vm) path(parts ...string) string {
	return filepath.Join(append([]string{"/proc", string(v)}, parts...)...)
}

func (v vm) read(name string) string {
	content, _ := os.ReadFile(v.path(name))
	return string(content)
}

func (v vm) status(t *testing.T, field string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + field + `:[ \t]*(.*)$`).FindStringSubmatch(v.read("status"))
	if match == nil {
		t.Fatalf("process %s has no %s", v, field)
	}
	return match[1]
}

// restored returns the VMs that have a snapshot's memory mapped copy-on-write.
func restored(t *testing.T, self host.Instance) (vms []vm) {
	t.Helper()
	for _, pid := range runtimetest.Processes(self) {
		if regexp.MustCompile(`(?m) rw-p .*/memory$`).MatchString(vm(pid).read("maps")) {
			vms = append(vms, vm(pid))
		}
	}
	return vms
}

func (v vm) checkJailed(t *testing.T, self host.Instance) {
	t.Helper()
	for _, id := range strings.Fields(v.status(t, "Uid") + " " + v.status(t, "Gid") + " " + v.status(t, "Groups")) {
		if n, _ := strconv.Atoi(id); n < 1<<16 {
			t.Errorf("the VM has the user or group %s", id)
		}
	}
	if arguments := v.read("cmdline"); !strings.HasPrefix(arguments, "/firecracker\x00") || strings.Contains(arguments, "seccomp") {
		t.Errorf("the VM runs as %q", arguments)
	}
	threads, _ := filepath.Glob(v.path("task/*"))
	var filtered []string
	for _, path := range threads {
		thread := vm(strings.TrimPrefix(path, "/proc/"))
		name := thread.status(t, "Name")
		if strings.HasPrefix(name, "kvm-") { // The host kernel's own worker.
			continue
		}
		if filtered = append(filtered, name); thread.status(t, "Seccomp") != "2" || thread.status(t, "NoNewPrivs") != "1" || thread.status(t, "CapPrm") != "0000000000000000" {
			t.Errorf("the thread %s is not confined:\n%s", name, thread.read("status"))
		}
	}
	if len(filtered) < 3 {
		t.Errorf("want the main, API and vCPU threads, and found %v", filtered)
	}
	for _, kind := range []string{"mnt", "net", "pid", "ipc"} {
		theirs, _ := os.Readlink(v.path("ns", kind))
		if ours, _ := os.Readlink("/proc/self/ns/" + kind); theirs == "" || theirs == ours {
			t.Errorf("the VM is in the host's %s namespace", kind)
		}
	}
	if _, err := os.Stat(v.path("root/etc")); err == nil || strings.Count(v.read("mounts"), "\n") != 2 {
		t.Errorf("the VM sees more than its jail: %s", v.read("mounts"))
	}
	for line := range strings.Lines(v.read("net/dev")) {
		if device, _, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && device != "lo" && !strings.HasPrefix(device, "slot") {
			t.Errorf("the VM's namespace has the device %s", device)
		}
	}
	group := regexp.MustCompile(`/` + self.Name + `/\w+`).FindString(v.read("cgroup"))
	v1, _ := os.ReadFile("/sys/fs/cgroup/memory" + group + "/memory.limit_in_bytes")
	v2, _ := os.ReadFile("/sys/fs/cgroup" + group + "/memory.max")
	if limit, _ := strconv.Atoi(strings.TrimSpace(string(v1) + string(v2))); limit < 512<<20 || limit > 768<<20 {
		t.Errorf("the VM's cgroup %q allows it %d bytes", group, limit)
	}
}
