package e2e_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
)

const (
	operatorEmail    = "operator@example.com"
	operatorPassword = "a password for one test"
)

func (b *tab) createFirstAccount(running *instance.Instance) {
	b.t.Helper()
	b.visit(harness.SetupLink(b.t, running))
	b.fill("email", operatorEmail)
	b.look("setup")
	b.fill("password", operatorPassword+kb.Enter)
}

// awaitBuild waits on a server's page until its build is over.
func (b *tab) awaitBuild(want string) {
	b.t.Helper()
	if got := await[string](b, `document.querySelector("#status :not(.building)")?.innerText`); got != want {
		b.t.Fatalf("the server is %s, want %s:\n%s", got, want, b.text("main"))
	}
}

func TestBrowserFromFirstAccountToToolCall(t *testing.T) {
	running := harness.Start(t)
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("h1", "Create your first tenant")
	b.look("new-tenant")
	b.fill("slug", "acme"+kb.Enter)
	b.see("main", "No servers yet")
	b.see("#driver", "gvisor")
	b.look("servers-empty")

	b.click("Add server")
	b.fill("text", "@modelcontextprotocol/server-everything@2026.8.31")
	b.click("Continue")
	b.fill("server0.name", "everything")
	b.look("add-server")
	b.click("Add server")
	b.see("#status", "Building")
	// The page comes with one stretch of the log. Any other arrived live.
	await[bool](b, `document.querySelectorAll("#build-log span:not(:empty)").length > 1`)
	b.look("server-building")
	b.awaitBuild("Ready")
	b.see("#tools", "echo")
	b.see("#tried", "it answers")
	b.look("server")
	url := b.copied("MCP URL")
	b.click("Build")
	b.see("#dependencies", "@modelcontextprotocol/server-everything")
	b.see("#dependencies", "sha512-")
	b.look("server-build")

	b.click("Pools")
	b.see("h1", "Pools")
	b.fill("pool.warm", "3"+kb.Enter)
	b.see("main", "Pool resized")
	await[bool](b, `document.querySelector("#spare-everything").innerText.trim() === "3"`)
	b.look("pools")

	b.click("everything")
	b.click("Make my key")
	key := b.copied("API key")
	b.see("#first-call", "Waiting for your client")
	b.look("key-created")

	for language, call := range inorder.Map(harness.Clients) {
		if got := call(t, url, key, "echo", map[string]any{"message": language}); got != "Echo: "+language {
			t.Errorf("the %s client got %q", language, got)
		}
	}
	b.see("#first-call.good", "Your client called echo on everything")
	b.look("first-call")
	b.checkSnippets(url, key)

	session := harness.ConnectAwake(t, url, key)
	b.visit(running.URL + "/t/acme/servers/everything/sandboxes")
	b.see("#live", "My client")
	b.look("server-sandboxes")
	b.click("Keys")
	b.see("#keys", "just now")
	b.look("keys")
	b.click("Revoke")
	b.see("dialog[open]", "Revoke the key “My client, for everything”?")
	b.look("revoke")
	b.click("Revoke")
	b.see("main", "No keys yet")
	if _, err := instance.Call(harness.Context(t), session, "echo", map[string]any{"message": "late"}); err == nil {
		t.Error("a revoked key's session still answers")
	}
}

// checkSnippets runs the curl snippet, and reads the others as their clients would.
func (b *tab) checkSnippets(url, key string) {
	b.t.Helper()
	if got := b.copied("Claude Code snippet"); !strings.Contains(got, "--transport http everything") || !strings.Contains(got, "'"+url+"'") || !strings.Contains(got, "Bearer "+key) {
		b.t.Errorf("Claude Code: %s", got)
	}
	for client, section := range inorder.Map(map[string]string{"Claude Desktop": "mcpServers", "Cursor": "mcpServers", "VS Code": "servers"}) {
		b.click(client)
		var config map[string]map[string]json.RawMessage
		b.check(json.Unmarshal([]byte(b.copied(client+" snippet")), &config))
		if entry := string(config[section]["everything"]); !strings.Contains(entry, `"`+url+`"`) || !strings.Contains(entry, `"Bearer `+key+`"`) {
			b.t.Errorf("%s: %s", client, entry)
		}
	}
	b.click("curl")
	script := exec.CommandContext(harness.Context(b.t), "sh", "-c", b.copied("curl snippet"))
	script.Env = append(os.Environ(), "no_proxy=*")
	if output, err := script.CombinedOutput(); err != nil || !strings.Contains(string(output), `"name":"echo"`) {
		b.t.Errorf("the curl snippet: %v\n%s", err, output)
	}
}

// hostileMarkup would add an element to any page that took it for HTML.
const hostileMarkup = `</pre></textarea></code>"'><img id="injected" src="/injected"><script>document.title="injected"</script>`

