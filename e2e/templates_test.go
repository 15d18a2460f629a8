package e2e_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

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
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/servers/spec"
)

func awaitTemplate(t *testing.T, tenant *instance.Tenant, name string, want spec.Status) (built templates.Template) {
	t.Helper()
	harness.Until(t, name+" is built", func() bool {
		built = templates.Template{}
		harness.Do(t, tenant, http.MethodGet, "/templates/"+name, nil, &built)
		return built.Status != spec.Building
	})
	if built.Status != want {
		t.Fatalf("%s is %s: %+v\n%s", name, built.Status, built.Failure, built.Log)
	}
	return built
}

func TestTemplates(t *testing.T) {
	t.Parallel()
	world, packages := newOutside(t), newRegistry(t)
	// Bulkhead learns a mirror's download hosts from these two.
	packages.publishWheel("pip", "1.0", "", "", "")
	packages.publishNPM("ms", "1.0.0", object{}, map[string]string{})
	packages.publishWheel("greeter", "1.0", "", "", "WORD = 'from pip'\n")
	packages.publishWheel("later", "1.0", "", "", "WORD = 'from uv'\n")
	packages.publishNPM("shouter", "1.0.0", object{"bin": "index.js"}, map[string]string{"index.js": "#!/usr/bin/env node\nconsole.log('from npm')"})
	running := harness.Start(t, world.open(t), func(o *instance.Options) { o.Env = append(o.Env, packages.env()...) })
	tenant := harness.Tenant(t, running, "acme")
	definition := object{
		"name": "tools", "pip": []string{"greeter"}, "npm": []string{"shouter"}, "env": object{"COLOUR": "red"}, "limits": object{"memory_mb": 512},
		"run": []string{"echo $COLOUR >built", "curl -sSf https://" + world.host("api.test") + " >/opt/fetched"},
	}
	harness.Do(t, tenant, http.MethodPost, "/templates", definition, nil)
	contains(t, refused(t, tenant, http.StatusConflict, http.MethodPost, "/sandboxes", object{"template": "tools"}), "still being built")
	contains(t, awaitTemplate(t, tenant, "tools", spec.Failed).Failure.Reason, "Command 2 of run", world.host("api.test"))
	definition["allow"] = []string{world.host("api.test")}
	harness.Do(t, tenant, http.MethodPut, "/templates/tools", definition, nil)
	contains(t, awaitTemplate(t, tenant, "tools", spec.Ready).Log, "Successfully installed greeter")
	const use, made = `python -c 'import greeter; print(greeter.WORD)'; shouter; cat built /opt/fetched; echo $COLOUR`, "from pip\nfrom npm\nred\nreached with red"
	m := newMachine(t, tenant, object{"template": "tools", "egress": object{"allow": []string{"@packages"}}})
	equal(t, "what it has", fmt.Sprint(m.sh(use), m.get().Limits.MemoryMB), made+"512")
	equal(t, "uv's install", m.sh(`uv pip install --quiet --system later; python -c 'import later; print(later.WORD)'`), "from uv")
	equal(t, "the build's hosts", fmt.Sprint(m.exec(object{"command": "curl https://" + world.host("api.test")}).Hosts), "["+world.host("api.test")+"]")
	refused(t, harness.Tenant(t, running, "other"), http.StatusUnprocessableEntity, http.MethodPost, "/sandboxes", object{"template": "tools"})

	t.Log("In the dashboard.")
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Sandboxes")
	b.click("Create a sandbox")
	b.choose("[name=snapshot]", "template:tools")
	b.click("Create sandbox")
	b.see("#details", "tools")
	labelled := newMachine(t, tenant, object{"template": "tools", "on_ttl": "pause", "metadata": object{"team": "<b>search</b>"}})
	b.visit(running.URL + "/t/acme/sandboxes/" + labelled.id)
	b.see("#details", "team: <b>search</b>")
	b.look("sandbox-details")
	labelled.do(http.MethodDelete, "", nil, nil)

	t.Log("A failed build leaves the last one serving, and lost layers are built again.")
	harness.Do(t, tenant, http.MethodPut, "/templates/tools", object{"run": []string{"false"}}, nil)
	equal(t, "usable", awaitTemplate(t, tenant, "tools", spec.Failed).Usable, true)
	harness.Must(t, running.Stop())
	layers, _ := filepath.Glob(filepath.Join(running.DataDir, "images/layers/*/*"))
	equal(t, "the layers", len(layers), 1)
	harness.Must(t, os.Remove(layers[0]))
	tenant.URL = harness.Restart(t, running.Options).URL
	awaitTemplate(t, tenant, "tools", spec.Ready)
	again := newMachine(t, tenant, object{"template": "tools"})
	equal(t, "what it has again", again.sh(use), made)
	again.do(http.MethodDelete, "", nil, nil)

	t.Log("A server that is made from one of its sandboxes outlives it.")
	harness.Do(t, tenant, http.MethodDelete, "/templates/tools", nil, nil)
	m.do(http.MethodPut, "/files?path=probe.js", probe.Script, nil)
	var snapshot ondemand.Snapshot
	m.do(http.MethodPost, "/snapshots", nil, &snapshot)
	m.do(http.MethodDelete, "", nil, nil)
	command := []string{"sh", "-ec", `test "$(shouter) $COLOUR" = "from npm red"; python -c 'import greeter, later'; touch mine; exec node probe.js`}
	harness.Add(t, tenant, object{"name": "promoted", "source": object{"type": "snapshot", "snapshot": snapshot.ID, "command": command}, "pool": object{"warm": 0}})

	t.Log("From an image, which has sh and no bash.")
	images := ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))
	world.routes.Handle("/v2/", images)
	backDoor := httptest.NewServer(images)
	defer backDoor.Close()
	files := orPanic(exec.CommandContext(t.Context(), "sh", "-c", `tar -chP --transform='s,^/,,;s,dash$,sh,' /bin/dash $(ldd /bin/dash | grep -o '/[^ ]*')`).Output())
	bare := orPanic(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: []string{"PATH=/bin", "FLAVOUR=plain"}}}))
	for tag, image := range inorder.Map(map[string]v1.Image{"shell": orPanic(mutate.AppendLayers(bare, static.NewLayer(files, types.OCIUncompressedLayer))), "empty": bare}) {
		harness.Must(t, remote.Write(orPanic(name.ParseReference(backDoor.Listener.Addr().String()+"/own:"+tag)), image))
		harness.Do(t, tenant, http.MethodPost, "/templates", object{"name": tag, "image": world.host("api.test") + "/own:" + tag}, nil)
	}
	contains(t, awaitTemplate(t, tenant, "empty", spec.Failed).Failure.Reason, "Neither bash nor sh")
	harness.Until(t, "it has a warm copy", func() bool { return awaitTemplate(t, tenant, "shell", spec.Ready).Spares == 1 })
	contains(t, newMachine(t, tenant, object{"template": "shell"}).sh("echo $0 $PWD $FLAVOUR; uv --version"), "sh /workspace plain\nuv 0.")

	for body, why := range inorder.Map(map[string]string{
		`{"name":"base"}`: "built in", `{"name":"a","image":"b","pip":["c"]}`: "used as it is", `{"name":"a","apt":["-x"]}`: "Debian package", `{"name":"a","run":[""]}`: "not empty", `{"name":"a","warm":-1}`: "warm",
	}) {
		contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPost, "/templates", body), why)
	}
	agent, _ := withKey(t, tenant, object{"scopes": []string{"sandbox:create"}})
	harness.Do(t, agent, http.MethodGet, "/templates/shell", nil, nil)
	refused(t, agent, http.StatusForbidden, http.MethodDelete, "/templates/shell", nil)
}
