package e2e_test

import (
	"archive/tar"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/runtime/host"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

func uploadedModule(module []byte) object {
	return object{"type": "wasm", "module_base64": base64.StdEncoding.EncodeToString(module)}
}

// modules is an instance of its own, since its operator demands boundaries.
type modules struct {
	*instance.Tenant
	running *instance.Instance
	world   *outside
}

func (m modules) add(t *testing.T, def object, want spec.Status) servers.Server {
	t.Helper()
	harness.Do(t, m.Tenant, http.MethodPost, "/servers", def, nil)
	return harness.Await(t, m.Tenant, def["name"].(string), want).Server
}

func (m modules) edit(t *testing.T, server string, patch object) servers.Server {
	t.Helper()
	harness.Do(t, m.Tenant, http.MethodPatch, "/servers/"+server, patch, nil)
	return harness.Await(t, m.Tenant, server, spec.Ready).Server
}

// session returns a function that calls a tool, with arguments as names and values, and returns its text or its error.
func (m modules) session(t *testing.T, server string) func(tool string, args ...string) string {
	session := harness.Connect(t, m.MCPURL(server), m.Key)
	return func(tool string, args ...string) string {
		named := object{}
		for pair := range slices.Chunk(args, 2) {
			named[pair[0]] = pair[1]
		}
		text, err := instance.Call(harness.Context(t), session, tool, named)
		if err != nil {
			return err.Error()
		}
		return text
	}
}

func TestModules(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t), func(o *instance.Options) {
		o.ServeArgs = append(o.ServeArgs, "--firecracker-dir", t.TempDir()) // It is empty, so no microVM is offered.
	})
	m := modules{harness.Tenant(t, running, "acme"), running, world}
	t.Run("from Rust", m.fromRust)
	t.Run("from Go", m.fromGo)
	t.Run("from a registry", m.fromARegistry)
	t.Run("in the dashboard", m.inTheDashboard)
	t.Run("boundaries", m.boundaries)
}

func (m modules) fromRust(t *testing.T) {
	built := m.add(t, object{
		"name": "rust", "source": uploadedModule(runtimetest.Module(t, "rust")), "isolation": "call", "limits": object{"memory_mb": 64}, "timeouts": object{"call_seconds": 2},
		"mounts": []object{{"path": "/notes", "files": object{"a.txt": "mounted"}}},
	}, spec.Ready)
	equal(t, "the driver", built.Driver, "wasm")
	call := m.session(t, "rust")
	equal(t, "two calls", call("count")+call("count"), "11")
	equal(t, "a mounted file", call("read", "message", "/notes/a.txt"), "mounted")
	for _, path := range []string{"/etc/passwd", "/notes/../srv/server/module.wasm", "/notes/../../bulkhead-guest"} {
		contains(t, call("read", "message", path), "failed")
	}
	equal(t, "memory within the limit", call("fill", "message", "32"), fmt.Sprint(32<<20))
	contains(t, call("fill", "message", "65"), "ran out of memory", "64 MB")
	contains(t, call("trap"), "exited with status 134")
	contains(t, call("spin"), "2s")
	equal(t, "a call after those", call("echo", "message", "hi"), "Echo: hi")

	harness.Spares(t, m.Tenant, "rust", 1)
	runners := 0
	for _, pid := range runtimetest.Processes(orPanic(host.NewInstance(m.running.DataDir))) {
		if command, _ := os.ReadFile("/proc/" + pid + "/cmdline"); bytes.Contains(command, []byte("wasm\x00serve")) {
			runners++
			contains(t, string(orPanic(os.ReadFile("/proc/"+pid+"/status"))), "Uid:\t1879048191\t", "CapEff:\t0000000000000000", "Seccomp:\t2", "NoNewPrivs:\t1")
			equal(t, "the runner's interfaces", strings.Count(string(orPanic(os.ReadFile("/proc/"+pid+"/net/dev"))), "eth"), 0)
			equal(t, "the runner's files", len(orPanic(os.ReadDir("/proc/"+pid+"/root"))), 1)
			equal(t, "the runner shares the host's network", orPanic(os.Readlink("/proc/"+pid+"/ns/net")) == orPanic(os.Readlink("/proc/self/ns/net")), false)
		}
	}
	equal(t, "there is a runner", runners > 0, true)

	harness.Do(t, m.Tenant, http.MethodPut, "/policy", object{"rules": []object{{"name": "no-traps", "when": `tool == "trap"`, "effect": "deny"}}}, nil)
	contains(t, call("trap"), "no-traps")
	harness.Until(t, "the calls that reached it are audited and billed", func() bool {
		var audited any
		var usage struct {
			Calls int `json:"tool_calls"`
		}
		harness.Do(t, m.Tenant, http.MethodGet, "/audit?server=rust", nil, &audited)
		harness.Do(t, m.Tenant, http.MethodGet, "/usage", nil, &usage)
		return strings.Contains(fmt.Sprint(audited), "tool:spin") && usage.Calls == 11
	})

	var exported json.RawMessage
	harness.Do(t, m.Tenant, http.MethodGet, "/servers", nil, &exported)
	lacks(t, string(exported), "module_base64")
}

