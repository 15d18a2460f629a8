package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
)

func TestBrowserPlayground(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	const schema = `{ type: "object", required: name === "recall" ? [] : ["text"], properties: {
		text: { type: "string", description: "Any <b>text</b>." }, size: { type: "integer" }, loud: { type: "boolean" }, tags: { type: "array" } } }`
	harness.Add(t, tenant, probe.Node("probe", strings.Replace(probe.Script, `inputSchema: { type: "object" }`, "inputSchema: "+schema, 1)))
	harness.Do(t, tenant, http.MethodPut, "/policy", object{"rules": []object{{"name": "no-reading", "when": `tool == "read"`, "effect": "deny"}}}, nil)
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("probe")
	b.click("Playground")
	b.see("#playground h2", "echo") // The page before names the tools too.
	choose := func(tool string) {
		b.click(tool)
		b.see("#playground h2", tool)
	}
	call := func(verdict, content string) {
		t.Helper()
		b.click("Call")
		b.see("#verdict", verdict)
		contains(t, b.text("#content"), content)
	}

	choose("remember")
	b.see("#playground", "Any <b>text</b>.")
	b.fill("argument0", `<img src=x> "🙂"`)
	b.fill("argument1", "12345678901234567890")
	b.fill("argument3", "[1,")
	b.click("Call")
	await[bool](b, `document.activeElement.name === "argument3" && document.getElementById("result").hidden`)
	b.fill("argument3", `["a"]`)
	call("Done", `<img src=x> "🙂"`)
	b.look("playground")

	t.Log("The session goes on from tool to tool, until a new one is asked for.")
	choose("received")
	b.fill("argument1", "1"+kb.Enter)
	b.see("#content", `"size": 12345678901234567890, "tags": ["a"]`)
	choose("recall")
	call("Done", "🙂")
	b.click("New session")
	b.see("#toast", "new session")
	b.click("Call")
	await[bool](b, `document.querySelector("#content pre")?.textContent === ""`)

	t.Log("It is under the policy and on the trail, and outlasts its key.")
	var keys struct{ Items []struct{ ID, Name string } }
	harness.Do(t, tenant, http.MethodGet, "/keys", nil, &keys)
	equal(t, "the newest key", keys.Items[0].Name, "Playground")
	harness.Do(t, tenant, http.MethodDelete, "/keys/"+keys.Items[0].ID, nil, nil)
	choose("read")
	call("Failed", "no-reading")
	b.click("Audit")
	b.see("#records", "no-reading")
	b.see("#records", "Playground")
}
