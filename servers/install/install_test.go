package install

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/internal/netguard"
	"bulkhead/runtime/sandbox"
)

func TestHostRegistries(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(strings.ToLower(name), "npm_config_") || strings.HasPrefix(name, "PIP_") {
			t.Setenv(name, "")
		}
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("MIRROR", "npm.example.test")
	t.Setenv("PIP_CONFIG_FILE", filepath.Join(home, "pip.conf"))
	err := errors.Join(
		os.WriteFile(filepath.Join(home, ".npmrc"), []byte("; comment\nregistry = \"https://me:secret@${MIRROR}/all\"\n@acme:registry=http://localhost:4873\n"), 0o600),
		os.WriteFile(filepath.Join(home, "pip.conf"), []byte("[install]\n  timeout = 60\n  index_url = https://b.example.test/simple\r\n[global]\nindex-url = https://a.example.test\nextra-index-url =\n  https://c.example.test\n  # an old one\n  https://d.example.test\n"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	r, err := HostRegistries()
	const want = "https://npm.example.test/all/ http://registry.localhost:4873/ https://b.example.test/simple/ [https://c.example.test/ https://d.example.test/] <nil>"
	if got := fmt.Sprint(r.NPM, r.NPMScopes["@acme"], r.PyPI, r.PyPIExtra, err); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	if err := os.WriteFile(filepath.Join(home, "pip.conf"), []byte("[global secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := HostRegistries(); err == nil || !strings.Contains(err.Error(), "pip.conf") || strings.Contains(err.Error(), "secret") {
		t.Errorf("a broken file: %v", err)
	}

	t.Setenv("NPM_CONFIG_REGISTRY", "ftp://me:secret@example.test")
	if _, err := HostRegistries(); err == nil || !strings.Contains(err.Error(), "npm registry") || strings.Contains(err.Error(), "secret") {
		t.Errorf("a bad address in the environment: %v", err)
	}
}

func TestDownloadHostsComeFromTheIndex(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/simple/a/":
			_, _ = fmt.Fprint(w, `<a href="https://Files.example.test/a.whl#x">a</a> <a href="file:///a">a</a> <a href="../../own.whl">a</a>`)
		case "/own.whl":
			http.Redirect(w, r, "https://storage.example.test:8443/x", http.StatusFound)
		case "/simple/private/":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	index, err := parseRegistry(server.URL + "/simple")
	if err != nil {
		t.Fatal(err)
	}
	client, hosts := newIndexClient(nil, &netguard.Dialer{}), hostSet{}
	err = client.pypiProject(t.Context(), index, "a", hosts)
	if want := []string{"files.example.test:443", index.Host, "storage.example.test:8443"}; err != nil || !slices.Equal(hosts.list(), want) {
		t.Errorf("got %v, %v; want %v", hosts.list(), err, want)
	}
	if err := client.pypiProject(t.Context(), index, "b", hosts); !errors.Is(err, errNotListed) {
		t.Errorf("an unknown project: %v", err)
	}
	if err := client.pypiProject(t.Context(), index, "private", hosts); err == nil || !strings.Contains(err.Error(), "build.registries") {
		t.Errorf("a private project: %v", err)
	}
}

func TestOnlyHashedRegistryPackagesAreLocked(t *testing.T) {
	for entry, want := range inorder.Map(map[string]string{
		`{"version":"1.0.0","integrity":"sha512-b","engines":["node"]}`: "[@s/b@1.0.0 a@2.0.0] <nil>",
		`{"name":"real","version":"1.0.0","inBundle":true}`:             "[a@2.0.0 real@1.0.0] <nil>",
		`{"version":"1.0.0"}`: "no hash for @s/b@1.0.0",
		`{"version":"1.0.0","integrity":"x","resolved":"git+ssh://host"}`: "not from the registry",
	}) {
		document := []byte(`{"packages":{"":{},"node_modules/a":{"version":"2.0.0","integrity":"sha512-a"},"node_modules/a/node_modules/@s/b":` + entry + `}}`)
		tree, err := parseNPMTree(document)
		if err != nil {
			t.Fatal(err)
		}
		lock, err := tree.lock("a", document)
		if got := fmt.Sprint(lock.Packages, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", entry, got, want)
		}
	}
}

func TestNewerNode(t *testing.T) {
	offered := []string{"18.20.0", "20.19.0", "20.20.1", "21.7.0", "22.1.0", "22.12.0", "23.0.0", "24.0.0", "26.0.0-rc.1"}
	for engines, want := range inorder.Map(map[string]string{
		">=18": "runs", "*": "runs", "": "runs", "nonsense": "runs", "^18 || ^20.10": "runs",
		">=20.20": "20.20.1", ">= 21": "22.12.0", "^22.1 || >=24": "22.12.0", "23.x": "23.0.0", ">=25": "", "<20": "",
	}) {
		tree := npmTree{
			"node_modules/a": {Engines: fmt.Appendf(nil, `{"node":%q}`, engines)},
			"node_modules/b": {Engines: []byte(`{"node":">=99"}`), Optional: true},
		}
		got := "runs"
		if !tree.runsOn("v20.19.2") {
			got = tree.newerNode("v20.19.2", offered)
		}
		if got != want {
			t.Errorf("engines %q: got %q, want %q", engines, got, want)
		}
	}
}

func TestCompareInstalls(t *testing.T) {
	first := []string{"a@1", "b@1"}
	if got := compareInstalls(first, []string{"a@1", "c@1"}); got != "b@1 is missing; c@1 is new" {
		t.Errorf("got %q", got)
	}
	if got := compareInstalls(first, first) + compareInstalls(nil, first); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestInterpreterFlags(t *testing.T) {
	for _, c := range []struct {
		head, program string
		runtime       sandbox.Runtime
		want          string
	}{
		{"#!/usr/bin/env node\r\n", "cli", sandbox.Node, "[] true"},
		{"#!/usr/bin/env -S node --no-warnings\nx", "cli", sandbox.Node, "[--no-warnings] true"},
		{"import x", "cli.mjs", sandbox.Node, "[] true"},
		{"#!/bin/sh\nnode x", "cli.js", sandbox.Node, "[] false"},
		{"\x7fELF", "cli", sandbox.Node, "[] false"},
		{"#!/srv/server/venv/bin/python3.13\n", "cli", sandbox.Python, "[] true"},
	} {
		if got := fmt.Sprint(interpreterFlags(c.head, c.program, c.runtime)); got != c.want {
			t.Errorf("%q: got %s, want %s", c.head, got, c.want)
		}
	}
}

// FuzzPipReport checks that a report, which build code can write, can't add an
// option or a line to the requirements file.
func FuzzPipReport(f *testing.F) {
	for _, version := range []string{`1.0`, `1.0\n--index-url x`, `1 --no-binary`} {
		f.Add(`{"install":[{"metadata":{"name":"A","version":"` + version + `"},"download_info":{"archive_info":{"hashes":{"sha256":"` + strings.Repeat("0", 64) + `"}}}}]}`)
	}
	f.Fuzz(func(t *testing.T, report string) {
		lock, err := parsePipReport([]byte(report), "a")
		if err == nil && len(lock.Packages) == 0 {
			t.Fatal("an empty lock")
		}
		for _, p := range lock.Packages {
			if strings.ContainsAny(p.Name+p.Version+p.Hash, " \t\r\n\\#;@$\x00") || strings.HasPrefix(p.Name, "-") {
				t.Fatalf("locked %q", p)
			}
		}
	})
}