func (m modules) fromGo(t *testing.T) {
	harness.Do(t, m.Tenant, http.MethodPut, "/secrets/token", object{"value": "module-secret-31", "expose": true}, nil)
	m.add(t, object{
		"name": "go", "source": uploadedModule(runtimetest.Module(t, "go")), "isolation": "call", "args": []string{"run"}, "env": object{"GOGC": "90"},
		"secrets": []object{{"secret": "token", "env": "TOKEN"}}, "mounts": []object{{"path": "/notes", "files": object{"a.txt": "mounted"}}},
	}, spec.Ready)
	anywhere := func(call func(string, ...string) string) {
		t.Helper()
		equal(t, "what it was given", call("about"), "[module.wasm run] [GOGC=90 TOKEN=[secret token]]")
		equal(t, "a timer beside the reader", call("nap"), "woke")
		equal(t, "a mount", call("list", "path", "/notes")+call("read", "path", "/notes/a.txt")+call("last", "path", "/notes/a.txt"), "[- a.txt]mountedd")
		for _, path := range []string{"/notes/a.txt", "/notes/new", "/tmp/new"} {
			contains(t, call("write", "path", path), "failed")
		}
		contains(t, call("read", "path", "/etc/passwd"), "failed")
		contains(t, call("dial", "text", greeter(t).String()), "failed")
	}
	call := m.session(t, "go")
	anywhere(call)
	lacks(t, call("random"), call("random"))

	// One that outlives a call may have to sleep, which takes a guest.
	mounts := []object{{"path": "/notes", "files": object{"a.txt": "mounted"}}, {"path": "/work", "writable": true}}
	equal(t, "the driver", m.edit(t, "go", object{"isolation": "key", "mounts": mounts, "data": object{"size_mb": 16}, "timeouts": object{"sleep_seconds": 1}}).Driver, "gvisor")
	call = m.session(t, "go")
	anywhere(call)
	equal(t, "the data folder", call("write", "path", "/data/kept", "text", "kept")+call("link", "path", "/data/inside", "text", "kept")+call("read", "path", "/data/inside"), "writtenlinkedkept")
	equal(t, "a writable mount", call("write", "path", "/work/new"), "written")
	equal(t, "a link that leads out", call("link", "path", "/data/outside", "text", "../etc"), "linked")
	contains(t, call("read", "path", "/data/outside/passwd"), "failed")
	equal(t, "the count", call("count"), "1")
	harness.Until(t, "it sleeps", func() bool {
		var sandboxes any
		harness.Do(t, m.Tenant, http.MethodGet, "/servers/go/sandboxes", nil, &sandboxes)
		return strings.Contains(fmt.Sprint(sandboxes), "state:asleep")
	})
	equal(t, "the count after a sleep", call("count"), "2")
}

func (m modules) fromARegistry(t *testing.T) {
	images := ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))
	m.world.routes.Handle("/v2/", images)
	backDoor := httptest.NewServer(images)
	defer backDoor.Close()
	at := func(tag string) name.Reference {
		return orPanic(name.ParseReference(backDoor.Listener.Addr().String() + "/team/module:" + tag))
	}
	add := func(tag string, want spec.Status) servers.Server {
		return m.add(t, object{"name": tag, "isolation": "call", "source": object{"type": "wasm", "image": m.world.host("api.test") + "/team/module:" + tag}}, want)
	}
	artifactOf := func(module []byte) v1.Image {
		return orPanic(mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.wasm.config.v0+json"), static.NewLayer(module, "application/wasm")))
	}
	module := runtimetest.Module(t, "rust")
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	harness.Must(t, archive.WriteHeader(&tar.Header{Name: "app/server.wasm", Size: int64(len(module))}))
	orPanic(archive.Write(module))
	harness.Must(t, archive.Close())
	image := orPanic(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "wasi", Architecture: "wasm", Config: v1.Config{Entrypoint: []string{"server.wasm"}, WorkingDir: "/app"}}))
	harness.Must(t, remote.WriteIndex(at("image"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{
		Add: orPanic(mutate.AppendLayers(image, static.NewLayer(files.Bytes(), types.OCIUncompressedLayer))), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "wasi", Architecture: "wasm"}},
	})))
	harness.Must(t, remote.Write(at("artifact"), artifactOf(module)))
	harness.Must(t, remote.Write(at("library"), artifactOf([]byte("\x00asm\x01\x00\x00\x00"))))
	harness.Must(t, remote.Write(at("empty"), empty.Image))

	equal(t, "the lock", add("artifact", spec.Ready).ResolvedVersion, orPanic(artifactOf(module).Digest()).String())
	add("image", spec.Ready)
	equal(t, "both", m.session(t, "artifact")("count")+m.session(t, "image")("count"), "11")
	contains(t, add("library", spec.Failed).Error, "exports no _start")
	contains(t, add("empty", spec.Failed).Error, "holds no module")
}

