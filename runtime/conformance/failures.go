package conformance

import (
	"io"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes/nodes"
)

// signal reaches every host process of a sandbox.
func signal(t *testing.T, box *nodes.Sandbox, which syscall.Signal) {
	t.Helper()
	pids := runtimetest.ProcessesOf(box.Machine())
	if len(pids) == 0 {
		t.Fatal("the sandbox has no process on the host")
	}
	for _, pid := range pids {
		_ = syscall.Kill(must(strconv.Atoi(pid))(t), which) // One may end with another.
	}
}

func kill(t *testing.T, box *nodes.Sandbox) {
	t.Helper()
	signal(t, box, syscall.SIGKILL)
	<-box.Done()
}

func (s Suite) failingMachines(t *testing.T) {
	m := s.runtime(t, func(cfg *runtimetest.Config) { cfg.HangTimeout = max(3*time.Second, cfg.StartTimeout/30) })
	healthy := boot(t, m)
	for reason, which := range inorder.Map(map[string]syscall.Signal{"did not respond": syscall.SIGSTOP, "stopped unexpectedly": syscall.SIGKILL}) {
		box := boot(t, m)
		signal(t, box, which)
		must(io.ReadAll(box.Stdio()))(t)
		<-box.Done()
		if !strings.Contains(box.Ended().Reason, reason) {
			t.Errorf("after %v it ended with %q, want %q", which, box.Ended(), reason)
		}
		box.Destroy()
		if left := runtimetest.ProcessesOf(box.Machine()); len(left) > 0 {
			t.Errorf("the processes %v are left", left)
		}
	}
	expect(t, healthy, "echo alive", "alive")
}
