package discover

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"bulkhead/internal/inorder"
)

const token = "ghp_" + "0123456789abcdefghijABCDEFGHIJ012345"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newComputer makes a home folder, in which the project is the folder "work".
func newComputer(t *testing.T, system string, files map[string]string) Computer {
	home := t.TempDir()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o640))
	}
	return Computer{OS: system, Home: home, Project: filepath.Join(home, "work"), Getenv: func(string) string { return "" }}
}

func TestEachClientIsFoundOnEachSystem(t *testing.T) {
	under := func(key string) string { return `{"` + key + `": {"s": {"command": "npx", "args": ["x"]}}}` }
	usual, codex := under("mcpServers"), "[mcp_servers.s]\ncommand = 'npx'\nargs = ['x']"
	for system, own := range inorder.Map(map[string][2]string{
		"linux": {".config", ".config/zed"}, "darwin": {"Library/Application Support", ".config/zed"}, "windows": {"AppData/Roaming", "AppData/Roaming/Zed"},
	}) {
		files := map[string]string{
			own[0] + "/Claude/claude_desktop_config.json": usual, own[1] + "/settings.json": under("context_servers"),
			own[0] + "/Code/User/mcp.json": under("servers"), own[0] + "/Code - Insiders/User/profiles/-1a/settings.json": `{"mcp": ` + under("servers") + `}`,
			".claude.json": `{"projects": {"/a/b": ` + usual + `, "/c": {}}}`, ".cursor/mcp.json": usual, ".codex/config.toml": codex, ".copilot/mcp-config.json": usual,
			".codeium/windsurf/mcp_config.json": usual, ".gemini/settings.json": usual,
			"work/.mcp.json": usual, "work/.cursor/mcp.json": usual, "work/.vscode/mcp.json": under("servers"), "work/.codex/config.toml": codex,
			"work/.zed/settings.json": under("context_servers"), "work/.gemini/settings.json": usual,
		}
		if system == "windows" {
			files["AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude/claude_desktop_config.json"] = usual
		}
		c := newComputer(t, system, files)
		servers, problems := c.Find()
		for _, s := range servers {
			name := strings.TrimPrefix(s.File, c.Home+"/")
			if delete(files, name); s.Package.Spec() != "npm:x" || s.Shared != strings.HasPrefix(name, "work/") || (s.Project == "/a/b") != (name == ".claude.json") {
				t.Errorf("%s: got %+v", system, s)
			}
		}
		if len(files) > 0 || problems != nil {
			t.Errorf("%s: missed %v, with %v", system, files, problems)
		}
	}
	c := newComputer(t, "linux", map[string]string{"elsewhere/config.toml": codex, ".cursor/mcp.json": usual})
	c.Project, c.Getenv = c.Home, func(name string) string { return map[string]string{"CODEX_HOME": c.Home + "/elsewhere"}[name] }
	if servers, _ := c.Find(); len(servers) != 2 || servers[0].Shared || servers[1].Client != "Codex" {
		t.Errorf("in the home folder, and with a variable: %+v", servers)
	}
}

