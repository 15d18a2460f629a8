package releases_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/runtime/runtimetest"
)

type object = map[string]any

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWhatEachReleaseStoredOpens(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs sandboxes")
	}
	built := must(filepath.Glob(filepath.Join(runtimetest.Root(t), ".cache/releases/*/bin/bulkhead")))
	if len(built) == 0 {
		t.Fatal("no release is built: run `make releases`")
	}
	for _, binary := range built {
		t.Run(filepath.Base(filepath.Dir(filepath.Dir(binary))), func(t *testing.T) { upgradeFrom(t, binary) })
	}
}

// What is stored today has forms that no release has yet, such as a sleeping session that builds on a baked snapshot.
func TestWhatThisBuildStoresOpens(t *testing.T) {
	running := harness.Start(t)
	reopen(t, running, running.Binary)
}

func upgradeFrom(t *testing.T, binary string) {
	var today string
	images := filepath.Join(filepath.Dir(binary), "../images")
	old := harness.Start(t, func(o *instance.Options) {
		today, o.Binary = o.Binary, binary
		linkImages(t, images, filepath.Join(o.DataDir, "images"))
	})
	linkImages(t, filepath.Join(old.DataDir, "images"), images) // The next run need not build its base image.
	reopen(t, old, today)
}

// reopen fills an instance, and has the program today open that in each way.
func reopen(t *testing.T, old *instance.Instance, today string) {
	s := store(t, old)
	backup := filepath.Join(t.TempDir(), "backup")
	for _, step := range []func() error{old.Stop, func() error { _, err := old.Run(harness.Context(t), "backup", backup); return err }} {
		if err := step(); err != nil {
			t.Fatal(err)
		}
	}

	t.Run("its data folder", func(t *testing.T) {
		options := instance.Options{Binary: today, DataDir: old.DataDir}
		harness.Must(t, os.RemoveAll(filepath.Join(old.DataDir, "snapshots"))) // They are a cache.
		running := harness.Restart(t, options)
		s.check(t, running)
		// The session still runs on that release's gVisor and agent, and sleeps and wakes again on them.
		if err := running.Stop(); err != nil {
			t.Fatal(err)
		}
		if got := s.inSession(t, harness.Restart(t, options), "recall", "{}"); !strings.Contains(got, `"text":"in a session"`) {
			t.Errorf("the session after its second sleep: %.600q", got)
		}
	})
	t.Run("its backup", func(t *testing.T) {
		dir := must(os.MkdirTemp("", "bulkhead-e2e-"))
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		options := instance.Options{Binary: today, DataDir: dir}
		must((&instance.Instance{Options: options}).Run(harness.Context(t), "restore", backup))
		s.check(t, harness.Restart(t, options))
	})
	t.Run("its backup in a cluster, and that cluster's on one host", func(t *testing.T) {
		c, again := harness.StartStores(t).NewCluster(t), filepath.Join(t.TempDir(), "backup")
		must(c.Commands.Run(harness.Context(t), "restore", backup))
		harness.Must(t, c.Start(harness.Context(t)))
		must(c.Commands.Run(harness.Context(t), "backup", again))
		s.check(t, c.Commands)
		harness.Must(t, c.Stop())
		options := instance.Options{Binary: today, DataDir: harness.OpenDir(t)}
		must((&instance.Instance{Options: options}).Run(harness.Context(t), "restore", again))
		s.check(t, harness.Restart(t, options))
	})
}

