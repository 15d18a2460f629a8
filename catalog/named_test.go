package catalog

import (
	"cmp"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
)

func TestOneWordNamesAServer(t *testing.T) {
	known := Known(Builtin())
	for typed, want := range inorder.Map(map[string]string{
		" @acme/notes@1.2.3\r\n":             "notes: npm @acme/notes 1.2.3",
		"`notes[cli]==2.0`":                  "notes: pypi notes[cli] 2.0",
		"notes":                              "asks about notes",
		"notes|pypi":                         "notes: pypi notes",
		"notes@2|npm":                        "notes: npm notes 2",
		"mcp-server-time|npm":                "the entry time",
		"mcp-server-time@2025.1.1":           "mcp-server-time: pypi mcp-server-time 2025.1.1",
		"@modelcontextprotocol/server-slack": "the entry slack",
		"https://www.npmjs.test/package/notes/v/1.0.0": "notes: npm notes 1.0.0",
		"https://pypi.test/project/notes/":             "notes: pypi notes",
		"registry.test:5000/team/notes:1":              "notes: oci registry.test:5000/team/notes:1",
		"code.test/team/notes@v1.0.0":                  "notes: go code.test/team/notes v1.0.0",
		"github.com/team/notes":                        "notes: git https://github.com/team/notes",
		"https://git.test/team/notes.git#main":         "notes: git https://git.test/team/notes.git",
		"https://mcp.test/mcp":                         "left to the importer",
		"npx notes":                                    "left to the importer",
		"-rf":                                          "left to the importer",
		"":                                             "left to the importer",
	}) {
		text, registry, _ := strings.Cut(typed, "|")
		got := "left to the importer"
		switch named := known.Name(text, registry); {
		case named.Entry != nil:
			got = "the entry " + named.Entry.ID
		case named.Unplaced != "":
			got = "asks about " + named.Unplaced
		case named.File != "":
			result, err := known.Import([]byte(named.File), "")
			if check(t, err); len(result.Servers) != 1 {
				t.Fatalf("%q: %+v", typed, result)
			}
			def := result.Servers[0].Definition
			got = strings.TrimSpace(def.Name + ": " + def.Source.Type + " " + cmp.Or(def.Source.Package, def.Source.Image, def.Source.URL) + " " + def.Source.Version)
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", typed, got, want)
		}
	}
}
