package conformance

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func template(runtime sandbox.Runtime, argv ...string) sandbox.Template {
	return sandbox.Template{Limits: runtimetest.Limits, Runtime: runtime, Process: sandbox.Process{Argv: argv}}
}

// draws is what the servers in testdata answer to a line.
type draws struct {
	// Loaded is when the server began. AtStart has what it drew then, and Now what it has just drawn.
	Loaded   string            `json:"loaded"`
	AtStart  map[string]string `json:"at_start"`
	Now      map[string]string `json:"now"`
	UnixTime float64           `json:"unix_time"`
}

// expectDistinct fails if two of all share a value, or one is missing.
func expectDistinct(t *testing.T, all ...map[string]string) {
	t.Helper()
	if len(all[0]) == 0 {
		t.Error("nothing was drawn")
	}
	for name := range inorder.Map(all[0]) {
		seen := map[string]bool{"": true}
		for _, drawn := range all {
			if seen[drawn[name]] {
				t.Errorf("copies share %q from %s", drawn[name], name)
			}
			seen[drawn[name]] = true
		}
	}
}

func (s Suite) nodeCopies(t *testing.T) {
	s.copiesDiffer(t, template(sandbox.Node, "node", "--input-type=module", "-e", fixture(t, "draws.mjs")),
		"Math.random", "randomBytes on the thread pool", "key", "context", "child", "worker")
}

func (s Suite) pythonCopies(t *testing.T) {
	s.copiesDiffer(t, template(sandbox.Python, "python3", "-c", fixture(t, "draws.py")),
		"own Random", "RAND_bytes", "device", "procfs", "arc4random", "authkey")
}

// copiesDiffer is invariant 4, for a server that draws nothing as it starts, and for one
// whose first draw is from each of the generators.
func (s Suite) copiesDiffer(t *testing.T, server sandbox.Template, generators ...string) {
	m := s.runtime(t)
	if runtimetest.Emulated() {
		generators = generators[:1]
	}
	for _, first := range generators {
		t.Run(first, func(t *testing.T) {
			server.Process.Env = map[string]string{"DRAW": first}
			if baked := must(m.Bake(t.Context(), tenant, server, nodes.For{}))(t); baked.BeforeStart || !strings.Contains(baked.Why, "while it starts") {
				t.Errorf("got %+v, want a snapshot partway through the start", baked)
			}
			var got [2]draws
			for i := range got {
				box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
				talk(box.Stdio()).askJSON(t, &got[i])
				box.Destroy()
			}
			if got[0].Loaded != got[1].Loaded {
				t.Error("what came before the draw is not in the snapshot")
			}
			expectDistinct(t, got[0].AtStart, got[1].AtStart)
			expectDistinct(t, got[0].Now, got[1].Now)
		})
	}

	server.Process.Env = map[string]string{"DRAW": ""}
	if baked := must(m.Bake(t.Context(), tenant, server, nodes.For{}))(t); baked != (sandbox.Baked{}) {
		t.Fatalf("the snapshot was taken early, because %s", baked.Why)
	}
	// Long enough that a clock which stood still since the snapshot is plainly wrong.
	const tolerance = 1.0
	time.Sleep(2 * tolerance * time.Second)

	var boxes [2]*nodes.Sandbox
	var got [2]draws
	for i := range boxes {
		boxes[i] = must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
		asked := time.Now()
		talk(boxes[i].Stdio()).askJSON(t, &got[i])
		if now := got[i].UnixTime; now < float64(asked.UnixMilli())/1000-tolerance || now > float64(time.Now().UnixMilli())/1000+tolerance {
			t.Errorf("the copy's clock is off by %.1f s", now-float64(asked.UnixMilli())/1000)
		}
	}
	if got[0].Loaded != got[1].Loaded {
		t.Error("the copies were started apart, so this proves nothing")
	}
	expectDistinct(t, got[0].Now, got[1].Now)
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
	for name, c := range inorder.Map(map[string]struct {
		server sandbox.Template
		why    string
	}{
		"asked for":                {asked, ""},
		"another runtime":          {template(sandbox.Binary, "sh", "-c", drawAtStart), "only Node's and Python's"},
		"a wrapper's draw":         {template(sandbox.Python, "sh", "-c", `read -r DRAWN </proc/sys/kernel/random/uuid; export DRAWN; exec python3 -c "$0"`, strings.Replace(python, "os.urandom(8).hex()", "os.environ['DRAWN']", 1)), `"dash"`},
		"the hook is evaded":       {template(sandbox.Python, "python3", "-S", "-c", python), `"python3`},
		"Node's is evaded":         {template(sandbox.Node, "env", "-u", "NODE_OPTIONS", "node", "-e", "const value = Math.random(); process.stdin.on('data', () => console.log(value))"), `"node"`},
		"a seed from the clock":    {template(sandbox.Python, "python3", "-c", "import random, time\n"+strings.Replace(python, "os.urandom(8).hex()", "random.Random(time.time()).random()", 1)), "a seed of its own"},
		"it chokes after its draw": {template(sandbox.Python, "python3", "-c", "import os; value = os.urandom(8).hex()\nwhile os.read(0, 99) != b' ': print(value, flush=True)"), "white space"},
	}) {
		t.Run(name, func(t *testing.T) {
			if baked := must(m.Bake(t.Context(), tenant, c.server, nodes.For{}))(t); !baked.BeforeStart || !strings.Contains(baked.Why, c.why) {
				t.Fatalf("got %+v, want a snapshot before the start because of %s", baked, c.why)
			}
			var values [2]string
			for i := range values {
				box := must(m.Launch(t.Context(), tenant, c.server, nodes.For{}))(t)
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
		server         sandbox.Template
		reason, stderr string
	}{
		{template(sandbox.Python, "sh", "-c", "echo no config >&2"), "exited with status 0", "no config"},
		{template(sandbox.Python, "python3", "-c", "import os; os.urandom(8); exit('after its draw')"), "exited with status 1", "after its draw"},
		{template(sandbox.Python, "no-such-program"), `no program "no-such-program"`, ""},
	} {
		_, err := m.Bake(t.Context(), tenant, c.server, nodes.For{})
		if ended, ok := errors.AsType[*sandbox.Ended](err); !ok || !strings.Contains(ended.Reason, c.reason) || !strings.Contains(ended.Stderr, c.stderr) {
			t.Errorf("%q gave %v", c.server.Process.Argv, err)
		}
	}

	// Its last words arrive, though it floods stderr and leaves a child holding the pipes.
	box := must(m.Launch(t.Context(), tenant, template(sandbox.Binary, "sh", "-c",
		`read -r _; sleep 3600 & head -c 4M /dev/zero >&2; printf '\377 the end' >&2; echo bye; exit 7`), nodes.For{}))(t)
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
	m := s.runtime(t, func(cfg *runtimetest.Config) { dir = cfg.Instance.DataDir + "/snapshots" })
	server := template(sandbox.Python, "python3", "-c", "import sys, time; value = time.time_ns()\nfor _ in sys.stdin: print(value, flush=True)")
	bakedValue := func() string {
		box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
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
