package e2e_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
)

// registry stands in for both npm's and PyPI's, so that tests can change what it
// serves. Its files come from another port, as PyPI's come from another host.
type registry struct {
	index, downloads *httptest.Server
	// base, if set, is where its pages say that the files are.
	base string

	mu    sync.Mutex
	npm   map[string][]object // manifests by name, oldest first
	pypi  map[string][]string // file names by project
	files map[string][]byte
	// attested has the attestations of files, by their names.
	attested map[string][]byte
	// stall, if set, is told of each download, which then hangs.
	stall chan struct{}
}

func newRegistry(t *testing.T) *registry {
	r := &registry{npm: map[string][]object{}, pypi: map[string][]string{}, files: map[string][]byte{}, attested: map[string][]byte{}}
	r.index, r.downloads = httptest.NewServer(http.HandlerFunc(r.serveIndex)), httptest.NewServer(http.HandlerFunc(r.serveFile))
	t.Cleanup(r.index.Close)
	t.Cleanup(r.downloads.Close)
	return r
}

func (r *registry) env() []string {
	return []string{"npm_config_registry=" + r.index.URL + "/npm/", "PIP_INDEX_URL=" + r.index.URL + "/simple/", "PIP_CONFIG_FILE=/dev/null"}
}

func (r *registry) link(file string) string {
	return cmp.Or(r.base, strings.Replace(r.downloads.URL, "127.0.0.1", "files.localhost", 1)) + "/" + file
}

func (r *registry) change(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply()
}

func (r *registry) serveIndex(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := path.Base(request.URL.Path)
	switch {
	case strings.HasPrefix(request.URL.Path, "/npm/-/npm/v1/attestations/"):
		_, _ = w.Write(r.attested[strings.Replace(name, "@", "-", 1)+".tgz"])
	case strings.HasPrefix(request.URL.Path, "/integrity/"):
		_, _ = w.Write(r.attested[name])
	case strings.HasPrefix(request.URL.Path, "/npm/") && r.npm[name] != nil:
		versions, times, latest := object{}, object{}, ""
		for _, manifest := range r.npm[name] {
			latest = manifest["version"].(string)
			file := name + "-" + latest + ".tgz"
			hash, listed := sha512.Sum512(r.files[file]), maps.Clone(manifest)
			listed["dist"] = object{"tarball": r.link(file), "integrity": "sha512-" + base64.StdEncoding.EncodeToString(hash[:])}
			if r.attested[file] != nil {
				listed["dist"].(object)["attestations"] = object{"url": "https://elsewhere.invalid/"}
			}
			versions[latest], times[latest] = listed, cmp.Or[any](manifest["released"], "2020-01-01T00:00:00Z")
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object{"name": name, "dist-tags": object{"latest": latest}, "versions": versions, "time": times, "maintainers": versions[latest].(object)["maintainers"]})
	case strings.HasPrefix(request.URL.Path, "/simple/") && r.pypi[name] != nil:
		w.Header().Set("Content-Type", "text/html")
		for _, file := range r.pypi[name] {
			attested := map[bool]string{true: ` data-provenance="/integrity/` + file + `"`}[r.attested[file] != nil]
			_, _ = fmt.Fprintf(w, `<a href="%s#sha256=%x"%s>%s</a>`, r.link(file), sha256.Sum256(r.files[file]), attested, file)
		}
	default:
		http.NotFound(w, request)
	}
}

func (r *registry) serveFile(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	data, stall := r.files[path.Base(request.URL.Path)], r.stall
	r.mu.Unlock()
	if stall != nil {
		select {
		case stall <- struct{}{}:
		default:
		}
		<-request.Context().Done()
		return
	}
	_, _ = w.Write(data)
}

// publishNPM adds a version, or replaces its content and its hash.
func (r *registry) publishNPM(name, version string, fields object, files map[string]string) {
	manifest := object{"name": name, "version": version}
	maps.Copy(manifest, fields)
	encoded, _ := json.Marshal(manifest)
	contents := map[string]string{"package.json": string(encoded)}
	maps.Copy(contents, files)
	r.change(func() {
		if file := name + "-" + version + ".tgz"; r.put(file, tarball("package/", contents)) {
			r.npm[name] = append(r.npm[name], manifest)
		}
	})
}

// publishWheel adds a version of a one-module project, or replaces it.
func (r *registry) publishWheel(name, version, metadata, entryPoints, module string) {
	r.publishPython(name, fmt.Sprintf("%s-%s-py3-none-any.whl", name, version), wheel(name, version, metadata, entryPoints, module))
}

// publishSource adds a source distribution whose own build backend yields a wheel.
func (r *registry) publishSource(name, version, module string) {
	built := fmt.Sprintf("%s-%s-py3-none-any.whl", name, version)
	r.publishPython(name, name+"-"+version+".tar.gz", tarball(name+"-"+version+"/", map[string]string{
		"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		"backend.py":     fmt.Sprintf("import shutil\ndef build_wheel(folder, *_, **__):\n    shutil.copy(%[1]q, folder)\n    return %[1]q\n", built),
		built:            string(wheel(name, version, "", "", module)),
	}))
}

func (r *registry) publishPython(name, file string, data []byte) {
	r.change(func() {
		if r.put(file, data) {
			r.pypi[name] = append(r.pypi[name], file)
		}
	})
}

func (r *registry) put(file string, data []byte) (isNew bool) {
	isNew = r.files[file] == nil
	r.files[file] = data
	return isNew
}

// Writes to a buffer can't fail, so tarball and wheel check none.
func tarball(prefix string, files map[string]string) []byte {
	var buffer bytes.Buffer
	compressed := gzip.NewWriter(&buffer)
	archive := tar.NewWriter(compressed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = archive.WriteHeader(&tar.Header{Name: prefix + name, Mode: 0o755, Size: int64(len(files[name]))})
		_, _ = archive.Write([]byte(files[name]))
	}
	_, _ = archive.Close(), compressed.Close()
	return buffer.Bytes()
}

func wheel(name, version, metadata, entryPoints, module string) []byte {
	info := name + "-" + version + ".dist-info/"
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for _, file := range [][2]string{
		{name + ".py", module},
		{info + "METADATA", fmt.Sprintf("Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s\n", name, version, metadata)},
		{info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"},
		{info + "entry_points.txt", "[console_scripts]\n" + entryPoints},
		{info + "RECORD", ""},
	} {
		entry, _ := archive.Create(file[0])
		_, _ = entry.Write([]byte(file[1]))
	}
	_ = archive.Close()
	return buffer.Bytes()
}
