package e2e_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/githost"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

const buildToken = "token-that-no-layer-may-hold"

// privateHosts serves git, npm and PyPI under /private/ to whoever has buildToken, and git under /public/ to all.
func privateHosts(t *testing.T, o *outside) (*githost.Host, *registry) {
	git, r := githost.New(t), newRegistry(t)
	guarded := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if _, password, _ := request.BasicAuth(); password != buildToken && request.Header.Get("Authorization") != "Bearer "+buildToken {
				w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, request)
		})
	}
	r.change(func() { r.base = "https://" + o.host("api.test") + "/files" })
	o.routes.Handle("/public/", http.StripPrefix("/public", git))
	o.routes.Handle("/private/", guarded(http.StripPrefix("/private", git)))
	o.routes.Handle("/npm/", guarded(http.HandlerFunc(r.serveIndex)))
	o.routes.Handle("/simple/", guarded(http.HandlerFunc(r.serveIndex)))
	o.routes.Handle("/files/", guarded(http.HandlerFunc(r.serveFile)))
	return git, r
}

func dependenciesOf(t *testing.T, tenant *instance.Tenant, server string) (list []string) {
	t.Helper()
	var locked struct{ Items []servers.Package }
	harness.Do(t, tenant, http.MethodGet, "/servers/"+server+"/dependencies", nil, &locked)
	for _, p := range locked.Items {
		list = append(list, strings.TrimSpace(p.Kind+" "+p.Name+"@"+p.Version))
	}
	return list
}

