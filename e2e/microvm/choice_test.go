package microvm

import (
	"os"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
)

func TestWithoutFirecracker(t *testing.T) {
	options, empty := harness.Options(t), t.TempDir()
	t.Cleanup(func() { _ = os.RemoveAll(options.DataDir) })

	options.ServeArgs = []string{"--firecracker-dir", empty, "--driver", "firecracker"}
	if running, err := instance.Start(harness.Context(t), options); err == nil {
		t.Errorf("--driver firecracker fell back: %s %v", running.Output(), running.Stop())
	} else if !strings.Contains(err.Error(), "there is no firecracker in "+empty) {
		t.Errorf("the refusal doesn't name the cause: %v", err)
	}

	options.ServeArgs = []string{"--firecracker-dir", empty, "--driver", "auto"}
	said := harness.Restart(t, options).Output()
	for _, want := range []string{"Not using Firecracker: there is no firecracker in " + empty, "Sandboxes run on gvisor. Firecracker is not set up"} {
		if !strings.Contains(said, want) {
			t.Errorf("no %q in %q", want, said)
		}
	}
}