func linkImages(t *testing.T, from, to string) {
	if err := os.MkdirAll(to, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, path := range must(filepath.Glob(filepath.Join(from, "base-*.erofs"))) {
		_ = os.Link(path, filepath.Join(to, filepath.Base(path))) // Without it, the image is built.
	}
}

// stored names what a release was given.
type stored struct {
	tenant                        instance.Tenant
	key, session, paused, snapped string
}

const (
	secret = "keep-the-water-out"
	// counter stays in a sandbox's memory, and adds one to a file for each SIGUSR1.
	counter = `nohup node -e 'let n = 41; process.on("SIGUSR1", () => fs.writeFileSync("count", String(++n))); fs.writeFileSync("pid", String(process.pid)); setInterval(() => {}, 1e6)' >/dev/null 2>&1 &
		until [ -s pid ]; do sleep 0.05; done`
	count = `kill -USR1 $(cat pid); until [ -s count ]; do sleep 0.05; done; cat count`
)

// store speaks only plain JSON, since today's types may have fields that a release refuses.
func store(t *testing.T, old *instance.Instance) stored {
	tenant := harness.Tenant(t, old, "acme")
	s := stored{tenant: *tenant}
	do := func(method, path string, body any) (reply struct{ ID, Key string }) {
		t.Helper()
		harness.Do(t, tenant, method, path, body, &reply)
		return reply
	}
	do(http.MethodPut, "/secrets/motto", object{"value": secret, "expose": true})
	do(http.MethodPut, "/secrets/api", object{"value": "brokered-value", "hosts": []string{"api.test:443"}})
	do(http.MethodPut, "/policy", `{"rules":[{"name":"no-forks","when":"tool == 'fork'","effect":"deny"}],
		"data_rules":[{"name":"keys","direction":"arguments","class":"credential","action":"block","except":{"detectors":["github_token"]}}]}`)
	source := object{"type": "files", "runtime": "node", "files": object{"server.js": probe.Script}, "command": []string{"node", "server.js"}}
	harness.Add(t, tenant, object{"name": "talker", "source": source, "pool": object{"warm": 0}})
	harness.Add(t, tenant, object{
		"name": "keeper", "source": source, "isolation": "key", "data": object{"size_mb": 16}, "secrets": []object{{"secret": "motto", "env": "MOTTO"}},
	})
	s.key = do(http.MethodPost, "/keys", object{"name": "agent"}).Key
	session := harness.Connect(t, tenant.MCPURL("talker"), s.key)
	s.session = session.ID()
	harness.Call(t, session, "remember", object{"text": "in a session"})
	harness.CallGo(t, tenant.MCPURL("keeper"), s.key, "remember", object{"text": "in a key's sandbox"})
	harness.CallGo(t, tenant.MCPURL("keeper"), s.key, "write", object{"path": "/data/note", "text": "in the folder"})

	s.paused = do(http.MethodPost, "/sandboxes", object{"ttl_seconds": 3600}).ID
	run(t, tenant, s.paused, counter)
	s.snapped = do(http.MethodPost, "/sandboxes/"+s.paused+"/snapshots", object{}).ID
	do(http.MethodPost, "/sandboxes/"+s.paused+"/pause", nil)
	return s
}

func run(t *testing.T, tenant *instance.Tenant, sandbox, command string) string {
	t.Helper()
	var result struct{ Stdout, Stderr string }
	harness.Do(t, tenant, http.MethodPost, "/sandboxes/"+sandbox+"/exec", object{"command": command}, &result)
	return result.Stdout + result.Stderr
}

func (s stored) inSession(t *testing.T, running *instance.Instance, tool, args string) string {
	tenant := &instance.Tenant{URL: running.URL, Slug: s.tenant.Slug}
	request := must(http.NewRequestWithContext(harness.Context(t), http.MethodPost, tenant.MCPURL("talker"), strings.NewReader(instance.Request(1, "tools/call", instance.ToolParams(tool, args)))))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {s.session}}
	response := must(instance.HTTPClient(s.key).Do(request)) //nolint:bodyclose // It is, below.
	defer func() { _ = response.Body.Close() }()
	return string(must(io.ReadAll(response.Body)))
}

func (s stored) check(t *testing.T, running *instance.Instance) {
	tenant := &instance.Tenant{URL: running.URL, Slug: s.tenant.Slug, Key: s.tenant.Key}
	has := func(what, got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("%s: %.600q lacks %q", what, got, want)
		}
	}
	inSession := func(tool, args string) string { return s.inSession(t, running, tool, args) }
	keeper := func(tool string, args object) string {
		return harness.CallGo(t, tenant.MCPURL("keeper"), s.key, tool, args)
	}
	get := func(path string) string {
		var reply json.RawMessage
		harness.Do(t, tenant, http.MethodGet, path, nil, &reply)
		return string(reply)
	}

	has("the sleeping session", inSession("recall", "{}"), `"text":"in a session"`)
	has("the rule", inSession("fork", "{}"), "no-forks")
	has("the data rule", inSession("echo", `{"text":"AKIA`+strings.Repeat("Q7", 8)+`"}`), "aws_access_key")
	has("its exemption", inSession("echo", `{"text":"ghp_`+strings.Repeat("aB3x", 9)+`"}`), "ghp_aB3x")
	for _, name := range []string{"talker", "keeper"} {
		harness.Await(t, tenant, name, "ready")
	}
	has("the key's sleeping sandbox", keeper("recall", nil), "in a key's sandbox")
	has("the data folder", keeper("read", object{"path": "/data/note"}), "in the folder")
	has("the brokered secret", get("/secrets/api"), "api.test:443")
	has("the audit trail", get("/audit?kind=call&q=In+The+Folder"), "in the folder")

	var boxes struct{ Items []struct{ ID string } }
	harness.Do(t, tenant, http.MethodGet, "/servers/keeper/sandboxes", nil, &boxes)
	harness.Do(t, tenant, http.MethodDelete, "/servers/keeper/sandboxes/"+boxes.Items[0].ID, nil, nil)
	has("the folder in a new sandbox", keeper("read", object{"path": "/data/note"}), "in the folder")
	// Only the secret's own value is masked under its name.
	has("the exposed secret in a new sandbox", keeper("env", object{"name": "MOTTO"})+keeper("echo", object{"text": secret}), "[secret motto][secret motto]")
	has("a new session", harness.CallGo(t, tenant.MCPURL("talker"), s.key, "echo", object{"text": "anew"}), "anew")

	harness.Do(t, tenant, http.MethodPost, "/sandboxes/"+s.paused+"/resume", nil, nil)
	has("the paused sandbox", run(t, tenant, s.paused, count), "42")
	var copied struct{ ID string }
	harness.Do(t, tenant, http.MethodPost, "/sandboxes", object{"snapshot": s.snapped}, &copied)
	has("a copy of the snapshot", run(t, tenant, copied.ID, count), "42")
	for _, id := range []string{s.paused, copied.ID} {
		harness.Do(t, tenant, http.MethodDelete, "/sandboxes/"+id, nil, nil)
	}
	has("the audit chain", fmt.Sprint(running.Run(harness.Context(t), "audit", "verify")), "acme: ok")
}