func TestMoreThanAPackage(t *testing.T) {
	t.Parallel()
	o := newOutside(t)
	git, r := privateHosts(t, o)
	running, site := harness.Start(t, o.open(t)), "https://"+o.host("api.test")
	run := func(name string, test func(*testing.T, *instance.Tenant)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, harness.Tenant(t, running, name))
		})
	}
	storeToken := func(t *testing.T, tenant *instance.Tenant, value string) {
		harness.Do(t, tenant, http.MethodPut, "/secrets/token", object{"value": value, "hosts": []string{o.host("api.test")}}, nil)
	}
	edit := func(t *testing.T, tenant *instance.Tenant, patch object, want spec.Status) instance.Server {
		t.Helper()
		harness.Do(t, tenant, http.MethodPatch, "/servers/app", patch, nil)
		return harness.Await(t, tenant, "app", want)
	}

	run("git-node", func(t *testing.T, tenant *instance.Tenant) {
		publishDep(r, "1.0.0", "private")
		commit := git.Commit(t, "app", "First", map[string]string{
			"server/package.json": `{"name": "app", "bin": "built.js", "dependencies": {"dep": "^1"}, "scripts": {"build": "cp cli.js built.js"}}`,
			"server/cli.js":       "process.env.DEP = require('dep'); require('./probe.js')", "server/probe.js": probe.Script,
		})
		harness.Do(t, tenant, http.MethodPost, "/servers", object{
			"name": "app", "pool": object{"warm": 0}, "source": object{"type": "git", "url": site + "/private/app", "ref": "main", "dir": "server", "login": "token"},
			"build": object{"registries": []object{{"type": "npm", "url": site + "/npm", "secret": "token"}}},
		}, nil)
		contains(t, harness.Await(t, tenant, "app", spec.Failed).Error, "needs the secret token", o.host("api.test"))
		storeToken(t, tenant, "a-wrong-token")
		contains(t, harness.Await(t, tenant, "app", spec.Failed).Error, "refused the login")
		storeToken(t, tenant, buildToken)
		equal(t, "the version", harness.Await(t, tenant, "app", spec.Ready).ResolvedVersion, commit)
		equal(t, "the dependency", harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "env", object{"name": "DEP"}), "private")
		equal(t, "the lock", strings.Join(dependenciesOf(t, tenant, "app"), ", "), "git "+site+"/private/app@"+commit+", dep@1.0.0")

		// The branch moves on, and a new install stays at the commit. It tries to keep the login.
		git.Commit(t, "app", "Second", map[string]string{"server/cli.js": "process.exit(1)"})
		server := edit(t, tenant, object{"build": object{"run": []string{"npm run build", "{ env; cat /tmp/npmrc; } | tee kept"}}}, spec.Ready)
		equal(t, "the version", server.ResolvedVersion, commit)
		contains(t, harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "read", object{"path": "kept"}), "_authToken", "bulkhead_placeholder_")
		layers, _ := filepath.Glob(running.DataDir + "/images/layers/*/*")
		texts := [][]byte{[]byte(harness.Logs(t, tenant, "app").Build.Text), []byte(running.Output())}
		for _, layer := range layers {
			if content, err := os.ReadFile(layer); err == nil && bytes.Contains(content, []byte("built.js")) {
				texts = append(texts, content)
			}
		}
		if len(texts) < 4 || slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Contains(text, []byte(buildToken)) }) {
			t.Errorf("the token is in one of the 2 logs and %d layers, or those are too few", len(texts)-2)
		}
		contains(t, edit(t, tenant, object{"source": object{"ref": "nowhere"}}, spec.Failed).Error, "no branch, tag or commit named nowhere")
		contains(t, edit(t, tenant, object{"source": object{"login": nil}}, spec.Failed).Error, "is private")
		// Its own host is allowed to a build, but not at an address that the operator has kept closed.
		contains(t, edit(t, tenant, object{"source": object{"url": "https://" + o.host("closed.test") + "/app"}}, spec.Failed).Error, "was refused "+o.host("closed.test"))
	})

	run("git-python", func(t *testing.T, tenant *instance.Tenant) {
		r.publishWheel("pydep", "1.0", "", "", "value = 'private'")
		git.Commit(t, "pyapp", "First", map[string]string{"requirements.txt": "pydep\n", "server.py": pythonServer + "main()\n"})
		git.Git(t, "pyapp", "tag", "--annotate", "--message", "One", "v1")
		storeToken(t, tenant, buildToken)
		server := harness.Add(t, tenant, object{
			"name": "app", "pool": object{"warm": 0}, "source": object{"type": "git", "url": site + "/public/pyapp", "ref": "v1", "runtime": "python", "command": []string{"python", "server.py"}},
			"build": object{"registries": []object{{"type": "pypi", "url": site + "/simple", "secret": "token", "only": true}}},
		})
		equal(t, "the snapshot", server.SnapshotTaken, spec.SnapshotAfterStart)
		equal(t, "the dependency", harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "env", nil), "private")
		contains(t, strings.Join(dependenciesOf(t, tenant, "app"), ", "), "pydep@1.0")
	})

	run("system", func(t *testing.T, tenant *instance.Tenant) {
		def := probe.Definition("app")
		def.Pool.Warm, def.Build = 0, spec.Build{Apt: []string{"jq"}, Run: []string{"echo no room >&2; exit 3"}}
		harness.Do(t, tenant, http.MethodPost, "/servers", def, nil)
		failed := harness.Await(t, tenant, "app", spec.Failed)
		contains(t, failed.Error+failed.Stderr, "Command 1 of build.run", "exited with status 3", "no room")
		edit(t, tenant, object{"build": object{"run": []string{`jq -nj "$SUM" >answer`}, "env": object{"SUM": "6 * 7"}}}, spec.Ready)
		session := harness.Connect(t, tenant.MCPURL("app"), tenant.Key)
		equal(t, "what the command wrote", harness.Call(t, session, "read", object{"path": "answer"}), "42")
		equal(t, "writing over it", harness.Call(t, session, "write", object{"path": "answer", "text": "x"}), "ok")
		equal(t, "the build's variable", harness.Call(t, session, "env", object{"name": "SUM"}), "")
		contains(t, harness.Call(t, session, "read", object{"path": "/usr/bin/jq"}), "ELF")
		contains(t, strings.Join(dependenciesOf(t, tenant, "app"), ", "), "deb jq@1.", "deb libjq1@1.")
		contains(t, edit(t, tenant, object{"build": object{"apt": []string{"j.q"}}}, spec.Failed).Error, "Debian has no package named j.q")
	})

	run("mounts", func(t *testing.T, tenant *instance.Tenant) {
		host := t.TempDir()
		err := errors.Join(os.MkdirAll(host+"/shared/docs", 0o700), os.WriteFile(host+"/shared/docs/a.txt", []byte("copied"), 0o600), os.WriteFile(host+"/closed.txt", []byte("closed"), 0o600),
			os.Symlink("a.txt", host+"/shared/docs/inside"), os.Symlink("/etc/passwd", host+"/shared/docs/outside"), os.Symlink("../closed.txt", host+"/shared/closed"))
		if err != nil {
			t.Fatal(err)
		}
		commit := git.Commit(t, "notes", "First", map[string]string{"a.txt": "checked out"})
		def := probe.Definition("app")
		def.Pool.Warm, def.Mounts = 0, []spec.Mount{
			{Path: "/data", Files: map[string]string{"in/a.txt": "inline"}},
			{Path: "/mnt/archive", Writable: true, ArchiveBase64: base64.StdEncoding.EncodeToString(tarball("top/", map[string]string{"a.txt": "unpacked"}))},
			{Path: "/repo", Git: &spec.Repository{URL: site + "/public/notes"}},
			{Path: "/docs", Host: host + "/shared/docs"},
			{Path: "/srv/server/one.txt", Host: host + "/shared/docs/a.txt"},
		}
		contains(t, refused(t, tenant, http.StatusForbidden, http.MethodPost, "/servers", def), "not in a folder that the operator approved")
		if _, err := running.Admin(t.Context(), "folders", "approve", tenant.Slug, filepath.Dir(running.DataDir)); err == nil {
			t.Error("a folder that holds Bulkhead's data was approved")
		}
		if _, err := running.Admin(t.Context(), "folders", "approve", tenant.Slug, host+"/shared"); err != nil {
			t.Fatal(err)
		}
		refused(t, harness.Tenant(t, running, "another"), http.StatusForbidden, http.MethodPost, "/servers", def)
		equal(t, "the snapshot", harness.Add(t, tenant, def).SnapshotTaken, spec.SnapshotAfterStart)
		session := harness.Connect(t, tenant.MCPURL("app"), tenant.Key)
		for path, want := range inorder.Map(map[string]string{
			"/data/in/a.txt": "inline", "/mnt/archive/top/a.txt": "unpacked", "/repo/a.txt": "checked out", "/repo/.git/refs/heads/main": commit + "\n",
			"/docs/a.txt": "copied", "/docs/inside": "copied", "/docs/outside": "ENOENT", "one.txt": "copied",
		}) {
			equal(t, path, harness.Call(t, session, "read", object{"path": path}), want)
		}
		for path, want := range inorder.Map(map[string]string{"/data/in/a.txt": "EROFS", "/repo/new": "EROFS", "/.bulkhead-mounts/0/new": "EACCES", "/mnt/archive/top/a.txt": "ok"}) {
			equal(t, "writing "+path, harness.Call(t, session, "write", object{"path": path, "text": "changed"}), want)
		}
		equal(t, "another session's copy", harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "read", object{"path": "/mnt/archive/top/a.txt"}), "unpacked")
		contains(t, harness.Logs(t, tenant, "app").Build.Text, `Left out the link "outside"`)

		contains(t, edit(t, tenant, object{"mounts": []object{{"path": "/docs", "host": host + "/shared/closed"}}}, spec.Failed).Error, "could not be copied", "Version 1 is still serving")
		contains(t, harness.Logs(t, tenant, "app").Build.Text, "its install is reused")

		var imported struct{ Servers []instance.Server }
		harness.Do(t, tenant, http.MethodPost, "/imports", "docker run -v "+host+"/shared/docs:/docs:ro -v "+host+"/closed.txt:/closed "+o.host("closed.test")+"/image", &imported)
		if want := []spec.Mount{{Path: "/docs", Host: host + "/shared/docs"}, {Path: "/closed", Writable: true}}; len(imported.Servers) != 1 || !reflect.DeepEqual(imported.Servers[0].Mounts, want) {
			t.Errorf("an import made %+v, want the mounts %+v", imported.Servers, want)
		}
	})

	run("data", func(t *testing.T, tenant *instance.Tenant) {
		def := probe.Definition("app")
		def.Isolation, def.Data = spec.IsolationTenant, &spec.Data{SizeMB: 16}
		harness.Add(t, tenant, def)
		const path = "/servers/app/data"
		refused(t, tenant, http.StatusNotFound, http.MethodGet, path, nil)
		harness.Do(t, tenant, http.MethodPut, path, string(tarball("in/", map[string]string{"a.txt": "uploaded"})), nil)
		equal(t, "a folder that no sandbox has", download(t, tenant, path), "in/a.txt=uploaded")
		session := harness.Connect(t, tenant.MCPURL("app"), tenant.Key)
		equal(t, "the upload", harness.Call(t, session, "read", object{"path": "/data/in/a.txt"}), "uploaded")
		equal(t, "writing beside it", harness.Call(t, session, "write", object{"path": "/data/in/b.txt", "text": "written"}), "ok")
		harness.Call(t, session, "remember", object{"text": "undisturbed"})

		whole := tarball("", map[string]string{"a.txt": "lost"})
		for says, archive := range inorder.Map(map[string][]byte{
			"not inside its folder": tarball("../", map[string]string{"a.txt": ""}), "cut short": whole[:len(whole)-9],
			"more than 16 MiB": tarball("", map[string]string{"a.txt": strings.Repeat("a", 17<<20)}),
		}) {
			contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPut, path, string(archive)), says)
		}
		equal(t, "a folder in use", download(t, tenant, path), "in/a.txt=uploaded in/b.txt=written")
		equal(t, "the sandbox", harness.Call(t, session, "recall", nil), "undisturbed")
		harness.Do(t, tenant, http.MethodPut, path, string(tarball("", map[string]string{"c.txt": "again"})), nil)
		equal(t, "a replaced folder", download(t, tenant, path), "c.txt=again")
	})

	t.Run("browser", func(t *testing.T) {
		t.Parallel()
		git.Commit(t, "plain", "First", map[string]string{"server.js": probe.Script})
		attachInBrowser(t, running, site+"/public/plain")
	})
}

// download returns the files of a gzipped tar as NAME=CONTENT.
func download(t *testing.T, tenant *instance.Tenant, path string) string {
	t.Helper()
	response := send(t, http.MethodGet, tenant.URL+"/api/v1"+path, tenant.Key, "", "")
	defer func() { _ = response.Body.Close() }()
	plain, err := gzip.NewReader(response.Body)
	var files []string
	for archive := tar.NewReader(plain); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil && header.FileInfo().Mode()&fs.ModeType == 0 {
			content, _ := io.ReadAll(archive) // The next header reports a failure.
			files = append(files, header.Name+"="+string(content))
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatalf("%s: %s: %v", path, response.Status, err)
	}
	return strings.Join(files, " ")
}
