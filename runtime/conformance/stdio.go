package conformance

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// serve starts a server on the machine's own socket, if it has one.
func (r *rig) serve(t *testing.T, argv ...string) (running, *guest.Server) {
	m := r.start(t, "")
	check(t, m.Start(t.Context(), sandbox.Process{Argv: argv}, guest.StartOptions{Direct: r.driver.Info().DirectStdio}))
	server := guest.NewServer(m.Client, m.Stdio)
	check(t, server.Attach(t.Context()))
	return m, server
}

// unreadBytes copies a machine while bytes wait in both directions, and has borrowers read the rest.
func (s Suite) unreadBytes(t *testing.T) {
	r := s.rig(t)
	const half, read = 160 << 10, 70<<10 + 1
	sent := make([]byte, 2*half)
	must(rand.NewChaCha8([32]byte{}).Read(sent))(t)
	// It stops in the middle of its input, and leaves a process behind that has its output open.
	m, server := r.serve(t, "sh", "-c", `sleep 3600 & dd bs=40k count=4 iflag=fullblock status=none
		touch half; until [ -e go ]; do sleep 0.02; done; head -c 160k`)
	borrowed := must(server.Lend(t.Context()))(t)
	must(borrowed.Write(sent[:half]))(t)
	must(io.ReadFull(borrowed, make([]byte, read)))(t)
	sh(t, m, "until [ -e half ]; do sleep 0.02; done")
	must(borrowed.Write(sent[half:]))(t)
	check(t, borrowed.Close())
	server.Returned(read, 2*half)

	dir := filepath.Join(r.instance.DataDir, "snapshot")
	check(t, os.Mkdir(dir, 0o700))
	check(t, server.Detach(t.Context()))
	check(t, m.Quiesce(t.Context()))
	check(t, m.Snapshot(t.Context(), dir))
	for name, m := range inorder.Map(map[string]running{"source": m, "copy": r.start(t, dir)}) {
		server := guest.NewServer(m.Client, m.Stdio)
		check(t, server.Attach(t.Context()))
		borrowed := must(server.Lend(t.Context()))(t)
		sh(t, m, "touch go")
		if got := must(io.ReadAll(borrowed))(t); !bytes.Equal(got, sent[read:]) {
			t.Errorf("the %s sent %d bytes of %d, or others", name, len(got), len(sent[read:]))
		}
		<-server.Exited()
		check(t, borrowed.Close())
		check(t, m.Destroy())
		server.Finish()
	}
}

// unrulyStdio has a server try what only a socket allows, write while nobody reads, and close its output.
func (s Suite) unrulyStdio(t *testing.T) {
	r := s.rig(t)
	m, server := r.serve(t, "python3", "-c", `
import os, socket, time
try:
    out = socket.socket(fileno=os.dup(1))
    out.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 28)
    socket.send_fds(out, [b"with a descriptor "], [2])
except OSError:
    pass
os.closerange(3, 64)
os.set_blocking(1, False)
print("input blocks:", os.get_blocking(0), flush=True)
written = refused = 0
while refused < 20 and written < 1 << 26:
    try:
        written, refused = written + os.write(1, b"x" * 4096), 0
    except BlockingIOError:
        refused += 1
        time.sleep(0.01)
os.close(1)
open("written", "w").write(str(written))
time.sleep(3600)`)
	written := must(strconv.Atoi(sh(t, m, "until [ -s written ]; do sleep 0.05; done; cat written")))(t)
	if written == 0 || written > 4<<20 {
		t.Errorf("it wrote %d bytes that nobody read", written)
	}
	if got := string(must(io.ReadAll(server.Stdio()))(t)); got != "input blocks: True\n"+strings.Repeat("x", written) {
		t.Errorf("of %d bytes, %d arrived: %.60q", written, len(got), got)
	}

	// One borrower dies, and the next outlives the machine, which has input unread.
	m, server = r.serve(t, "sh", "-c", `read -r line; echo "$line"; sleep 3600`)
	check(t, must(server.Lend(t.Context()))(t).Close())
	borrowed := must(server.Lend(t.Context()))(t)
	must(io.WriteString(borrowed, "last words\nunread"))(t)
	must(io.ReadFull(borrowed, make([]byte, len("last "))))(t)
	check(t, m.Destroy())
	server.Finish()
	if got := must(io.ReadAll(borrowed))(t); string(got) != "words\n" {
		t.Errorf("the borrower read %q", got)
	}
	check(t, borrowed.Close())
}

// socketOrPipes gives the machine's own socket only to a server that works on one.
func (s Suite) socketOrPipes(t *testing.T) {
	m := s.runtime(t)
	const echo = `import os, stat, sys
for line in %s: print(stat.S_ISSOCK(os.fstat(0).st_mode), line.strip(), file=%s, flush=True)`
	for _, c := range []struct {
		in, out             string
		beforeStart, socket bool
	}{
		{"sys.stdin", "sys.stdout", false, true},
		{"sys.stdin", "sys.stdout", true, true},
		{"open('/dev/stdin')", "sys.stdout", false, false},
		{"sys.stdin", "open('/dev/stdout', 'w')", false, false},
		{"sys.stdin", "open('/dev/stdout', 'w')", true, false},
	} {
		process := sandbox.Process{Argv: []string{"python3", "-c", fmt.Sprintf(echo, c.in, c.out)}}
		box := must(m.Launch(t.Context(), tenant, sandbox.Template{Limits: runtimetest.Limits, Runtime: sandbox.Python, BeforeStart: c.beforeStart, Process: process}, nodes.For{}))(t)
		want := "False hello"
		if c.socket && m.Config.Drivers[0].Info().DirectStdio {
			want = "True hello"
		}
		if got := talk(box.Stdio()).ask(t, "hello"); got != want {
			t.Errorf("%+v: got %q, want %q", c, got, want)
		}
		box.Destroy()
	}
}
