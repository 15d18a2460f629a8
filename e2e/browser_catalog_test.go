package e2e_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"bulkhead/catalog/bundle/bundletest"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/secrets"
	"bulkhead/servers/spec"
)

func TestBrowserInstallsAndImports(t *testing.T) {
	// These names lead to loopback, which is refused before any connection.
	running := harness.Start(t, func(options *instance.Options) {
		for _, name := range []string{"one.test", "two.test", "four.test", "slack.com"} {
			options.ServeArgs = append(options.ServeArgs, "--egress-resolve", name+"=127.0.0.1")
		}
	})
	acme := harness.Tenant(t, running, "acme")
	admin := func(args ...string) string {
		t.Helper()
		printed, err := running.Admin(harness.Context(t), append([]string{"catalog"}, args...)...)
		if err != nil {
			t.Fatal(err)
		}
		return printed
	}
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"servers":[{"server":{"name":"test.acme/wiki","description":"<b>Reads</b> the wiki","remotes":[{"type":"sse","url":"https://wiki.test/sse"}]}}]}`)
	}))
	defer registry.Close()
	contains(t, admin("sync", registry.URL), `"entries":1`)

	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Browse the catalog")
	b.see("#entries", "<b>Reads</b> the wiki")
	b.look("catalog")
	b.fill("q", "channels")
	await[bool](b, `document.querySelectorAll(".tile").length === 1`)
	b.click("Slack")
	b.see("#install", "slack.com:443")
	b.fill("values.SLACK_BOT_TOKEN", "typed-canary")
	b.click("Install")
	b.see("#install", "SLACK_TEAM_ID needs a value")
	b.look("catalog-install")
	b.fill("values.SLACK_TEAM_ID", "T1")
	b.click("Install")
	b.see("h1", "slack") // It builds while the rest goes on.

	// One name is taken. The rest is added, and that one can be mended.
	b.visit(running.URL + "/t/acme/add-server")
	b.fill("text", "some-package")
	b.click("Continue")
	b.see("#registry", "Where is some-package published?")
	b.click("PyPI if its README says uvx or pip")
	b.see("#found-0 .facts", "PyPI")
	b.look("add-server-registry")
	b.fill("text", "@modelcontextprotocol/server-github")
	b.click("Continue")
	b.see("#found-0", "GITHUB_PERSONAL_ACCESS_TOKEN") // The catalog knows what it needs.
	b.fill("text", `{"a": {"command": "npx"`)
	b.click("Continue")
	b.see("#preview", "ends at line 1")
	b.fill("text", `"mcpServers": {"slack": {"url": "https://one.test/mcp", "headers": {"Authorization": "Bearer pasted-canary"}}, "two": {"url": "https://two.test/mcp"},
"skipped": {"url": "https://three.test/mcp"}, "mine": {"command": "node", "args": ["mine.js"]},}`)
	b.click("Continue")
	b.see("#preview", `"mine" was left out`)
	for _, listed := range []string{"skipped", "slack", "two"} {
		b.click(listed)
	}
	b.click("Add the chosen servers")
	b.see("#preview", "no server is ticked")
	b.click("slack")
	b.click("two")
	b.click("Add the chosen servers")
	b.see("#found-0", "already exists")
	b.see("#preview", "two was added")
	equal(t, "the credential is in the preview", await[string](b, `String(document.getElementById("preview").innerHTML.includes("canary"))`), "false")
	b.look("import")
	b.fill("server0.name", "one")
	b.click("Add the chosen servers")
	b.see("#servers", "one.test")
	refused(t, acme, http.StatusNotFound, http.MethodGet, "/servers/skipped", nil)

	b.connectFromAnotherOrigin(acme)
	b.visit(running.URL + "/t/acme/servers")

	// A bundle is dropped on the page, and its option becomes a secret.
	const manifest = `{"manifest_version":"0.3","name":"probe","user_config":{"key":{"sensitive":true,"required":true}},
		"server":{"type":"node","mcp_config":{"command":"node","args":["${__dirname}/s.js"],"env":{"KEY":"${user_config.key}"}}}}`
	b.click("Add server")
	await[bool](b, `document.querySelector("[data-drops]") && (() => {
		const dataTransfer = new DataTransfer();
		dataTransfer.items.add(new File([Uint8Array.from(atob(%s), (c) => c.charCodeAt(0))], "probe.mcpb"));
		return !document.querySelector("[data-drops]").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
	})()`, base64.StdEncoding.EncodeToString(bundletest.Zip("manifest.json", manifest, "s.js", probe.Script)))
	b.fill("server0.values.key", "bundle-canary")
	b.fill("server0.hosts.key", "api.test:443")
	b.click("Add server")
	b.see("#status", "Ready")
	var secret secrets.Secret
	harness.Do(t, acme, http.MethodGet, "/secrets/probe.key", nil, &secret)
	equal(t, "what the server holds", harness.CallGo(t, acme.MCPURL("probe"), acme.Key, "env", object{"name": "KEY"}), secret.Placeholder)
	b.click("Settings")
	b.see("#server-form", "Upload a bundle")
	b.look("server-bundle-settings")
	b.click("Save changes")
	b.see("main", "Settings saved.")
	equal(t, "the version after saving an untouched form", harness.Await(t, acme, "probe", spec.Ready).Version, 1)

	slack := harness.Await(t, acme, "slack", spec.Ready)
	if len(slack.Tools) == 0 || slack.Env["SLACK_TEAM_ID"] != "T1" {
		t.Errorf("slack has %d tools and the variables %v", len(slack.Tools), slack.Env)
	}
	nowhere(t, running, acme, "slack", "-canary")

	// The command line, and the operator's approved list.
	importFile := func(args ...string) string {
		command := exec.CommandContext(harness.Context(t), running.Binary, append([]string{"import", "-", "--url", running.URL}, args...)...)
		command.Stdin, command.Env = strings.NewReader("https://four.test/mcp"), []string{"BULKHEAD_API_KEY=" + acme.Key}
		printed, _ := command.CombinedOutput() // What it prints says whether it failed.
		return string(printed)
	}
	contains(t, admin("approve", "time")+admin("restrict", "on"), `"restricted":true`, "mcp-server-time")
	contains(t, importFile("--dry-run"), `"name": "four"`)
	contains(t, importFile(), "The operator allows only", "no server was added")
	admin("restrict", "off")
	contains(t, importFile(), `"status": "building"`)
}