// hostileServer writes MARKUP wherever a server can, and dies at once when asked to.
const hostileServer = `const markup = process.env.MARKUP;
console.error(markup, "x".repeat(300));
if (process.argv.includes("--crash")) process.exit(7);
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: markup, version: "1" } },
    "tools/list": { tools: [{ name: "greet", description: markup, inputSchema: { type: "object", title: markup } }] },
    "tools/call": { content: [{ type: "text", text: require("./greeting.js") }] },
  }[method];
  if (method === "tools/call") console.error("called with", markup);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "unknown" } }) }));
});
`

func (b *tab) seeMarkupAsText(selector string) {
	b.t.Helper()
	b.see(selector, hostileMarkup)
	if await[string](b, `String(document.querySelector("#injected") !== null)`) != "false" {
		b.t.Errorf("a server's text became markup in %s", selector)
	}
}

func TestBrowserManagesAHostileServer(t *testing.T) {
	running := harness.Start(t)
	acme := harness.Tenant(t, running, "acme")
	b := openTab(t)
	b.visit(running.URL)
	b.see("h1", "No account exists yet")
	b.look("awaiting-setup")
	b.createFirstAccount(running)
	b.see("#tenant-menu summary", "acme") // It was made on the command line.

	// A refused form keeps what was typed, and what was chosen for upload.
	upload := filepath.Join(t.TempDir(), "server.js")
	b.check(os.WriteFile(upload, []byte(hostileServer), 0o600))
	b.click("Add server")
	b.click("use the full form")
	b.look("new-server")
	b.fill("name", "Not Valid")
	b.click("Files")
	b.fill("source.command", "node server.js")
	b.fill("file.path", "greeting.js")
	b.fill("file.text", `module.exports = "hello";`)
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#upload"), []string{upload}))
	b.fillRow("args", 0, "--crash")
	b.fillRow("env", 0, "MARKUP", hostileMarkup)
	b.click("Add server")
	b.see("#field-name-note", "only lower-case letters")
	await[bool](b, `document.activeElement.name === "name"`)
	if got := b.value("env[1]"); got != hostileMarkup {
		t.Errorf("the environment came back as %q", got)
	}
	b.look("new-server-refused")
	b.fill("name", "rude"+kb.Enter)

	b.awaitBuild("Failed")
	b.see("#failure", "status 7")
	b.seeMarkupAsText("#failure .log")
	b.look("server-failed")

	b.click("Edit settings")
	b.click("Remove an argument")
	b.look("server-settings")
	b.click("Save changes")
	b.see("#status", "Ready")
	b.do(chromedp.Click(chromedp.CSS("#tools summary")))
	b.seeMarkupAsText("#tools .prose")
	b.seeMarkupAsText(".facts")
	b.look("server-hostile")

	// A sandbox and its standard error appear without a reload.
	b.click("Sandboxes")
	b.see("#live", "No sandboxes are running")
	before := harness.Connect(t, acme.MCPURL("rude"), acme.Key)
	harness.Call(t, before, "greet", nil)
	b.see("#live", "Stop")
	b.see("#stderr", "called with")
	b.seeMarkupAsText("#stderr")

	b.click("Settings")
	b.fill("file.text", `module.exports = "goodbye";`)
	b.click("Save changes")
	b.see(".facts", "Version\n3")
	b.awaitBuild("Ready")
	if old, fresh := harness.Call(t, before, "greet", nil), harness.CallGo(t, acme.MCPURL("rude"), acme.Key, "greet", nil); old != "hello" || fresh != "goodbye" {
		t.Errorf("after an edit, an open session says %q and a new one %q", old, fresh)
	}
	b.click("Sandboxes")
	await[bool](b, `document.querySelectorAll("#live tbody tr").length === 1`)
	b.click("Stop")
	b.click("Stop")
	b.see("#live", "No sandboxes are running")

	b.click("acme")
	b.click("Create a tenant")
	b.fill("slug", "other")
	b.fill("name", "Other team"+kb.Enter)
	b.see("main", "No servers yet")
	b.visit(running.URL + "/t/other/servers/rude")
	b.see("h1", "Nothing is here")
	b.look("not-found")
	b.click("Other team (other)")
	b.look("tenant-menu")
	b.click("acme")
	b.see("#servers", "rude")
	b.look("servers")

	b.click("rude")
	b.click("Settings")
	b.click("Delete")
	b.see("dialog[open]", "Delete the server “rude”?")
	b.click("Cancel")
	harness.Do(t, acme, http.MethodGet, "/servers/rude", nil, nil)
	b.click("Delete")
	b.click("Delete")
	b.see("main", "No servers yet")

	b.click(operatorEmail)
	b.click("Account")
	b.see("main", "This browser")
	b.look("sign-ins")
	b.click("Sign out everywhere")
	b.click("Sign out everywhere")
	b.see("h1", "Sign in")
	b.visit(running.URL + "/t/other/keys")
	b.fill("email", operatorEmail)
	b.fill("password", "a wrong guess"+kb.Enter)
	b.see("form", "don't match")
	b.look("sign-in")
	b.fill("password", operatorPassword+kb.Enter)
	b.see("main", "No keys yet")
	b.see("#tenant-menu summary", "Other team")
}
