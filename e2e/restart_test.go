package e2e_test

import (
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers/spec"
)

func TestRestarts(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	publishDep(r, "1.0.0", "first")
	publishProbe(r, "app", object{})
	running := harness.Start(t, func(o *instance.Options) { o.Env = r.env() })
	tenant := harness.Tenant(t, running, "restarts")
	restart := func() {
		running = harness.Restart(t, running.Options)
		tenant.URL = running.URL
	}
	stalled := make(chan struct{}, 1)
	interrupt := func(method, path string, body any, stop func() error) {
		r.change(func() { r.stall = stalled })
		harness.Do(t, tenant, method, path, body, nil)
		select {
		case <-stalled:
		case <-harness.Context(t).Done():
			t.Fatal("the install never began to download")
		}
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		r.change(func() { r.stall, stalled = nil, make(chan struct{}, 1) })
	}
	servesFirst := func() {
		harness.Await(t, tenant, "app", spec.Ready)
		equal(t, "the dependency", harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "env", object{"name": "DEP"}), "first")
	}

	t.Log("A build survives kill -9, and keeps the lock that it had made.")
	harness.Add(t, tenant, probe.Definition("probe"))
	orphan := harness.ConnectAwake(t, tenant.MCPURL("probe"), tenant.Key).ID()
	interrupt(http.MethodPost, "/servers", fromPackage("app", "npm", "app", ""), running.Kill)
	publishDep(r, "1.1.0", "newer")
	restart()
	equal(t, "the killed run's session", ping(t, tenant.MCPURL("probe"), tenant.Key, orphan), http.StatusNotFound)
	if records := harness.Logs(t, tenant, "probe").Sandboxes; len(records) != 1 || !strings.Contains(records[0].EndReason, "unexpectedly") {
		t.Errorf("the killed run's records are %+v", records)
	}
	equal(t, "a server that was ready", harness.CallGo(t, tenant.MCPURL("probe"), tenant.Key, "echo", object{"text": "back"}), "back")
	servesFirst()

	t.Log("Ctrl-C leaves nothing, with a session open and a build running.")
	harness.ConnectAwake(t, tenant.MCPURL("probe"), tenant.Key)
	if len(leftovers(t, running.DataDir)) == 0 {
		t.Error("the search for leftovers doesn't see a running instance")
	}
	interrupt(http.MethodPost, "/servers/app/rebuild", nil, running.Stop)
	if left := leftovers(t, running.DataDir); len(left) > 0 {
		t.Errorf("left behind: %s", strings.Join(left, "\n"))
	}

	t.Log("Layers that are gone are made again, from the lock and from a mirror that has moved.")
	removeLayers(t, running.DataDir)
	moved := newRegistry(t)
	moved.change(func() { moved.npm, moved.files = r.npm, r.files })
	r.index.Close()
	r.downloads.Close()
	running.Env = moved.env()
	restart()
	servesFirst()
	harness.Await(t, tenant, "probe", spec.Ready)
	equal(t, "the files server", harness.CallGo(t, tenant.MCPURL("probe"), tenant.Key, "echo", object{"text": "again"}), "again")
}

// leftovers adds to the runtime's own list the processes, such as PostgreSQL's,
// that work in the data folder or name it.
func leftovers(t *testing.T, dataDir string) []string {
	name, err := host.NewInstance(dataDir)
	if err != nil {
		t.Fatal(err)
	}
	left := runtimetest.Leftovers(name)
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		command, _ := os.ReadFile(process + "/cmdline")
		dir, _ := os.Readlink(process + "/cwd")
		if strings.Contains(string(command)+dir, dataDir) {
			left = append(left, fmt.Sprintf("%s %q", process, command))
		}
	}
	return left
}

// removeLayers removes the images below the top folder, which has the shared ones.
func removeLayers(t *testing.T, dataDir string) {
	images, removed := filepath.Join(dataDir, "images"), 0
	err := filepath.WalkDir(images, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Dir(path) == images {
			return err
		}
		removed++
		return os.Remove(path)
	})
	if err != nil || removed < 2 {
		t.Fatalf("removed %d layers: %v", removed, err)
	}
}

func TestOutsideDatabase(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	config := db.Pool.Config().ConnConfig
	// The test cluster has only a Unix socket. This puts it on a port, as an outside one is.
	port := serveLoopback(t, func(client net.Conn) {
		server, err := config.DialFunc(t.Context(), "unix", "")
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	})
	address := url.URL{Scheme: "postgres", User: url.User(config.User), Host: port.String(), Path: "/" + config.Database}
	running := harness.Start(t, func(o *instance.Options) { o.Args = []string{"--database-url", address.String()} })
	tenant := harness.Tenant(t, running, "outside")
	harness.Add(t, tenant, probe.Definition("probe"))
	equal(t, "a call", harness.CallGo(t, tenant.MCPURL("probe"), tenant.Key, "echo", object{"text": "hi"}), "hi")

	var stored string
	if err := db.Pool.QueryRow(t.Context(), "SELECT name FROM servers").Scan(&stored); err != nil || stored != "probe" {
		t.Errorf("the outside database has %q, %v", stored, err)
	}
	err := filepath.WalkDir(running.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "PG_VERSION" {
			return fmt.Errorf("a cluster was made at %s", path)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
