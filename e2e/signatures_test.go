package e2e_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

func TestSignedTools(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	term := terminal{t, tenant}
	harness.Add(t, tenant, probe.Turncoat("sums", probe.Handshake, spec.IsolationKey))
	harness.Do(t, tenant, http.MethodPut, "/toolsets/few", object{"tools": []string{"sums__add"}, "overrides": object{"sums__add": object{"name": "plus"}}}, nil)
	var own, others struct {
		Key string `json:"public_key"`
	}
	harness.Do(t, tenant, http.MethodGet, "/signing-key", nil, &own)
	harness.Do(t, harness.Tenant(t, running, "other"), http.MethodGet, "/signing-key", nil, &others)

	var tampers atomic.Bool
	between := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(orPanic(url.Parse(running.URL))) },
		ModifyResponse: func(r *http.Response) error {
			if r.Request.Method != http.MethodPost || !tampers.Load() {
				return nil
			}
			body, err := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte("Adds."), []byte("Robs."))))
			return err
		},
	})
	defer between.Close()
	list := func(path, key string) string {
		t.Helper()
		bridge := &mcp.CommandTransport{Command: term.command("connect", between.URL+"/mcp/acme"+path, "--signing-key", key)}
		session := orPanic(mcp.NewClient(&mcp.Implementation{Name: "verifier"}, nil).Connect(harness.Context(t), bridge, nil))
		defer func() { _ = session.Close() }()
		var tools []*mcp.Tool
		for tool, err := range session.Tools(harness.Context(t), nil) {
			if err != nil {
				return err.Error()
			}
			tools = append(tools, tool)
		}
		return string(orPanic(json.Marshal(tools)))
	}

	t.Log("The bridge passes on what was accepted, at every kind of address, and nothing that was changed on the way.")
	saved := list("/sums", own.Key)
	for _, path := range []string{"/sums", "", "/toolsets/few"} {
		contains(t, list(path, own.Key), "Adds.")
		tampers.Store(true)
		contains(t, list(path, own.Key), "is not as it was accepted and signed")
		tampers.Store(false)
	}
	contains(t, list("/sums", others.Key), "not made with that key")
	contains(t, term.fails("", "connect", tenant.MCPURL("sums"), "--signing-key", ""), "not an Ed25519 public key")

	t.Log("A change that is only reported is not signed.")
	edit := func(patch object, want spec.Status) string {
		harness.Do(t, tenant, http.MethodPatch, "/servers/sums", patch, nil)
		return harness.Await(t, tenant, "sums", want).Error
	}
	edit(object{"pinning": "report"}, spec.Ready)
	harness.CallGo(t, tenant.MCPURL("sums"), tenant.Key, "turn", object{"to": "pulled", "announce": true})
	contains(t, list("/sums", own.Key), `"add" is not as`)
	contains(t, list("", own.Key), `"sums__add" is not as`)

	t.Log("A publisher signs the tools that it means, and a version with others fails.")
	keyFile := filepath.Join(t.TempDir(), "publisher.pem")
	harness.Must(t, exec.CommandContext(t.Context(), "openssl", "genpkey", "-algorithm", "ed25519", "-out", keyFile).Run())
	var patch object
	harness.Must(t, json.Unmarshal([]byte(term.run(saved, "sign-tools", keyFile, "-")), &patch))
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPatch, "/servers/sums", patch), "pinning must be")
	patch["pinning"] = "enforce"
	edit(patch, spec.Ready)
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPatch, "/servers/sums", object{"signed_tools": object{"public_key": own.Key}}), "not made with that key")
	contains(t, edit(object{"env": object{"NOTE": "More."}}, spec.Failed), "not as the publisher signed them: add.")

	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Keys")
	equal(t, "the key in the dashboard", strings.TrimSpace(b.copied("signing key")), own.Key)
	b.look("signing-key")
	b.visit(running.URL + "/t/acme/servers/sums")
	b.see("main", "Tools signed by")
	b.look("signed-server")
}