func (m modules) inTheDashboard(t *testing.T) {
	file := filepath.Join(t.TempDir(), "server.wasm")
	harness.Must(t, os.WriteFile(file, runtimetest.Module(t, "rust"), 0o600))
	b := openTab(t)
	b.createFirstAccount(m.running)
	b.see("#driver", "gvisor")
	b.visit(m.URL + "/t/acme/new-server")
	b.fill("name", "uploaded")
	b.click("Wasm")
	b.choose("[name=isolation]", "call")
	b.click("Add server")
	b.see("main", "needs a file or an image")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#module"), []string{file}))
	b.look("server-form-wasm")
	b.click("Add server")
	b.awaitBuild("Ready")
	b.see("#server-driver", "wasm, with no guest")
	b.look("server-wasm")
	b.click("Settings")
	b.choose("[name=boundary]", "gvisor")
	b.click("Save changes")
	b.see("#server-driver", "gvisor, with wazero inside")

	// An export has the module and the boundary, and applies with no change.
	term := terminal{t, m.Tenant}
	text := term.run("", "export")
	contains(t, text, "module_base64", "boundary: gvisor")
	equal(t, "applying it", term.run(text, "apply", "-f", "-"), "Nothing to change.\n")
	term.run(strings.Replace(text, "boundary: gvisor", "", 1), "apply", "-f", "-", "--yes")
	equal(t, "the driver once the file has no boundary", harness.Await(t, m.Tenant, "uploaded", spec.Ready).Driver, "wasm")
}

func (m modules) boundaries(t *testing.T) {
	equal(t, "the driver", m.edit(t, "rust", object{"boundary": "gvisor"}).Driver, "gvisor")
	equal(t, "a call in gVisor", m.session(t, "rust")("count"), "1")
	unmet := m.edit(t, "rust", object{"boundary": "microvm"})
	equal(t, "the driver", unmet.Driver, "")
	contains(t, fmt.Sprint(unmet.Warnings), "no weaker boundary than microvm")
	contains(t, m.session(t, "rust")("count"), "The server accepts no weaker boundary than microvm")
	equal(t, "the driver", m.edit(t, "rust", object{"boundary": nil}).Driver, "wasm")
	contains(t, m.add(t, object{"name": "strict", "source": uploadedModule(runtimetest.Module(t, "rust")), "boundary": "microvm"}, spec.Failed).Error, "no weaker boundary than microvm")

	demand := func(boundary string) {
		file := t.TempDir() + "/guardrails.json"
		harness.Must(t, os.WriteFile(file, []byte(`{"boundary": "`+boundary+`"}`), 0o600))
		contains(t, orPanic(m.running.Admin(harness.Context(t), "guardrails", "set", file)), `"boundary":"`+boundary+`"`)
	}
	m.edit(t, "go", object{"timeouts": object{"sleep_seconds": 600}})
	kept := m.session(t, "go")
	equal(t, "the count", kept("count"), "3")
	demand("gvisor")
	equal(t, "the driver", harness.Await(t, m.Tenant, "rust", spec.Ready).Driver, "gvisor")
	demand("microvm")
	contains(t, kept("count"), "The operator now accepts no weaker boundary than microvm")
	contains(t, refused(t, m.Tenant, http.StatusServiceUnavailable, http.MethodPost, "/sandboxes", object{}), "no weaker boundary than microvm")
	demand("")
	equal(t, "the count of a sandbox that was kept asleep", kept("count"), "4")
}
