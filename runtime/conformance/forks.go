package conformance

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// forks has a bare sandbox's copies start with its memory and files, and then go their own ways.
func (s Suite) forks(t *testing.T) {
	m := s.runtime(t)
	parent := must(m.Launch(t.Context(), tenant, sandbox.Template{Bare: true, Limits: runtimetest.Limits}, nodes.For{}))(t)
	// The count is only in the memory of a process that outlives the command.
	sh(t, parent, `mkfifo ask answer; setsid sh -c 'n=0; while read -r _ <ask; do n=$((n+1)); echo $n >answer; done' >/dev/null 2>&1 </dev/null &`)
	const count, random = "echo >ask; cat answer", "od -An -N16 -tx8 /dev/urandom"
	expect(t, parent, count, "1")
	check(t, parent.PutFile(t.Context(), "/workspace/a/note", 0, strings.NewReader("inherited")))

	copies := must(parent.Fork(t.Context(), 2, sandbox.Egress{}, nodes.For{}))(t)
	state := must(parent.Save(t.Context()))(t)
	check(t, parent.Remove(t.Context(), "/workspace/a"))
	expect(t, parent, count, "2")
	expect(t, parent, count+"; ls /workspace", "3")
	drawn := map[string]bool{sh(t, parent, random): true}
	parent.Destroy()

	restored := must(m.Restore(t.Context(), tenant, state, sandbox.Egress{}, nodes.For{}))(t)
	m.States.Discard(tenant, state)
	// It can still sleep, though what it came from is gone.
	restored = must(m.Wake(t.Context(), tenant, node.Wake{State: must(restored.Sleep(t.Context()))(t)}, sandbox.Egress{}, nodes.For{}))(t)
	for _, c := range append(copies, restored) {
		expect(t, c, count+"; cat /workspace/a/note", "2\ninherited")
		drawn[sh(t, c, random)] = true
	}
	if len(drawn) != 4 {
		t.Errorf("the kernels' random numbers repeat: %v", drawn)
	}
	files := must(restored.List(t.Context(), "/workspace/a"))(t)
	if len(files) != 1 || fmt.Sprintln(files[0].Name, files[0].Type, files[0].Size, files[0].Mode) != "note file 9 644\n" {
		t.Errorf("the folder lists as %+v", files)
	}

	// The input is more than a pipe holds, and the first child is in a group of its own.
	var printed strings.Builder
	slow := sandbox.Process{Argv: []string{"bash", "-c", "set -m; sleep 1000 & set +m; echo started; sleep 1000"}, Root: true, Timeout: runtimetest.StartTimeout() / 30}
	exit := must(restored.Exec(t.Context(), slow, strings.NewReader(strings.Repeat("x", 1<<20)), &printed, nil))(t)
	if !exit.TimedOut || printed.String() != "started\n" {
		t.Errorf("after %v, a command %+v and printed %q", slow.Timeout.Round(time.Second), exit, &printed)
	}
	expect(t, restored, "for i in $(seq 100); do pgrep -x sleep >/dev/null || { echo none; break; }; done", "none")

	server := must(m.Launch(t.Context(), tenant, template(sandbox.Binary, "cat"), nodes.For{}))(t)
	if _, err := server.Fork(t.Context(), 1, sandbox.Egress{}, nodes.For{}); err == nil {
		t.Error("a server's sandbox was forked")
	}
}

// forksReseed has running programs keep what they drew, and draw their own from then on.
func (s Suite) forksReseed(t *testing.T) {
	m := s.runtime(t)
	parent := must(m.Launch(t.Context(), tenant, sandbox.Template{Bare: true, Limits: runtimetest.Limits}, nodes.For{}))(t)
	programs := map[string]struct{ command, source string }{
		"draws.mjs": {"node", fixture(t, "draws.mjs")},
		"draws.py":  {"PYTHONPATH=. DRAW_LATER='(?!authkey).*' python3", fixture(t, "draws.py")},
		// Its event loop never turns.
		"busy.cjs": {"node", `const fs = require('fs'), draw = () => ({ random: String(Math.random()), uuid: crypto.randomUUID() }), at_start = draw();
			while (fs.readSync(0, Buffer.alloc(1))) fs.writeSync(1, JSON.stringify({ at_start, now: draw() }) + '\n');`},
		"seeded.py": {"python3", "import random, sys\nrandom.seed(7)\nfor _ in sys.stdin: print(random.getrandbits(32), flush=True)"},
	}
	ask := func(box *nodes.Sandbox, name string) string {
		return sh(t, box, fmt.Sprintf("echo >%[1]s.in; head -1 %[1]s.out", name))
	}
	for name, program := range inorder.Map(programs) {
		check(t, parent.PutFile(t.Context(), sandbox.ServerDir+"/"+name, 0, strings.NewReader(program.source)))
		sh(t, parent, fmt.Sprintf("mkfifo %[1]s.in %[1]s.out; DRAW='.*' %[2]s %[1]s <>%[1]s.in 1<>%[1]s.out 2>%[1]s.log &", name, program.command))
		ask(parent, name)
	}
	sh(t, parent, `python3 -c 'import signal; open("paused", "w"); signal.pause()' >/dev/null 2>&1 & until [ -e paused ]; do sleep 0.01; done`)

	boxes := append(must(parent.Fork(t.Context(), 2, sandbox.Egress{}, nodes.For{}))(t), parent)
	state := must(parent.Save(t.Context()))(t)
	for range 2 {
		boxes = append(boxes, must(m.Restore(t.Context(), tenant, state, sandbox.Egress{}, nodes.For{}))(t))
	}
	boxes = append(boxes, must(boxes[0].Fork(t.Context(), 1, sandbox.Egress{}, nodes.For{}))(t)...)
	for _, name := range []string{"draws.mjs", "draws.py", "busy.cjs"} {
		var now []map[string]string
		kept := map[string]bool{}
		for _, box := range boxes {
			var got draws
			check(t, json.Unmarshal([]byte(ask(box, name)), &got))
			now, kept[fmt.Sprint(got.AtStart)] = append(now, got.Now), true
		}
		if expectDistinct(t, now...); len(kept) != 1 {
			t.Errorf("the copies of %s did not keep what it had drawn: %v", name, kept)
		}
	}
	// This is the second value that any Python gives for that seed.
	second := sh(t, parent, `python3 -S -c 'import random; random.seed(7); print([random.getrandbits(32) for _ in "12"][1])'`)
	for _, box := range boxes {
		if got := ask(box, "seeded.py"); got != second {
			t.Errorf("a generator that was given a seed went on with %s, not %s", got, second)
		}
		expect(t, box, "pgrep -cf 'python3 .*signal[.]pause'", "1")
	}
}
