// Package e2e_test tests the real bulkhead binary from outside, as its users do.
package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/postgres/pgtest"
)

// common is the instance of the tests that don't stop or configure theirs. Each
// has its own tenant.
var common struct {
	once sync.Once
	*instance.Instance
}

func TestMain(m *testing.M) {
	status := pgtest.Run(m)
	if common.Instance != nil {
		if status != 0 {
			fmt.Printf("The common instance printed:\n%s", common.Output())
		}
		if err := errors.Join(common.Stop(), os.RemoveAll(common.DataDir)); err != nil {
			fmt.Println(err)
			status = 1
		}
	}
	os.Exit(status)
}

func newTenant(t *testing.T, slug string) *instance.Tenant {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs sandboxes")
	}
	common.once.Do(func() {
		options := harness.Options(t)
		var err error
		if common.Instance, err = instance.Start(harness.Context(t), options); err != nil {
			t.Error(err, os.RemoveAll(options.DataDir))
		}
	})
	if common.Instance == nil {
		t.Fatal("the common instance did not start")
	}
	return harness.Tenant(t, common.Instance, slug)
}

type object = map[string]any

func fromPackage(name, kind, pkg, version string) object {
	return object{"name": name, "source": object{"type": kind, "package": pkg, "version": version}, "pool": object{"warm": 0}}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.3000q lacks %q", text, part)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// refused makes a REST request that must fail with a status, and returns why.
func refused(t *testing.T, tenant *instance.Tenant, status int, method, path string, body any) string {
	t.Helper()
	err := tenant.Do(harness.Context(t), method, path, body, nil)
	refusal, ok := errors.AsType[*instance.Refusal](err)
	if !ok || refusal.Status != status {
		t.Errorf("%s %s: got %v, want status %d", method, path, err, status)
		return ""
	}
	return refusal.Detail
}

// ping returns the HTTP status of a ping, or without a session of an initialize.
func ping(t *testing.T, url, key, session string) int {
	t.Helper()
	body := `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`
	if session != "" {
		body = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	}
	response := send(t, http.MethodPost, url, key, session, body)
	if err := response.Body.Close(); err != nil {
		t.Error(err)
	}
	return response.StatusCode
}

func send(t *testing.T, method, url, key, session, body string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {session}}
	response, err := instance.HTTPClient(key).Do(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

var serveLoopback, localDatabase, onLoopback = harness.ServeLoopback, harness.LocalDatabase, harness.OnLoopback
