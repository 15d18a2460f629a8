package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// upgraded stands for a later version of a driver, which restores nothing of this one's.
type upgraded struct{ sandbox.Driver }

func (u upgraded) Info() sandbox.DriverInfo {
	info := u.Driver.Info()
	info.Fingerprint = "later"
	return info
}

// sleep has one sandbox sleep five times: through a restart, an upgrade and a failed wake.
func (s Suite) sleep(t *testing.T) {
	m := s.runtime(t)
	cfg := &m.Config
	const secret = "only-in-memory-and-in-the-overlay"
	box := must(m.Launch(t.Context(), tenant, template(sandbox.Binary, "sh", "-c", `read -r kept; n=0; while read -r _; do n=$((n+1)); echo "$n $kept"; done`), nodes.For{}))(t)
	must(fmt.Fprintln(box.Stdio(), secret))(t)
	for cycle := 1; cycle <= 5; cycle++ {
		sh(t, box, fmt.Sprintf("echo %d %s >>log", cycle, secret))
		// The sleep falls in the middle of an answer.
		must(fmt.Fprintln(box.Stdio()))(t)
		start := make([]byte, 2)
		must(io.ReadFull(box.Stdio(), start))(t)
		id := must(box.Sleep(t.Context()))(t)
		if rest := must(io.ReadAll(box.Stdio()))(t); len(rest) > 0 || len(runtimetest.ProcessesOf(box.Machine())) > 0 {
			t.Fatalf("a sleeping sandbox sent %q, or still has processes", rest)
		}
		switch cycle {
		case 1:
			noPlaintext(t, filepath.Join(cfg.Instance.DataDir, "sleeping"), secret)
			if _, err := m.Wake(t.Context(), "other", node.Wake{State: id}, sandbox.Egress{}, nodes.For{}); !fault.Is(err, fault.NotFound) {
				t.Fatalf("another tenant's wake gave %v", err)
			}
		case 2:
			path := must(filepath.Glob(filepath.Join(cfg.Instance.DataDir, "sleeping/*", id, "state")))(t)[0]
			whole := must(os.ReadFile(path))(t)
			check(t, os.WriteFile(path, whole[:len(whole)-1], 0o600))
			if _, err := m.Wake(t.Context(), tenant, node.Wake{State: id}, sandbox.Egress{}, nodes.For{}); fault.From(err).Code != "wake_failed" {
				t.Fatalf("a damaged state gave %v", err)
			}
			check(t, os.WriteFile(path, whole, 0o600))
		case 3:
			m.StopWorker()
			check(t, os.RemoveAll(filepath.Dir(cfg.Images.Base)))
			cfg.Drivers[0] = upgraded{cfg.Drivers[0]}
			m.StartWorker(t)
			m.NewFront(t).Events.Listen(runtimetest.Unattended)
		}
		box = must(m.Wake(t.Context(), tenant, node.Wake{State: id}, sandbox.Egress{}, nodes.For{}))(t)
		if got, want := string(start)+must(talk(box.Stdio()).lines.ReadString('\n'))(t), fmt.Sprintln(cycle, secret); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		if _, err := m.Wake(t.Context(), tenant, node.Wake{State: id}, sandbox.Egress{}, nodes.For{}); !fault.Is(err, fault.NotFound) {
			t.Fatalf("a second wake gave %v", err)
		}
	}
	expect(t, box, "echo $(cut -c 1 log)", "1 2 3 4 5")

	id := must(box.Sleep(t.Context()))(t)
	for _, keep := range []bool{true, false} {
		check(t, m.States.Collect(t.Context(), func(state node.State) bool { return keep && state.Ref == node.Ref{Tenant: tenant, ID: id} }))
		if left := must(filepath.Glob(filepath.Join(cfg.Instance.DataDir, "sleeping/*/*")))(t); (len(left) == 1) != keep || len(left) > 1 {
			t.Errorf("these states are left: %v", left)
		}
	}
}

