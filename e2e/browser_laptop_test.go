package e2e_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/runtime/runtimetest"
)

func TestBrowserMovesALaptop(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	publishDep(r, "1.0.0", "first")
	publishProbe(r, "app", object{})
	running, home := harness.Start(t, func(o *instance.Options) { o.Env = r.env() }), t.TempDir()
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(harness.Context(t), program, args...)
		cmd.Env, cmd.Dir = []string{"HOME=" + home}, home
		return cmd
	}
	bulkhead := filepath.Join(runtimetest.BinDir(t), "bulkhead")
	run := func(works bool, args ...string) string {
		t.Helper()
		printed, err := command(bulkhead, args...).CombinedOutput()
		if t.Logf("bulkhead %v\n%s", args, printed); (err == nil) != works {
			t.Fatalf("it ended with %v", err)
		}
		return string(printed)
	}
	read := func(path string) string {
		data, err := os.ReadFile(path)
		harness.Must(t, err)
		return string(data)
	}
	const secret = "a-secret-of-the-laptops"
	cursor, codex := filepath.Join(home, ".cursor/mcp.json"), filepath.Join(home, ".codex/config.toml")
	for path, text := range map[string]string{
		cursor: `{"mcpServers": {"app": {"command": "npx", "args": ["-y", "app"], "env": {"API_TOKEN": "` + secret + `"}},
			"broken": {"command": "npx", "args": ["missing"], "env": {"API_TOKEN": "another"}}, "script": {"command": "node", "args": ["/home/me/a.js"]}}}`,
		codex: "# Mine.\n[mcp_servers.app]\ncommand = 'npx'\nargs = ['-y', 'app']\nenv = {API_TOKEN = '" + secret + "'}\n",
	} {
		harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		harness.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	contains(t, run(true, "import", "--discover"), "4 servers: 4 unsandboxed, and 3 with a secret in clear")
	contains(t, run(false, "import", "--discover", "--move"), "run bulkhead login")

	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#account-menu", operatorEmail)
	for _, slug := range []string{"acme", "beta"} {
		b.visit(running.URL + "/new-tenant")
		b.fill("slug", slug+"\r")
		b.see("nav", "Servers")
	}
	login := command(bulkhead, "login", running.URL, "--no-browser")
	said, err := login.StderrPipe()
	harness.Must(t, err)
	harness.Must(t, login.Start())
	for lines := bufio.NewScanner(said); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "http") {
			b.visit(lines.Text())
			break
		}
	}
	b.see("#tenants", "beta")
	b.look("login-tenant")
	b.click("acme")
	b.see("h1", "Sign in the command line?")
	b.look("login")
	b.click("Allow")
	b.see("body", "go back to the terminal")
	_, _ = io.Copy(io.Discard, said)
	harness.Must(t, login.Wait())

	contains(t, run(false, "import", "--discover", "--move"), "becomes app too", "script of "+cursor+" stays", "pass --yes")
	contains(t, run(false, "import", "--discover", "--move", "--yes", "--report"), "app is ready", "broken stays as it is", "Reported 4 servers", "1 server could not be moved")
	if left := run(true, "servers", "list") + run(true, "secrets", "list"); strings.Contains(left, "broken") || strings.Contains(read(cursor)+read(codex), secret) {
		t.Errorf("something was left behind:\n%s%s%s", left, read(cursor), read(codex))
	}
	contains(t, read(codex), "# Mine.", running.URL+"/mcp/acme/app")
	contains(t, run(true, "import", "--discover"), "4 servers: 2 unsandboxed, and 1 with a secret in clear")

	t.Log("A server that holds a secret stands in for another entry only when that is asked for.")
	const alike = `{"mcpServers": {"app": {"command": "npx", "args": ["-y", "app"], "env": {"API_TOKEN": "a-colleagues"}}}}`
	project := filepath.Join(home, ".mcp.json")
	harness.Must(t, os.WriteFile(project, []byte(alike), 0o600))
	contains(t, run(true, "import", "--discover", "--move", "--only", "app", "--dry-run"), "becomes the new server app-2")
	equal(t, "the file after a dry run", read(project), alike)
	contains(t, run(true, "import", "--discover", "--move", "--only", "app", "--reuse", "app", "--yes"), "becomes the existing server app,")
	contains(t, read(project), `"command": "bulkhead"`, "/mcp/acme/app\"")

	t.Log("A client starts what its file now says, with an access token that has expired.")
	logins, _ := filepath.Glob(filepath.Join(home, ".config/bulkhead/logins/*"))
	before := regexp.MustCompile(`"expiry":"\d+`).ReplaceAllString(read(logins[0]), `"expiry":"2020`)
	harness.Must(t, os.WriteFile(logins[0], []byte(before), 0))
	var file struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	harness.Must(t, json.Unmarshal([]byte(read(cursor)), &file))
	entry := file.MCPServers["app"]
	session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(harness.Context(t), &mcp.CommandTransport{Command: command(entry.Command, entry.Args...)}, nil)
	harness.Must(t, err)
	equal(t, "what the server says", harness.Call(t, session, "env", object{"name": "DEP"}), "first")
	harness.Must(t, session.Close())
	info, err := os.Stat(logins[0])
	harness.Must(t, err)
	equal(t, "whether the login was refreshed, and its mode", fmt.Sprint(read(logins[0]) != before, info.Mode()), "true -rw-------")
	contains(t, run(false, "connect", strings.Replace(running.URL, "127.0.0.1", "localhost", 1)+"/mcp/acme/app"), "run bulkhead login")

	b.visit(running.URL + "/operator/inventory")
	b.look("inventory-with-unhosted")
	b.click("Not hosted yet")
	b.click("npm: who uses it")
	b.see("#unhosted", "“broken” in Cursor, unsandboxed, with 1 secret in clear")
	b.look("unhosted")

	kept := read(logins[0])
	run(true, "logout")
	harness.Must(t, os.WriteFile(logins[0], []byte(kept), 0o600))
	contains(t, run(false, "servers", "list"), "run bulkhead login", "revoked")
}
