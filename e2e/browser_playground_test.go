package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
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

	t.Log("A call that waits says why, and can be cancelled.")
	choose("hold")
	b.fill("argument0", "The bank is slow")
	b.click("Call")
	b.see("#why", "The bank is slow")
	b.look("playground-waiting")
	b.click("Cancel")
	b.see("#verdict", "Cancelled")
	choose("received")
	call("Done", "notifications/cancelled")

	t.Log("It answers a server's question.")
	choose("ask")
	b.click("As JSON")
	b.fill("json", `{"method": "elicitation/create", "params": {"message": "<b>Which</b> bird?", "requestedSchema": {"type": "object", "required": ["bird"], `+
		`"properties": {"bird": {"type": "string"}, "wings": {"type": "integer", "default": 2}, "flies": {"type": "boolean"}}}}}`)
	b.click("Call")
	b.see(".question", "<b>Which</b> bird?")
	b.fill("answer.bird", "albatross")
	b.choose(`[name="answer.flies"]`, "0")
	b.look("playground-question")
	b.click("Answer")
	b.see("#content", `{"action":"accept","content":{"bird":"albatross","wings":2,"flies":true}}`)

	t.Log("It runs what the page shows, after an edit and after a secret's change.")
	choose("env")
	b.click("As JSON")
	b.fill("json", `{"name": "TOKEN"}`)
	call("Done", "")
	harness.Do(t, tenant, http.MethodPatch, "/servers/probe", object{"env": object{"TOKEN": "second"}}, nil)
	harness.Await(t, tenant, "probe", spec.Ready)
	b.click("Call")
	b.see("#content", "second")
	b.see("#why", "began a new session")
	harness.Do(t, tenant, http.MethodPatch, "/servers/probe", object{"env": object{"TOKEN": nil}, "secrets": []object{{"secret": "late", "env": "TOKEN", "optional": true}}, "disabled_tools": []string{"big"}}, nil)
	harness.Await(t, tenant, "probe", spec.Ready)
	b.click("Call")
	await[bool](b, `document.querySelector("#content pre")?.textContent === ""`)
	var late struct{ Placeholder string }
	harness.Do(t, tenant, http.MethodPut, "/secrets/late", object{"value": "a value", "hosts": []string{"api.test:443"}}, &late)
	b.click("Call")
	b.see("#content", late.Placeholder)
	b.visit(running.URL + "/t/acme/servers/probe/playground?tool=big")
	b.see("#playground", "This tool is off")
	b.visit(running.URL + "/t/acme/servers/probe/playground?tool=removed")
	b.see("main", `has no tool named "removed"`)

	b.usePromptsAndResources(tenant)
	b.click("Audit")
	b.see("#records", "no-reading")
	b.see("#records", "Playground")
}

// usePromptsAndResources also finds that another tab is the same person, to a server that keeps state by key.
func (b *tab) usePromptsAndResources(tenant *instance.Tenant) {
	harness.Add(b.t, tenant, probe.Features("notes", probe.Handshake, spec.IsolationKey))
	page := tenant.URL + "/t/acme/servers/notes/playground"
	for _, want := range []string{"1", "2"} {
		await[bool](b, `(sessionStorage.clear(), true)`) // As in a new tab.
		b.visit(page + "?tool=count")
		b.click("Call")
		equal(b.t, "the count", b.text("#content pre"), want)
	}
	var keys struct{ Items []struct{ Name string } }
	harness.Do(b.t, tenant, http.MethodGet, "/keys", nil, &keys)
	equal(b.t, "the keys for the Playground", strings.Count(fmt.Sprint(keys.Items), "Playground"), 1)
	b.click("greet")
	b.click("Get the prompt")
	b.see("#content", "prompt greet")
	b.click("note://a")
	b.click("Read")
	b.see("#verdict", "Done")
	b.see("#content", probe.Handshake+" note")
	b.look("playground-resource")
}
