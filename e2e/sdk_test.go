package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers/spec"
)

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	tenant, root, installed := newTenant(t, "sdk"), runtimetest.Root(t), t.TempDir()
	python := func(args ...string) string {
		command := exec.CommandContext(t.Context(), filepath.Join(root, ".cache/venv/bin/python"), args...)
		var stderr strings.Builder
		command.Env, command.Stderr = append(os.Environ(), "BULKHEAD_URL="+tenant.URL, "BULKHEAD_API_KEY="+tenant.Key, "PYTHONPATH="+installed), &stderr
		printed, err := command.Output()
		if err != nil {
			t.Fatalf("python %v: %v\n%s%s", args, err, printed, &stderr)
		}
		return string(printed)
	}
	python("-m", "pip", "install", "--quiet", "--no-deps", "--target", installed, filepath.Join(root, "sdk/python"))
	promoted := python(filepath.Join(root, "e2e/testdata/sdk_example.py"))

	t.Log("The promoted server has the snapshot's files, and none of its memory.")
	equal(t, "its snapshot", harness.Await(t, tenant, "counter", spec.Ready).SnapshotTaken, spec.SnapshotAfterStart)
	equal(t, "its count", harness.CallGo(t, promoted, tenant.Key, "increment", nil), "1")
}
