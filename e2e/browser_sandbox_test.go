package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
)

// run types a line into the page's terminal, and waits for it to show some text.
func (b *tab) run(line, want string) {
	b.t.Helper()
	await[bool](b, `(document.querySelector("#terminal textarea").focus(), true)`)
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: line})
	b.check(err)
	b.do(chromedp.KeyEvent(kb.Enter))
	b.see(".xterm-rows", want)
}

func TestBrowserUsesASandbox(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Sandboxes")
	b.click("Create a sandbox")
	b.fillRow("allow", 0, "no port")
	b.click("Create sandbox")
	b.see("#field-allow", `"no"`)
	b.look("new-sandbox")
	b.click("Remove a host")
	b.click("Create sandbox")
	b.see(".xterm-rows", "root@sandbox")
	id := b.text("h1")

	t.Log("It is a real terminal: it has a size and job control, and a flood can be stopped.")
	b.run(`[ -t 0 ] && [ "$(tput cols || stty size | cut -d' ' -f2)" -gt 100 ] && echo wide-$((6 * 7))`, "wide-42")
	b.run("yes flood-$((1 + 1))", "flood-2")
	b.do(chromedp.KeyEvent("c", chromedp.KeyModifiers(chromedp.ModifierCtrl)))
	b.see(".xterm-rows", "root@sandbox")
	b.run(`clear; mkdir notes; echo '<img id="injected">' | tee 'notes/<b>.txt'; echo made-$?`, "made-0")
	b.run("curl -sS https://blocked.test; echo tried-$((1 + 1))", "tried-2")

	t.Log("Its files and its blocked hosts appear beside it, and it stays open while they are used.")
	b.click("Allow blocked.test:443")
	await[bool](b, `document.querySelector("#details .facts").innerText.includes("blocked.test:443")`)
	b.click("notes/")
	b.see("#files", "<b>.txt")
	download := `fetch(document.querySelector('[aria-label="Download <b>.txt"]').href).then(async (reply) => reply.headers.get("Content-Disposition") + await reply.text())`
	contains(t, await[string](b, download), "attachment", `<img id="injected">`)
	upload := filepath.Join(t.TempDir(), "birds & bees.txt")
	b.check(os.WriteFile(upload, []byte("albatross\n"), 0o600))
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#upload-file"), []string{upload}))
	b.see("#files", "is uploaded")
	b.click("Delete /workspace/notes/<b>.txt")
	b.click("Delete")
	await[bool](b, `!document.querySelector("#files").innerText.includes("<b>.txt") && !document.querySelector("#injected")`)
	b.run("cat notes/*", "albatross")
	b.see(".xterm-rows", "tried-2")
	b.look("sandbox")

	t.Log("It ends with its person's sign-in, and is on the trail.")
	await[bool](b, `(document.body.dataset.live = "", leaving(true), fetch("/sign-out", { method: "POST" }).then(() => true))`)
	b.see(".xterm-rows", "You are not signed in")
	harness.Do(t, tenant, http.MethodPost, "/sandboxes/"+id+"/pause", nil, nil) // Nothing holds it any more.
	var records struct {
		Items []struct{ Actor, Sandbox string }
	}
	harness.Do(t, tenant, http.MethodGet, "/audit?kind=call", nil, &records)
	if len(records.Items) != 1 || records.Items[0].Actor != operatorEmail {
		t.Errorf("the records of the terminal: %+v", records.Items)
	}
	b.visit(running.URL + "/t/acme/sandboxes/" + id)
	b.fill("email", operatorEmail)
	b.fill("password", operatorPassword+kb.Enter)
	b.see("main", "This sandbox is paused")
	b.click("Resume")
	b.see(".xterm-rows", "root@sandbox")
	b.run("exit", "Press Enter to open another")
}
