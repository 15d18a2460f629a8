package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/spec"
)

// nativeDraws uses generators that are in libraries of their own.
const nativeDraws = `
import numpy
from cryptography.hazmat.primitives.asymmetric import ed25519

def key(): return ed25519.Ed25519PrivateKey.generate().private_bytes_raw().hex()
`

func TestNativeLibrariesShareNoRandomValues(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "random")
	distinct := func(answers ...string) {
		t.Helper()
		seen := map[string]bool{}
		for _, answer := range answers {
			for value := range strings.FieldsSeq(answer) {
				if seen[value] {
					t.Errorf("copies share %s: %q", value, answers)
				}
				seen[value] = true
			}
		}
		if len(seen) < 2*len(answers) {
			t.Errorf("too little was drawn: %q", answers)
		}
	}
	m := newMachine(t, tenant, object{"egress": object{"allow": []string{ondemand.Packages}}})
	m.sh("pip install --quiet --target lib cryptography numpy")

	t.Log("A fork.")
	m.exec(object{"command": "cat >draws.py", "stdin": nativeDraws + `
own = numpy.random.default_rng()
while True:
    print(key(), numpy.random.random(), own.random(), flush=True)
    input()`})
	m.sh("mkfifo in out; PYTHONPATH=lib python3 draws.py <>in 1<>out 2>log & head -1 out")
	var forks struct{ Items []ondemand.Sandbox }
	m.do(http.MethodPost, "/fork", object{"count": 2}, &forks)
	var answers []string
	for _, id := range []string{forks.Items[0].ID, forks.Items[1].ID, m.id} {
		answers = append(answers, machine{t, tenant, id}.sh("echo >in; head -1 out"))
	}
	distinct(answers...)

	t.Log("A server that makes its signing key as it loads.")
	m.exec(object{"command": "rm in out; cat >server.py", "stdin": "import json, sys\nsys.path.insert(0, 'lib')" + nativeDraws + `
signing = key()
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "keys", "version": "1"}},
        "tools/list": {"tools": [{"name": "keys", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": signing + " " + key()}]},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)`})
	var snapshot ondemand.Snapshot
	m.do(http.MethodPost, "/snapshots", object{}, &snapshot)
	server := harness.Add(t, tenant, object{"name": "keys", "source": object{"type": "snapshot", "snapshot": snapshot.ID, "command": []string{"python3", "server.py"}}})
	equal(t, "the snapshot", server.SnapshotTaken, spec.SnapshotAfterStart)
	contains(t, server.SnapshotReason, "draws a random value")
	harness.Spares(t, tenant, "keys", 1)
	distinct(harness.CallGo(t, tenant.MCPURL("keys"), tenant.Key, "keys", nil), harness.CallGo(t, tenant.MCPURL("keys"), tenant.Key, "keys", nil))
}

func TestASnapshotThatIsBakedAgainSaysWhenItWasTaken(t *testing.T) {
	t.Parallel()
	database := emptyDatabase(t)
	running := harness.Start(t, func(o *instance.Options) { o.Args = []string{"--database-url", database} })
	tenant := harness.Tenant(t, running, "acme")
	harness.Add(t, tenant, probe.Node("keys", strings.Replace(probe.Script, `let note = "";`, `let note = crypto.randomUUID();`, 1)))
	// This is how a release that didn't notice draws left it.
	forget := `UPDATE server_versions SET inspection = convert_to((convert_from(inspection, 'UTF8')::jsonb - 'snapshot_reason')::text, 'UTF8')`
	conn := orPanic(pgx.Connect(t.Context(), database))
	orPanic(conn.Exec(t.Context(), forget))
	if err := conn.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	equal(t, "the reason at first", harness.Await(t, tenant, "keys", spec.Ready).SnapshotReason, "")
	harness.Spares(t, tenant, "keys", 1)
	if err := os.RemoveAll(orPanic(filepath.Glob(running.DataDir + "/snapshots/*"))[0]); err != nil {
		t.Fatal(err)
	}
	first, second := harness.CallGo(t, tenant.MCPURL("keys"), tenant.Key, "recall", nil), harness.CallGo(t, tenant.MCPURL("keys"), tenant.Key, "recall", nil)
	if first == second {
		t.Errorf("both sessions have the key %q", first)
	}
	harness.Spares(t, tenant, "keys", 1)
	contains(t, harness.Await(t, tenant, "keys", spec.Ready).SnapshotReason, "draws a random value")
}