func TestWhatIsSaidOfAnEntry(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a1", 32)
	for entry, want := range inorder.Map(map[string]string{
		`"command": "npx", "args": ["-y", "a@1.2.3"], "env": {"API_TOKEN": "GHP", "MODE": "x"}`: "unsandboxed npm:a@1.2.3 [API_TOKEN] moves",
		`"command": "uvx", "args": ["A_b"], "env": {"API_TOKEN": "${env:MINE}"}`:                "unsandboxed pypi:a-b [] moves",
		`"command": "npx", "args": ["a"], "sandboxEnabled": true`:                               "client-sandbox npm:a [] moves",
		`"command": "npx", "args": ["a", "/Users/me/notes"]`:                                    "unsandboxed npm:a [] asks",
		`"command": "npx", "args": ["a"], "disabled": true`:                                     "unsandboxed npm:a [] asks",
		`"command": "docker", "args": ["run", "-i", "r.test:5/a@` + digest + `"]`:               "container oci:r.test:5/a@" + digest + " [] moves",
		`"command": "node", "args": ["/a/b.js", "--api-key", "hunter22", "--port", "80"]`:       "unsandboxed  [--api-key] stays",
		`"command": "./run", "args": ["GHP"], "env": {"DB": "postgres://u:hunter22@h/d"}`:       "unsandboxed  [DB a value] stays",
		`"url": "https://a.test/mcp", "headers": {"Authorization": "Bearer GHP"}`:               "remote remote:a.test [Authorization] moves",
		`"url": "https://a.test/GHP/mcp"`:                                                       "remote remote:a.test [url] stays",
		`"command": "npx", "args": ["mcp-remote", "https://a.test/mcp"]`:                        "unsandboxed remote:a.test [] moves",
		`"url": "http://localhost:3000/mcp"`:                                                    "unsandboxed  [] stays",
		`"command": "C:\\bin\\bulkhead.exe", "args": ["connect", "https://b.test/mcp/t"]`:       "bulkhead  [] stays",
		`"url": "https://s--t.own.test/mcp"`:                                                    "bulkhead  [] stays",
		`"url": "https://not-own.test/mcp"`:                                                     "remote remote:not-own.test [] moves",
	}) {
		servers, problems := newComputer(t, "linux", map[string]string{"work/.vscode/mcp.json": `{"servers": {"s": {` + strings.ReplaceAll(entry, "GHP", token) + `}}}`}).Find()
		if len(servers) != 1 {
			t.Fatalf("%s: %v", entry, problems)
		}
		s, fate := servers[0], "moves"
		if s.NoticeBulkhead("https://own.test"); s.Stays != "" {
			fate = "stays"
		} else if s.Caution != "" {
			fate = "asks"
		}
		shown, _ := json.Marshal(s)
		if got := fmt.Sprint(s.Runs, " ", s.Package.Spec(), " ", s.Secrets, " ", fate); got != want || strings.Contains(string(shown), token) || strings.Contains(string(shown), "hunter22") {
			t.Errorf("%s: got %s, want %s, in %s", entry, got, want, shown)
		}
	}
}

func TestABadFileIsNamedAndLosesNoOther(t *testing.T) {
	servers, problems := newComputer(t, "linux", map[string]string{
		".cursor/mcp.json": "{\n\"a\": " + token + "}", ".codex/config.toml": "\n\na = " + token, ".claude.json": strings.Repeat("[", maxBrackets+1), "work/.mcp.json": "\xff",
		".config/zed/settings.json": "// Nothing yet.", ".config/Code/User/mcp.json": "", "work/.zed/settings.json/a": "",
		".gemini/settings.json": `{"mcpServers": {"s": {"command": "a"}, "odd": 1}}`,
	}).Find()
	all := strings.Join(problems, "\n")
	for _, want := range []string{"mcp.json was not read: it has a mistake on line 2", "mistake on line 3", "brackets", "not text", "not a file"} {
		if !strings.Contains(all, want) || strings.Contains(all, token) || len(problems) != 5 || len(servers) != 1 {
			t.Fatalf("%d servers, and no %q in:\n%s", len(servers), want, all)
		}
	}
}

var rewrites = []struct{ file, before, after string }{
	{".cursor/mcp.json", `// Mine.
{
	"big": 12345678901234567890.0,
	"mcpServers": {
		"other": {"command": "a"},
		"s": { // The best one.
			"type": "http",
			"timeout": 5, /* Seconds. */
			"args": [
				"x", // Pinned soon.
			],
			"command": "npx",
			"env": {"URL": "https://a.test//b"}
		}
	}
} // The end.`, `// Mine.
{
	"big": 12345678901234567890.0,
	"mcpServers": {
		"other": {"command": "a"},
		"s": { // The best one.
			/* Seconds. */
			// Pinned soon.
			"type": "stdio",
			"command": "C:\\b h",
			"args": ["connect", "u"],
			"timeout": 5
		}
	}
} // The end.`},
	{".cursor/mcp.json", `{"mcpServers":{"s":{"trust":true ,"url":"https://a.test",},}}`, `{"mcpServers":{"s":{"trust":true ,"command": "C:\\b h", "args": ["connect", "u"],},}}`},
	{".cursor/mcp.json", `{"mcpServers":{"s":{"url":"https://a.test","trust":true ,"env":{}}}}`, `{"mcpServers":{"s":{"command": "C:\\b h", "args": ["connect", "u"],"trust":true }}}`},
	{".codex/config.toml", `# Mine.
model = "m"

[mcp_servers.s] # The best one.
  command = "npx" # From npm.
  args = [
    "x", # Pinned soon.
    """
[not.a.table]""",
  ]
  tool_timeout_sec = 5

# Its variables.
[mcp_servers.s.env]
A = "b"

[mcp_servers.s.tools.x]
approval_mode = "approve"

[mcp_servers.other]
command = "a"`, `# Mine.
model = "m"

[mcp_servers.s] # The best one.
  # From npm.
  command = "C:\\b h"
  args = ["connect", "u"]
  # Pinned soon.
  tool_timeout_sec = 5

# Its variables.

[mcp_servers.s.tools.x]
approval_mode = "approve"

[mcp_servers.other]
command = "a"`},
	{".codex/config.toml", "[mcp_servers]\n\"s\".url = 'https://a.test'\ns.enabled = true\n", "[mcp_servers]\ns.command = \"C:\\\\b h\"\ns.args = [\"connect\", \"u\"]\ns.enabled = true\n"},
	{".codex/config.toml", "[mcp_servers]\ns = {command = 'a', required = true} # Mine.\n", "[mcp_servers]\n# Mine.\ns = {args = ['connect', 'u'], command = 'C:\\b h', required = true}\n"},
}

