package conformance

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// hoarder fills 16 MiB before its snapshot with bytes that don't compress. Each line changes them, and gets their hash.
const hoarder = `import hashlib, sys
hoard = bytearray(hashlib.shake_128(b"").digest(16 << 20))
for line in sys.stdin:
    hoard[len(line) << 18] ^= len(line.strip())
    print(hashlib.sha256(hoard).hexdigest(), flush=True)`

// sleepingBase has a sandbox sleep on a baked snapshot that is then lost, and damages the state's own link to it.
func (s Suite) sleepingBase(t *testing.T) {
	m := s.runtime(t)
	dataDir := m.Config.Instance.DataDir
	box := must(m.Launch(t.Context(), tenant, template(sandbox.Python, "python3", "-c", hoarder), nodes.For{}))(t)
	hashOf := func() string { return talk(box.Stdio()).ask(t, "") }
	baked := hashOf()
	want := talk(box.Stdio()).ask(t, "a change")
	if len(want) != 64 || want == baked {
		t.Fatalf("the server answered %q, and then %q", baked, want)
	}
	for cycle := range 2 {
		id := must(box.Sleep(t.Context()))(t)
		wake := func() (*nodes.Sandbox, error) {
			return m.Wake(t.Context(), tenant, node.Wake{State: id}, sandbox.Egress{}, nodes.For{})
		}
		dir := must(filepath.Glob(filepath.Join(dataDir, "sleeping/*", id)))(t)[0]
		size := must(os.Stat(filepath.Join(dir, "state")))(t).Size()
		if t.Logf("the state has %d bytes", size); size > 8<<20 {
			t.Errorf("the state has %d bytes, and so what its snapshot has", size)
		}
		for _, path := range must(filepath.Glob(filepath.Join(dataDir, "snapshots/*")))(t) {
			check(t, os.RemoveAll(path))
		}
		for _, path := range must(filepath.Glob(filepath.Join(dir, "base-*")))(t) {
			check(t, os.Rename(path, filepath.Join(dataDir, "aside")))
			if cycle == 1 {
				check(t, os.WriteFile(path, bytes.Repeat([]byte("damage"), 1<<20), 0o444))
			}
			if _, err := wake(); fault.From(err).Code != "wake_failed" || !strings.Contains(fault.From(err).Message, "missing or damaged") {
				t.Fatalf("a wake without %s gave %v", filepath.Base(path), err)
			}
			check(t, os.Rename(filepath.Join(dataDir, "aside"), path))
		}
		box = must(wake())(t)
		if got := hashOf(); got != want {
			t.Fatalf("the sandbox woke with the hash %s, and slept with %s", got, want)
		}
	}
}
