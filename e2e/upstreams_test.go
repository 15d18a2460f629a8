package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
)

func awaitSleep(t *testing.T, tenant *instance.Tenant, server string) {
	t.Helper()
	harness.Until(t, server+" is asleep", func() bool {
		records := harness.Logs(t, tenant, server).Sandboxes
		return len(records) > 0 && records[0].State == sandboxes.Asleep
	})
}

func TestServersThatSpeakHTTPInTheirSandbox(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "ports")
	def := fromPackage("everything", "npm", "@modelcontextprotocol/server-everything", "2026.8.31")
	def["timeouts"] = object{"sleep_seconds": 1}
	def["args"], def["transport"] = []string{"streamableHttp"}, object{"type": "http", "port": 3001}
	harness.Add(t, tenant, def)
	talk := func() {
		session := harness.Connect(t, tenant.MCPURL("everything"), tenant.Key)
		contains(t, harness.Call(t, session, "echo", object{"message": "awake 🙂"}), "awake 🙂")
		awaitSleep(t, tenant, "everything")
		contains(t, harness.Call(t, session, "echo", object{"message": "woken"}), "woken")
	}
	talk()
	harness.Do(t, tenant, http.MethodPatch, "/servers/everything", object{"args": []string{"sse"}, "transport": object{"type": "sse"}}, nil)
	harness.Await(t, tenant, "everything", spec.Ready)
	talk()

	t.Log("The port that an open session speaks MCP on has no preview, even once a newer version has left it.")
	harness.Do(t, tenant, http.MethodPatch, "/servers/everything", object{"args": nil, "transport": nil, "previews": []int{3001}}, nil)
	var link previewLink
	harness.Do(t, tenant, http.MethodPost, "/sandboxes/"+harness.Logs(t, tenant, "everything").Sandboxes[0].ID+"/preview", object{"port": 3001, "path": "/sse"}, &link)
	contains(t, visit(t, http.StatusForbidden, link.URL, ""), "speaks MCP")
}

func TestRemoteServersAndDataFolders(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("h1", "Servers")

	// A remote server, added in the dashboard.
	const token = "remote-token-83c1f0a2"
	server := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "whoami"}, func(_ context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: r.Session.ID() + " " + r.Extra.Header.Get("Authorization")}}}, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{DisableLocalhostProtection: true})
	remote := world.ca.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}), "api.test")
	port := netip.MustParseAddrPort(remote.Listener.Addr().String()).Port()
	host := fmt.Sprintf("api.test:%d", port)
	harness.Do(t, tenant, http.MethodPut, "/secrets/remote", object{"value": token, "hosts": []string{host}}, nil)
	b.visit(tenant.URL + "/t/acme/new-server")
	b.fill("name", "remote")
	b.click("Remote")
	b.fill("source.url", "https://"+host+"/mcp")
	b.fillRow("source.headers", 0, "Authorization", "Bearer TOKEN")
	equal(t, "the secret to pick", await[string](b, `document.getElementsByName("secrets[0]")[0].list.options[0].value`), "remote")
	b.fillRow("secrets", 0, "remote", "", "", "TOKEN")
	b.look("new-remote-server")
	b.click("Add server")
	b.awaitBuild("Ready")
	b.look("remote-server")

	harness.Do(t, tenant, http.MethodPatch, "/servers/remote", object{"timeouts": object{"sleep_seconds": 1}}, nil)
	session := harness.Connect(t, tenant.MCPURL("remote"), tenant.Key)
	first := harness.Call(t, session, "whoami", nil)
	if contains(t, first, "Bearer "); strings.Contains(first, token) || strings.Contains(first, tenant.Key) {
		t.Errorf("a credential came back: %s", first)
	}
	awaitSleep(t, tenant, "remote")
	equal(t, "the remote session after sleep", harness.Call(t, session, "whoami", nil), first)
	if other := harness.CallGo(t, tenant.MCPURL("remote"), tenant.Key, "whoami", nil); other == first {
		t.Errorf("two clients share the remote session %s", first)
	}
	nowhere(t, running, tenant, "remote", token)
	harness.Do(t, tenant, http.MethodPost, "/servers", object{"name": "private", "source": object{"type": "remote", "url": fmt.Sprintf("https://closed.test:%d/mcp", port)}}, nil)
	contains(t, harness.Await(t, tenant, "private", spec.Failed).Error, "private")

	// A data folder for each key, through an upgrade and a crash.
	def := shell("notes")
	def["isolation"], def["data"] = "key", object{"size_mb": 16}
	harness.Add(t, tenant, def)
	var other struct{ Key string }
	harness.Do(t, tenant, http.MethodPost, "/keys", object{"name": "other"}, &other)
	as := func(key, command string) string {
		return harness.CallGo(t, tenant.MCPURL("notes"), key, "run", object{"command": command})
	}
	const read = "cat /data/note /tmp/note 2>/dev/null; echo $EDITION"
	as(tenant.Key, "echo kept >/data/note; echo lost >/tmp/note; sync /data/note /data")
	equal(t, "another key's folder", as(other.Key, read), "")
	harness.Do(t, tenant, http.MethodPatch, "/servers/notes", object{"env": object{"EDITION": "second"}}, nil)
	harness.Await(t, tenant, "notes", spec.Ready)
	equal(t, "after an upgrade", withoutReset(as(tenant.Key, read)), "kept\nsecond")
	if err := running.Kill(); err != nil {
		t.Fatal(err)
	}
	running = harness.Restart(t, running.Options)
	tenant.URL = running.URL
	harness.Await(t, tenant, "notes", spec.Ready)
	equal(t, "after a crash", withoutReset(as(tenant.Key, read)), "kept\nsecond")

	b.visit(tenant.URL + "/t/acme/servers/notes/settings")
	b.see("main", "2 data folders")
	b.look("server-data")
	b.click("Wipe the data of “notes”")
	b.click("Wipe")
	b.see("main", "Data wiped")
	equal(t, "after a wipe", withoutReset(as(tenant.Key, read)), "second")
}
