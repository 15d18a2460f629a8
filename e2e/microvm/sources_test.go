//go:build firecracker

package microvm

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"bulkhead/e2e/githost"
	"bulkhead/e2e/harness"
	"bulkhead/servers/spec"
)

func TestGitSourceWithACommandAndAMount(t *testing.T) {
	repositories := githost.New(t)
	served := httptest.NewServer(repositories)
	t.Cleanup(served.Close)
	site := strings.Replace(served.URL, "127.0.0.1", "git.test", 1)
	server := strings.Replace(kernelServer, "os.uname().release", `open("made").read() + open("/notes/a.txt").read()`, 1)
	repositories.Commit(t, "app", "First", map[string]string{"server.py": server})
	repositories.Commit(t, "notes", "First", map[string]string{"a.txt": "attached"})

	tenant := harness.Tenant(t, start(t, "--driver", "firecracker", "--egress-allow-private", "127.0.0.1/32", "--egress-resolve", "git.test=127.0.0.1"), "acme")
	harness.Do(t, tenant, http.MethodPost, "/servers", object{
		"name": "app", "pool": object{"warm": 0},
		"source": object{"type": "git", "url": site + "/app", "runtime": "binary", "command": []string{"python3", "server.py"}},
		"build":  object{"run": []string{"printf 'built and ' >made"}},
		"mounts": []object{{"path": "/notes", "git": object{"url": site + "/notes"}}},
	}, nil)
	built(t, tenant, "app", spec.SnapshotBeforeStart)
	call(t, connect(t, tenant, "app"), "release", nil, "built and attached")
}
