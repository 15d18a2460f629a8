package web

import (
	"net/http"
	"testing"
)

func TestAKnownPackageGetsItsEntrysSettings(t *testing.T) {
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	const memory = `"source":{"type":"npm","package":"@modelcontextprotocol/server-memory"}`
	add := func(rest string) reply { return api.do(http.MethodPost, "/api/v1/servers", "{"+rest+"}").want(202) }
	imported := func(name, rest string) reply {
		return api.do(http.MethodPost, "/api/v1/imports", `{"mcpServers":{"`+name+`":{"command":"npx","args":["-y","@modelcontextprotocol/server-memory"]`+rest+`}}}`).want(202)
	}
	add(`"name":"rest",`+memory).want(202, "The catalog has this package", "a data folder of 256 MB")
	imported("import", "").want(202, "The catalog has this package")
	imported("local", `,"env":{"MEMORY_FILE_PATH":"/Users/me/notes/memory.json"}`).want(202, "named a file on your computer").lacks("/Users/me")
	imported("blank", `,"env":{"MEMORY_FILE_PATH":"<path to the file>"}`)
	api.do(http.MethodPost, "/api/v1/imports", `{"name":"own",`+memory+`}`).want(202, "The catalog has this package")
	form := browser.memoryForm()
	browser.get(form.save("name", "form").want(303).Header().Get("Location")).want(200, "The catalog has this package")
	for _, name := range []string{"rest", "import", "local", "blank", "own", "form"} {
		api.get("/api/v1/servers/"+name).want(200, `"isolation":"key"`, `"data":{"size_mb":256}`, `"MEMORY_FILE_PATH":"/data/memory.jsonl"`, `"private":true`).lacks("mounts")
	}
	openForm{browser, "/t/acme/add-server", true, nil}.save("text", "npx @modelcontextprotocol/server-memory").want(200, "The catalog has this package")

	// What its author says stays.
	add(`"name":"plain","isolation":"session",`+memory).want(202, `"isolation":"session"`, "forgets what it stores").lacks("from_catalog").lacks("size_mb")
	browser.get(form.save("name", "chosen", "isolation", "session").want(303).Header().Get("Location")).want(200, "forgets what it stores")
	add(`"name":"public","private":false,`+memory).want(202, `"private":false`, `"isolation":"key"`)
	add(`"name":"fetch","source":{"type":"pypi","package":"MCP_Server_Fetch"}`).want(202, `"allow":[]`)
	add(`"name":"unknown","source":{"type":"npm","package":"unknown"}`).want(202, `"isolation":"session"`).lacks("from_catalog")

	_, _, err := f.Catalog.Publish(t.Context(), []byte(`{"name":"notes","source":{"type":"pypi","package":"acme-notes"},"isolation":"tenant","data":{"size_mb":32}}`))
	must(t, err)
	add(`"name":"notes","source":{"type":"pypi","package":"Acme.Notes"}`).want(202, `"isolation":"tenant"`, `"size_mb":32`)
}

// memoryForm is the full form, with a package that the catalog has.
func (c client) memoryForm() openForm {
	form := c.open("/t/acme/new-server", "/t/acme/new-server", "name")
	form.values.Set("name", "memory")
	form.values.Set("source.package", "@modelcontextprotocol/server-memory")
	return form
}