func noPlaintext(t *testing.T, dir, secret string) {
	t.Helper()
	archives := 0
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasPrefix(entry.Name(), "state") {
			return err
		}
		content, err := os.ReadFile(path)
		if archives++; bytes.Contains(content, []byte(secret)) || !bytes.HasPrefix(content, []byte("age-encryption.org/v1")) {
			t.Errorf("%s is not encrypted", path)
		}
		return err
	}))
	if archives != 1 {
		t.Errorf("found %d sleeping states, want one", archives)
	}
}

func (s Suite) dataFolder(t *testing.T) {
	m := s.runtime(t)
	version := func(name string) sandbox.Template {
		server := template(sandbox.Binary, "sh", "-c", `exec 3>>/data/log; while read -r line; do echo "$line" >&3; echo `+name+` $(cat /data/log); done`)
		server.Owner, server.DataMB = "notes", 16
		return server
	}
	claim := func(scope string) *nodes.Sandbox {
		return must(m.Claim(t.Context(), tenant, "notes", scope, nodes.For{}))(t)
	}
	says := func(box *nodes.Sandbox, line, want string) {
		t.Helper()
		if got := talk(box.Stdio()).ask(t, line); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	m.Pools.Offer(tenant, "notes", version("old"), node.Size{Warm: 1})
	box, other := claim("alice"), claim("bob")
	says(box, "a", "old a")
	says(other, "x", "old x")
	refused(t, other, "head -c 17M /dev/zero >/data/large", "No space left")
	if _, err := m.Claim(t.Context(), tenant, "notes", "alice", nodes.For{}); fault.From(err).Code != "data_folder_in_use" {
		t.Fatalf("a second use of one folder gave %v", err)
	}

	// It sleeps with a file of the folder open, crashes, and is upgraded.
	box = must(m.Wake(t.Context(), tenant, node.Wake{State: must(box.Sleep(t.Context()))(t), Pool: "notes"}, sandbox.Egress{}, nodes.For{}))(t)
	says(box, "b", "old a b")
	kill(t, box)
	m.Pools.Offer(tenant, "notes", version("new"), node.Size{})
	box = claim("alice")
	says(box, "c", "new a b c")

	asleep := must(box.Sleep(t.Context()))(t)
	if folders, bytes := m.Data.Usage(tenant, "notes"); folders != 2 || bytes == 0 {
		t.Errorf("%d folders take %d bytes", folders, bytes)
	}
	check(t, errors.Join(m.Data.Wipe(t.Context(), "other", "notes"), m.Data.Wipe(t.Context(), tenant, "another server")))
	expect(t, other, "cat /data/log", "x")
	check(t, m.Data.Wipe(t.Context(), tenant, "notes"))
	if ended := other.Ended(); ended == nil || !strings.Contains(ended.Reason, "wiped") {
		t.Errorf("a sandbox of a wiped folder ended with %v", ended)
	}
	says(claim("alice"), "d", "new d")
	if _, err := m.Wake(t.Context(), tenant, node.Wake{State: asleep, Pool: "notes"}, sandbox.Egress{}, nodes.For{}); err == nil {
		t.Error("a sandbox woke on a folder that had been wiped")
	}
}

func (s Suite) portServer(t *testing.T) {
	m := s.runtime(t)
	for _, beforeStart := range []bool{false, true} {
		server := template(sandbox.Python, "python3", "-c", fixture(t, "shout.py"), "127.0.0.1")
		server.Port, server.BeforeStart = 8000, beforeStart
		if baked := must(m.Bake(t.Context(), tenant, server, nodes.For{}))(t); baked.BeforeStart != beforeStart {
			t.Errorf("got %+v", baked)
		}
		box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
		conn := must(box.DialPort(t.Context(), server.Port))(t)
		if got := talk(conn).ask(t, "hello"); got != "HELLO" {
			t.Errorf("the port answered %q", got)
		}
		check(t, conn.Close())
		box.Destroy()
		if !strings.Contains(box.Stderr(), "listening") {
			t.Errorf("its stdout is not in its log: %q", box.Stderr())
		}
	}
}
