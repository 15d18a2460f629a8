package e2e_test

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
)

// TestConformance runs MCP's own suite against its Go fixture, over stdio in a sandbox.
func TestConformance(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "conformance")
	fixture := filepath.Join(t.TempDir(), "fixture")
	build := exec.CommandContext(harness.Context(t), "go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", fixture, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the fixture: %v\n%s", err, output)
	}
	program, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	harness.Add(t, tenant, object{"name": "fixture", "pinning": "report", "sampling": true, "limits": object{"memory_mb": 96}, "source": object{
		"type": "files", "runtime": "binary", "command": []string{"./fixture"}, "files_base64": object{"fixture": base64.StdEncoding.EncodeToString(program)},
	}})

	// The suite can't send a key. This adds it, and leaves Host and Origin as they are.
	target, err := url.Parse(tenant.URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Host = r.In.Host
			r.Out.Header.Set("Authorization", "Bearer "+tenant.Key)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	withKey := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Or an early event closes the request's body under the proxy, which then cuts the stream.
		if err := http.NewResponseController(w).EnableFullDuplex(); err != nil {
			t.Error(err)
		}
		proxy.ServeHTTP(w, r)
	}))
	defer withKey.Close()

	modules := filepath.Join(runtimetest.Root(t), "e2e/clients/node_modules")
	suite := filepath.Join(modules, "@modelcontextprotocol/conformance")
	for revision, want := range inorder.Map(map[string]int{"2025-11-25": 30, "2026-07-28": 37}) {
		requirements, err := os.ReadFile(filepath.Join(suite, "requirements", revision+".yaml"))
		if err != nil {
			t.Fatalf("%v (make test installs it)", err)
		}
		// The suite needs Node 22, which is among its fellow packages.
		run := exec.CommandContext(harness.Context(t), filepath.Join(modules, ".bin/node"), filepath.Join(suite, "dist/index.js"),
			"server", "--url", withKey.URL+"/mcp/conformance/fixture", "--requirements", revision)
		run.Dir = t.TempDir()
		output, err := run.CombinedOutput()
		_, summary, _ := strings.Cut(string(output), "=== SUMMARY ===")
		required := regexp.MustCompile(`(?m)^server:\n((?:  - .*\n)+)`).FindSubmatch(requirements)[1]
		scenarios, passed := strings.Fields(strings.ReplaceAll(string(required), "  - ", "")), 0
		for _, scenario := range scenarios {
			if regexp.MustCompile(`(?m)^✓ ` + regexp.QuoteMeta(scenario) + `: [1-9]\d* passed, 0 failed$`).MatchString(summary) {
				passed++
			}
		}
		if t.Logf("%s: %d/%d%s", revision, passed, len(scenarios), summary); err != nil || passed != want || len(scenarios) != want {
			t.Errorf("%s: %d of %d scenarios passed, want %d: %v\n%s", revision, passed, len(scenarios), want, err, output)
		}
	}
}
