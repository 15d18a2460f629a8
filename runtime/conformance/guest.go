package conformance

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(content)
	return content
}

func (s Suite) processes(t *testing.T) {
	box := boot(t, s.runtime(t))

	t.Run("streams and status", func(t *testing.T) {
		var stdout, stderr bytes.Buffer
		input := noise(3 << 20)
		process := sandbox.Process{Argv: []string{"sh", "-c", `cat; printf %s "$GREETING" >/dev/stderr; exit 3`}, Env: map[string]string{"GREETING": "🙂 $x"}}
		exit := must(box.Exec(t.Context(), process, bytes.NewReader(input), &stdout, &stderr))(t)
		if exit.Code != 3 || !bytes.Equal(stdout.Bytes(), input) || stderr.String() != "🙂 $x" {
			t.Errorf("it %s with %d bytes of output and the error %q", exit, stdout.Len(), &stderr)
		}
		if _, exit := try(t, box, "kill -TERM $$"); exit.Signal != 15 {
			t.Errorf("a signalled process %s", exit)
		}
		_, err := box.Exec(t.Context(), sandbox.Process{Argv: []string{"no-such-program"}}, nil, nil, nil)
		if err == nil || !strings.Contains(err.Error(), "no-such-program") {
			t.Errorf("a missing program gave %v", err)
		}
	})

	t.Run("cancelling kills the children", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		printed, stdout := io.Pipe()
		result := make(chan error)
		go func() {
			_, err := box.Exec(ctx, sandbox.Process{Argv: []string{"sh", "-c", "sleep 3600 & echo $!; wait"}}, nil, stdout, nil)
			result <- err
		}()
		pid := strings.TrimSpace(must(bufio.NewReader(printed).ReadString('\n'))(t))
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		sh(t, box, "timeout 60 tail -s 0.05 -f /dev/null --pid "+pid)
	})

	t.Run("a detached process serves a loopback port", func(t *testing.T) {
		if _, err := box.DialPort(t.Context(), 8000); err == nil || !strings.Contains(err.Error(), "refused") {
			t.Errorf("a closed port gave %v", err)
		}
		listen(t, box, "127.0.0.1")
		conn := must(box.DialPort(t.Context(), 8000))(t)
		defer func() { _ = conn.Close() }()
		if got := talk(conn).ask(t, "hello"); got != "HELLO" {
			t.Errorf("the port answered %q", got)
		}
	})

	t.Run("the server is not root", func(t *testing.T) {
		expect(t, box, "id -u; id -G; pwd; echo $HOME", "1000\n1000\n/srv/server\n/home/server")
		expect(t, box, "grep CapEff /proc/self/status", "CapEff:\t0000000000000000")
		refused(t, box, "kill -KILL 1", "not permitted")
		refused(t, box, "ls /run/bulkhead/disk", "Permission denied")
		// A setuid program gains nothing, even one that root left in the overlay.
		root := sandbox.Process{Root: true, Argv: []string{"sh", "-c", `test "$(id -u)" = 0 && install -m 4755 /usr/bin/id /opt/id`}}
		if exit := must(box.Exec(t.Context(), root, nil, nil, nil))(t); !exit.OK() {
			t.Fatalf("root's process %s", exit)
		}
		expect(t, box, "/opt/id -u", "1000")
	})
}

// listen leaves a server on port 8000 that answers a line in capitals.
func listen(t *testing.T, box *nodes.Sandbox, address string) {
	t.Helper()
	check(t, box.WriteFile(t.Context(), "/tmp/shout.py", 0o644, strings.NewReader(fixture(t, "shout.py"))))
	expect(t, box, "read -r line < <(setsid python3 -S /tmp/shout.py "+address+" 2>/dev/null); echo $line", "listening")
}

func (s Suite) files(t *testing.T) {
	m := s.runtime(t)
	box, neighbour := boot(t, m), boot(t, m)
	content := noise(2<<20 + 1)
	digest := fmt.Sprintf("%x  -", sha256.Sum256(content))

	t.Run("transfer", func(t *testing.T) {
		check(t, box.WriteFile(t.Context(), "/srv/server/a/b/data", 0o750, bytes.NewReader(content)))
		expect(t, box, "stat -c '%u %a' a a/b/data; sha256sum <a/b/data", "1000 755\n1000 750\n"+digest)
		var got bytes.Buffer
		check(t, box.ReadFile(t.Context(), "/srv/server/a/b/data", &got, int64(len(content))))
		if !bytes.Equal(got.Bytes(), content) {
			t.Error("the file came back changed")
		}
		if err := box.ReadFile(t.Context(), "/srv/server/a/b/data", io.Discard, int64(len(content))-1); !errors.Is(err, guest.ErrTooLarge) {
			t.Errorf("a file over the limit gave %v", err)
		}
		if err := box.ReadFile(t.Context(), "/dev/zero", io.Discard, 1); err == nil || !strings.Contains(err.Error(), "not a regular file") {
			t.Errorf("a device gave %v", err)
		}
	})

	t.Run("only its own folders are writable, and privately", func(t *testing.T) {
		sh(t, box, "touch /srv/server/mine ~/mine /tmp/mine /dev/shm/mine")
		for _, path := range []string{"/mine", "/etc/passwd", "/usr/bin/mine", "/srv/mine", "/.bulkhead/reseed.cjs"} {
			refused(t, box, "echo >>"+path, "Permission denied")
		}
		expect(t, neighbour, "ls -A /srv/server ~ /tmp /dev/shm | grep -c mine || true", "0")
	})

	t.Run("the host's files are out of reach", func(t *testing.T) {
		secret := filepath.Join(t.TempDir(), "secret")
		check(t, os.WriteFile(secret, []byte("host"), 0o644))
		refused(t, box, "cat "+secret, "No such file")
		refused(t, box, "cat /../.."+secret, "No such file")
		sh(t, box, "ln -s "+secret+" /tmp/link")
		if err := box.ReadFile(t.Context(), "/tmp/link", io.Discard, 100); err == nil {
			t.Error("a link led to a file of the host's")
		}
	})

	t.Run("a layer holds what was written outside /tmp", func(t *testing.T) {
		sh(t, box, "ln -s a/b/data link")
		layer := must(box.SaveLayer(t.Context()))(t)
		box.Destroy()
		spec := node.Boot{Layers: []string{layer}, Limits: runtimetest.Limits}
		layered := must(m.Boot(t.Context(), tenant, spec, sandbox.Egress{}, nodes.For{}))(t)
		expect(t, layered, "sha256sum <link; ls -A /tmp; echo more >>a/b/data && rm -r a && ls", digest+"\nlink\nmine")
		if _, err := m.Boot(t.Context(), "other", spec, sandbox.Egress{}, nodes.For{}); !fault.Is(err, fault.Unavailable) || m.Cache.HasLayers("other", layer) {
			t.Errorf("another tenant's use of the layer gave %v", err)
		}
	})
}
