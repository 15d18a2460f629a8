package install

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/netguard"
	"bulkhead/runtime/sandbox"
)

func TestPythonVersionsAreOrdered(t *testing.T) {
	versions := strings.Fields("0.9 1.0.dev1 1.0a1.dev2 1.0a1 1.0b2 1.0rc1 1.0.0 1.0.post1.dev1 1.0.post1 1.0.1 1.2 1.10 2026.1 1!0.1")
	for i, a := range versions {
		for j, b := range versions {
			if IsNewer("pypi", a, b) != (i > j) {
				t.Errorf("%s and %s are out of order", a, b)
			}
		}
	}
}

func TestReleasesAreRead(t *testing.T) {
	pages := map[string]string{
		"/npm/@acme/server": `{"dist-tags":{"latest":"2.0.0"},"maintainers":[{"name":"second"},"first"]}`,
		"/pypi/owned/json":  `{"info":{"version":"3.1"},"ownership":{"roles":[{"role":"Owner","user":"first"}]}}`,
		"/simple/mirrored/": `<a href="x">mirrored-1.10.tar.gz</a><a href="x">mirrored-1.9-py3-none-any.whl</a><a href="x">mirrored-2.0rc1-py3-none-any.whl</a>`,
	}
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pages[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, pages[r.URL.Path])
	}))
	defer registry.Close()
	npm, _ := url.Parse(registry.URL + "/npm/")
	pypi, _ := url.Parse(registry.URL + "/simple/")
	in := New(nil, Registries{NPM: npm, PyPI: pypi}, sandbox.Limits{}, &netguard.Dialer{})
	for spec, want := range inorder.Map(map[string]Release{"npm @acme/server": {"2.0.0", []string{"first", "second"}}, "pypi owned": {"3.1", []string{"first"}}, "pypi mirrored": {Latest: "1.10"}, "npm gone": {}}) {
		kind, name, _ := strings.Cut(spec, " ")
		if got, err := in.Release(t.Context(), "acme", kind, name); !reflect.DeepEqual(got, want) || (err != nil) != (want.Latest == "") {
			t.Errorf("%s gave %+v, %v", spec, got, err)
		}
	}
}
