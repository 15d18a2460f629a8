package conformance

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bulkhead/runtime/pool"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
)

func template(runtime sandbox.Runtime, argv ...string) pool.Template {
	return pool.Template{Limits: runtimetest.Limits, Runtime: runtime, Process: sandbox.Process{Argv: argv}}
}

// draws is what the servers in testdata answer to a line.
type draws struct {
	// AtStart has a value from each generator, drawn before the snapshot, and Now one drawn after.
	AtStart  map[string]string `json:"at_start"`
	Now      map[string]string `json:"now"`
	UnixTime float64           `json:"unix_time"`
}

func (s Suite) nodeCopies(t *testing.T) {
	s.copiesDiffer(t, template(sandbox.Node, "node", "--input-type=module", "-e", fixture(t, "draws.mjs")),
		"Math.random", "randomUUID", "webcrypto.randomUUID", "randomBytes", "randomBytes on the thread pool", "getRandomValues", "randomInt", "key", "worker")
}

func (s Suite) pythonCopies(t *testing.T) {
	s.copiesDiffer(t, template(sandbox.Python, "python3", "-c", fixture(t, "draws.py")), "random", "uuid4", "RAND_bytes", "urandom")
}

// copiesDiffer is invariant 4.
func (s Suite) copiesDiffer(t *testing.T, server pool.Template, generators ...string) {
	m := s.runtime(t)
	if baked := must(m.Bake(t.Context(), tenant, server))(t); baked.BeforeStart {
		t.Fatalf("the snapshot was taken before the start, because %s", baked.Why)
	}
	// Long enough that a clock which stood still since the snapshot is plainly wrong.
	const tolerance = 1.0
	time.Sleep(2 * tolerance * time.Second)

	var boxes [2]*pool.Sandbox
	var got [2]draws
	for i := range boxes {
		boxes[i] = must(m.Launch(t.Context(), tenant, server))(t)
		asked := time.Now()
		talk(boxes[i].Stdio()).askJSON(t, &got[i])
		if now := got[i].UnixTime; now < float64(asked.UnixMilli())/1000-tolerance || now > float64(time.Now().UnixMilli())/1000+tolerance {
			t.Errorf("the copy's clock is off by %.1f s", now-float64(asked.UnixMilli())/1000)
		}
	}
	for _, name := range generators {
		if a, b := got[0].AtStart[name], got[1].AtStart[name]; a == "" || a != b {
			t.Errorf("%s was not used before the snapshot, so this proves nothing: %q and %q", name, a, b)
		}
		if a, b := got[0].Now[name], got[1].Now[name]; a == "" || a == b {
			t.Errorf("both copies drew %q from %s", a, name)
		}
	}
	sh(t, boxes[0], "echo first >note")
	refused(t, boxes[1], "cat note", "No such file")
	own, other := addressOf(t, boxes[0]), addressOf(t, boxes[1])
	if own == other {
		t.Errorf("both copies have the address %s", own)
	}
	refused(t, boxes[0], exchange(other, 8000), "Connection refused")
}

// drawAtStart is a server that answers each line with a value drawn at its start.
const drawAtStart = `value=$(cat /proc/sys/kernel/random/uuid); while read -r _; do echo $value; done`

func (s Suite) beforeStart(t *testing.T) {
	m := s.runtime(t)
	python := "import os, sys; value = os.urandom(8).hex()\nfor _ in sys.stdin: print(value, flush=True)"
	asked := template(sandbox.Python, "python3", "-c", python)
	asked.BeforeStart = true
	for name, c := range map[string]struct {
		server pool.Template
		why    string
	}{
		"asked for":          {asked, ""},
		"another runtime":    {template(sandbox.Binary, "sh", "-c", drawAtStart), "only Node's and Python's"},
		"a foreign child":    {template(sandbox.Python, "python3", "-c", "import os; os.posix_spawnp('sleep', ['sleep', '3600'], {})\n"+python), `"sleep"`},
		"the hook is evaded": {template(sandbox.Python, "python3", "-I", "-c", python), `"python3"`},
	} {
		t.Run(name, func(t *testing.T) {
			if baked := must(m.Bake(t.Context(), tenant, c.server))(t); !baked.BeforeStart || !strings.Contains(baked.Why, c.why) {
				t.Fatalf("got %+v, want a snapshot before the start because of %s", baked, c.why)
			}
			var values [2]string
			for i := range values {
				box := must(m.Launch(t.Context(), tenant, c.server))(t)
				values[i] = talk(box.Stdio()).ask(t, "")
				box.Destroy()
			}
			if values[0] == "" || values[0] == values[1] {
				t.Errorf("the copies drew %q", values)
			}
		})
	}
}

func (s Suite) failingServers(t *testing.T) {
	m := s.runtime(t)
	for _, c := range []struct {
		server         pool.Template
		reason, stderr string
	}{
		{template(sandbox.Python, "sh", "-c", "echo no config >&2"), "exited with status 0", "no config"},
		{template(sandbox.Python, "no-such-program"), `no program "no-such-program"`, ""},
	} {
		_, err := m.Bake(t.Context(), tenant, c.server)
		if ended, ok := errors.AsType[*sandbox.Ended](err); !ok || !strings.Contains(ended.Reason, c.reason) || !strings.Contains(ended.Stderr, c.stderr) {
			t.Errorf("%q gave %v", c.server.Process.Argv, err)
		}
	}

	// Its last words arrive, though it floods stderr and leaves a child holding the pipes.
	box := must(m.Launch(t.Context(), tenant, template(sandbox.Binary, "sh", "-c",
		`read -r _; sleep 3600 & head -c 4M /dev/zero >&2; printf '\377 the end' >&2; echo bye; exit 7`)))(t)
	must(io.WriteString(box.Stdio(), "\n"))(t)
	if output := must(io.ReadAll(box.Stdio()))(t); string(output) != "bye\n" {
		t.Errorf("its output was %q", output)
	}
	<-box.Done()
	if ended := box.Ended(); ended.Reason != "The server exited with status 7." || !strings.HasSuffix(ended.Stderr, "\uFFFD the end") || len(ended.Stderr) > 128<<10 {
		t.Errorf("it ended with %q and %d bytes of stderr", ended.Reason, len(ended.Stderr))
	}
}

func (s Suite) damagedSnapshot(t *testing.T) {
	var dir string
	m := s.runtime(t, func(cfg *pool.Config) { dir = cfg.SnapshotDir })
	server := template(sandbox.Python, "python3", "-c", "import os, sys; value = os.urandom(8).hex()\nfor _ in sys.stdin: print(value, flush=True)")
	bakedValue := func() string {
		box := must(m.Launch(t.Context(), tenant, server))(t)
		defer box.Destroy()
		return talk(box.Stdio()).ask(t, "")
	}
	first := bakedValue()
	if again := bakedValue(); again != first {
		t.Fatal("a sound snapshot was baked again")
	}
	var largest string
	var size int64
	for _, path := range must(filepath.Glob(filepath.Join(dir, "*", "*")))(t) {
		if info := must(os.Stat(path))(t); info.Size() > size {
			largest, size = path, info.Size()
		}
	}
	file := must(os.OpenFile(largest, os.O_WRONLY, 0))(t)
	must(file.WriteAt([]byte("damage"), size/2))(t)
	check(t, file.Close())
	if again := bakedValue(); again == first {
		t.Error("a damaged snapshot was restored")
	}
}
