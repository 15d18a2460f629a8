package e2e_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"bulkhead/catalog/bundle/bundletest"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// staticImage returns a function that makes images with no shell, whose top layer holds a motto.
func staticImage(t *testing.T) func(motto string) v1.Image {
	root := t.TempDir()
	build := exec.CommandContext(harness.Context(t), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", root+"/usr/bin/static", "./testdata/static")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	layer := func(kind types.MediaType, flags string, paths ...string) v1.Layer {
		archive := exec.CommandContext(t.Context(), "tar", append([]string{flags, "--mode=755", "-C", root}, paths...)...)
		return static.NewLayer(orPanic(archive.Output()), kind)
	}
	program := layer(types.OCILayer, "-cz", "usr")
	return func(motto string) v1.Image {
		if err := os.WriteFile(filepath.Join(root, "motto"), []byte(motto), 0o644); err != nil {
			t.Fatal(err)
		}
		image := orPanic(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{
			Entrypoint: []string{"static"}, Cmd: []string{"usual"}, Env: []string{"COLOUR=red", "PATH=/usr/bin"}, User: "4321", WorkingDir: "/app",
		}}))
		return orPanic(mutate.AppendLayers(image, program, layer(types.OCIUncompressedLayer, "-c", "--transform=s,^,app/,", "motto")))
	}
}

func TestImagesAndBundles(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")
	add := func(t *testing.T, def object, want spec.Status) servers.Server {
		def["pool"] = object{"warm": 0}
		harness.Do(t, tenant, http.MethodPost, "/servers", def, nil)
		return harness.Await(t, tenant, def["name"].(string), want).Server
	}
	rebuild := func(t *testing.T, server string, want spec.Status) servers.Server {
		harness.Do(t, tenant, http.MethodPost, "/servers/"+server+"/rebuild", nil, nil)
		return harness.Await(t, tenant, server, want).Server
	}
	call := func(t *testing.T, server, tool string, args object) string {
		return harness.Call(t, harness.Connect(t, tenant.MCPURL(server), tenant.Key), tool, args)
	}

	t.Run("a private image", func(t *testing.T) {
		const password = "pull-7c1e5a90"
		images := ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)))
		world.routes.HandleFunc("/v2/", func(w http.ResponseWriter, r *http.Request) {
			if _, given, _ := r.BasicAuth(); given != password {
				w.Header().Set("WWW-Authenticate", `Basic realm="images"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			images.ServeHTTP(w, r)
		})
		backDoor := httptest.NewServer(images)
		defer backDoor.Close()
		imageOf := staticImage(t)
		push := func(image v1.Image) {
			platform := &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
			index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: empty.Image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "windows"}}},
				mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
			if err := remote.WriteIndex(orPanic(name.ParseReference(backDoor.Listener.Addr().String()+"/team/static:1")), index); err != nil {
				t.Fatal(err)
			}
		}
		first := imageOf("first")
		push(first)
		source := object{"type": "oci", "image": world.host("api.test") + "/team/static:1"}
		contains(t, add(t, object{"name": "image", "source": source}, spec.Failed).Error, "refused", "source.login")

		edit := func(patch object, want spec.Status) servers.Server {
			harness.Do(t, tenant, http.MethodPatch, "/servers/image", patch, nil)
			return harness.Await(t, tenant, "image", want).Server
		}
		harness.Do(t, tenant, http.MethodPut, "/secrets/pull", object{"value": "bot:" + password, "hosts": []string{world.host("api.test")}}, nil)
		contains(t, edit(object{"source": object{"login": "pull", "image": world.host("other.test") + "/team/static:1"}}, spec.Failed).Error, "needs the secret pull")
		equal(t, "what a registry that the secret is not for got", world.take("other.test"), "no request")
		equal(t, "the lock", edit(object{"source": source}, spec.Ready).ResolvedVersion, orPanic(first.Digest()).String())
		equal(t, "the start", call(t, "image", "about", nil), "[usual] as 4321 in /app, red, first")

		push(imageOf("second"))
		edit(object{"args": []string{"own"}, "env": object{"COLOUR": "blue"}, "subprocesses": false}, spec.Ready)
		rebuild(t, "image", spec.Ready)
		equal(t, "the start after the tag moved", call(t, "image", "about", nil), "[own] as 4321 in /app, blue, first")
		edit(object{"mounts": []object{{"path": "/app", "files": object{"motto": "mounted"}}}}, spec.Ready)
		equal(t, "the start with a mount", call(t, "image", "about", nil), "[own] as 4321 in /app, blue, mounted")
		nowhere(t, running, tenant, "image", password)
	})

	t.Run("bundles", func(t *testing.T) {
		const manifest = `{"manifest_version":"0.3","name":"probe","version":"1.2.3","user_config":{"mode":{"default":"usual"},"key":{"sensitive":true}},
			"server":{"type":"node","mcp_config":{"command":"node","args":["${__dirname}/server/index.js","${user_config.mode}","--key=${user_config.key}"]}}}`
		var served atomic.Pointer[[]byte]
		data := bundletest.Zip("manifest.json", manifest, "server/index.js", probe.Script)
		served.Store(&data)
		world.routes.HandleFunc("/probe.mcpb", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(*served.Load()) })

		harness.Do(t, tenant, http.MethodPut, "/secrets/key", object{"value": "real", "hosts": []string{world.host("api.test")}}, nil)
		uploaded := object{"type": "mcpb", "bundle_base64": base64.StdEncoding.EncodeToString(data), "config": object{"key": "{key}"}}
		server := add(t, object{"name": "uploaded", "source": uploaded, "secrets": []object{{"secret": "key", "arg": "{key}"}}}, spec.Ready)
		equal(t, "the version and the snapshot", server.ResolvedVersion+" "+server.SnapshotTaken, "1.2.3 after-start")
		contains(t, call(t, "uploaded", "about", nil), `"args":["usual","--key=bulkhead_placeholder_`)

		address := "https://" + world.host("api.test") + "/probe.mcpb"
		contains(t, add(t, object{"name": "wrong", "source": object{"type": "mcpb", "url": address, "sha256": strings.Repeat("0", 64)}}, spec.Failed).Error, fmt.Sprintf("%x", sha256.Sum256(data)))
		add(t, object{"name": "fetched", "source": object{"type": "mcpb", "url": address}}, spec.Ready)
		served.Store(new(bundletest.Zip("manifest.json", manifest, "server/index.js", "")))
		contains(t, rebuild(t, "fetched", spec.Failed).Error, "differs from the lock")
		equal(t, "the version that serves on", call(t, "fetched", "echo", object{"text": "hi"}), "hi")
	})
}
