package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
)

// attachInBrowser adds a server from a repository with a mount and a command, and then fills its data folder.
func attachInBrowser(t *testing.T, running *instance.Instance, repository string) {
	tenant := harness.Tenant(t, running, "browser")
	archive := filepath.Join(t.TempDir(), "notes.tar.gz")
	if err := os.WriteFile(archive, tarball("", map[string]string{"a.txt": "attached"}), 0o644); err != nil {
		t.Fatal(err)
	}
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#driver", "gvisor")
	b.visit(tenant.URL + "/t/browser/new-server")
	b.fill("name", "app")
	b.click("Git")
	b.fill("git.url", repository)
	b.fill("git.command", "node server.js")
	b.choose("[name=isolation]", "tenant")
	b.fill("data.size_mb", "16")
	b.click("System packages, set-up commands and private registries")
	b.fillRow("build.run", 0, "echo -n built >made")
	b.click("Attach files")
	b.click("Remove this mount")
	b.click("Attach files")
	path := await[string](b, `document.querySelector(".mount input").name`)
	b.fill(path, "/etc/notes")
	b.do(chromedp.SetUploadFiles(chromedp.CSS(".mount [type=file]"), []string{archive}))
	b.click("Add server")
	b.see(".mount", "system folder /etc")
	b.look("server-form-git")
	b.fill(path, "/notes"+kb.Enter) // The archive is still chosen.
	b.awaitBuild("Ready")
	b.see("main", "/notes")
	b.look("server-with-mount")

	b.click("Settings")
	b.see(".mount", "It has an archive")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#data-archive"), []string{archive}))
	b.click("Replace the data of “app”")
	b.see("main", "Data folder replaced")
	b.look("settings-data")
	equal(t, "the page's download", await[string](b, `fetch(document.querySelector("#data form").action)
		.then((reply) => new Response(reply.body.pipeThrough(new DecompressionStream("gzip"))).text()).then((tar) => tar.slice(512, 520))`), "attached")
	session := harness.Connect(t, tenant.MCPURL("app"), tenant.Key)
	for file, want := range inorder.Map(map[string]string{"/notes/a.txt": "attached", "/data/a.txt": "attached", "made": "built"}) {
		equal(t, file, harness.Call(t, session, "read", object{"path": file}), want)
	}
}