func moveOf(t *testing.T, c Computer) []Move {
	t.Helper()
	servers, problems := c.Find()
	i := slices.IndexFunc(servers, func(s Server) bool { return s.Name == "s" })
	if i < 0 {
		t.Fatal(problems)
	}
	return []Move{{servers[i], `C:\b h`, []string{"connect", "u"}}}
}

func TestARewriteKeepsAllElse(t *testing.T) {
	for _, r := range rewrites {
		for way, saved := range inorder.Map(map[string]func(string) string{
			"plain":      func(text string) string { return text },
			"by Notepad": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
			"in UTF-16": func(text string) string {
				text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
				return text
			},
		}) {
			c := newComputer(t, "linux", map[string]string{r.file: saved(r.before)})
			backup, err := Rewrite(moveOf(t, c), filepath.Join(c.Home, "backups"))
			must(t, err)
			got, _ := os.ReadFile(filepath.Join(c.Home, r.file))
			if old, _ := os.ReadFile(backup); string(got) != saved(r.after) || string(old) != saved(r.before) {
				t.Errorf("%s, it became:\n%s\nwant:\n%s\nand the backup is:\n%s", way, got, r.after, old)
			}
		}
	}
}

func TestARewriteRespectsTheFile(t *testing.T) {
	const text = `{"starts": 1, "mcpServers": {"s": {"command": "a"}}}`
	c := newComputer(t, "linux", map[string]string{"dotfiles/claude": text})
	link, target, backups := filepath.Join(c.Home, ".claude.json"), filepath.Join(c.Home, "dotfiles/claude"), filepath.Join(c.Home, "backups")
	must(t, os.Symlink(target, link))
	moves := moveOf(t, c)
	refused := func(want string) {
		t.Helper()
		if _, err := Rewrite(moves, backups); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(t, os.WriteFile(target, []byte(strings.Replace(text, `"a"`, `"b"`, 1)), 0))
	refused("changed meanwhile")
	must(t, os.WriteFile(target, []byte(strings.Replace(text, "1", "2", 1)), 0))
	must(t, os.Chmod(target, 0o440))
	refused("read-only")
	must(t, os.Chmod(target, 0o640))
	backup, err := Rewrite(moves, backups)
	must(t, err)
	got, _ := os.ReadFile(target)
	modes := ""
	for _, path := range []string{link, target, backup} {
		info, err := os.Lstat(path)
		must(t, err)
		modes += info.Mode().String()
	}
	if !strings.HasPrefix(string(got), `{"starts": 2, "mcpServers": {"s": {"command": "C:`) || modes != "Lrwxrwxrwx-rw-r------rw-------" {
		t.Errorf("got %s, with the modes %s", got, modes)
	}
}

// FuzzRewrite checks that an entry which can be started is always rewritten, and that JSON stays strict.
func FuzzRewrite(f *testing.F) {
	for _, r := range rewrites {
		f.Add([]byte(r.before), strings.HasSuffix(r.file, ".toml"))
	}
	f.Fuzz(func(t *testing.T, data []byte, isTOML bool) {
		kind := map[bool]format{true: tomlFormat, false: jsonFormat}[isTOML]
		parsed, err := parse(kind, data)
		if err != nil || strings.Contains(string(parsed.text), "nan") {
			return
		}
		var moves []Move
		for _, keys := range parsed.entries([][]string{{"mcpServers"}, {"mcp_servers"}}) {
			if s := (Computer{}).describe(place{}, parsed, keys); s.Stays == "" && (s.entry["command"] != nil || s.address() != "") {
				moves = append(moves, Move{s, "b", []string{"c"}})
			}
		}
		got, err := parsed.rewritten(moves)
		if err != nil || json.Valid(data) && !json.Valid(got) {
			t.Fatalf("%v: %s", err, got)
		}
	})
}
