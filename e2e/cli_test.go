package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/mcp/revisions"
	"bulkhead/runtime/runtimetest"
)

// terminal runs the command line as one tenant's admin.
type terminal struct {
	t      *testing.T
	tenant *instance.Tenant
}

func (term terminal) command(args ...string) *exec.Cmd {
	command := exec.CommandContext(harness.Context(term.t), filepath.Join(runtimetest.BinDir(term.t), "bulkhead"), args...)
	command.Env = append(os.Environ(), "BULKHEAD_URL="+term.tenant.URL, "BULKHEAD_API_KEY="+term.tenant.Key)
	return command
}

func (term terminal) try(input string, args ...string) (stdout, stderr string, err error) {
	var log strings.Builder
	command := term.command(args...)
	command.Stdin, command.Stderr = strings.NewReader(input), &log
	printed, err := command.Output()
	return string(printed), log.String(), err
}

func (term terminal) run(input string, args ...string) string {
	term.t.Helper()
	stdout, stderr, err := term.try(input, args...)
	if err != nil {
		term.t.Fatalf("bulkhead %v: %v\n%s%s", args, err, stdout, stderr)
	}
	return stdout
}

func (term terminal) fails(input string, args ...string) string {
	term.t.Helper()
	stdout, stderr, err := term.try(input, args...)
	if err == nil {
		term.t.Errorf("bulkhead %v worked: %s", args, stdout)
	}
	return stdout + stderr
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "cli")
	term, other := terminal{t, tenant}, terminal{t, newTenant(t, "cli-copy")}
	def := shell("shell")
	def["env"] = object{"GREETING": "no"}
	def["build"], def["mounts"] = object{"env": object{"A": "b"}}, []object{{"path": "/notes", "files": object{"a": "attached"}}}
	file, err := json.Marshal(object{"servers": []object{def}, "toolsets": []object{{"name": "dates", "tools": []string{"shell__run", "shell__*"}, "overrides": object{"shell__run": object{"name": "today", "fixed": object{"command": "echo Monday"}}}}},
		"browser_access": object{"origins": []string{"https://App.test/"}},
		"policy":         object{"rules": []object{{"name": "no-rm", "when": `args.command.startsWith("rm")`, "effect": "deny"}}}})
	if err != nil {
		t.Fatal(err)
	}

	t.Log("apply shows a diff, and changes nothing unasked.")
	contains(t, term.fails(string(file), "apply", "-f", "-"), "+name: shell", "name: no-rm", "pass --yes")
	equal(t, "the servers", term.run("", "servers", "list", "--json"), "[]\n")
	contains(t, term.run(string(file), "apply", "-f", "-", "--yes"), "Updated the policy.", "Created the server shell.", "shell is ready.")
	exported := term.run("", "export")
	contains(t, exported, "- https://app.test\n")
	for _, same := range []string{string(file), exported, term.run("", "export", "--json")} {
		equal(t, "applying it again", term.run(same, "apply", "-f", "-"), "Nothing to change.\n")
	}
	other.run(exported, "apply", "-f", "-", "--yes")
	equal(t, "its mount", other.run("", "call", "shell", "run", `{"command": "cat /notes/a"}`), "attached\n")
	equal(t, "its toolset", other.run("", "call", other.tenant.MCPURL("toolsets/dates"), "today"), "Monday\n")
	equal(t, "another tenant's copy", other.run("", "export"), exported)
	contains(t, other.run("servers: []", "apply", "-f", "-", "--yes"), "Nothing to change.")
	contains(t, other.run("servers: []", "apply", "-f", "-", "--yes", "--prune"), "-name: shell", "Deleted the server shell.")

	contains(t, other.run("servers: [{name: notes, source: {type: npm, package: '@modelcontextprotocol/server-memory'}}]", "apply", "-f", "-", "--dry-run"), "size_mb", "The catalog has this package")

	t.Log("api reaches any route.")
	contains(t, term.run("", "api", "get", "/servers?limit=1"), `"name": "shell"`)
	contains(t, term.run(`{"amount": 123456789}`, "api", "PUT", "/budget", "-"), `"amount": 123456789`)
	contains(t, term.fails("", "api", "PATCH", "/servers/shell", `{"pool": {"warm": 99}}`), "pool.warm must be between")
	contains(t, term.fails("", "api", "GET", "servers"), "must start with a slash")
	contains(t, term.fails("", "api", "GET", "/audit/export?format=csv"), "not JSON")

	t.Log("Everyday commands.")
	equal(t, "a call", term.run("", "call", "shell", "run", `{"command": "printf '\\033[31m%s' $GREETING"}`), "no\n")
	contains(t, term.fails("", "call", "shell", "run", `{"command": "rm -r /"}`), "no-rm")
	contains(t, term.run("", "audit", "tail", "--decision", "deny"), "shell tools/call run deny no-rm")
	contains(t, term.run("", "servers", "allow", "shell", "api.test:443"), "Reaches: api.test:443")
	contains(t, term.run(exported, "apply", "-f", "-", "--yes"), "-    - api.test:443", "Updated the server shell.")
	contains(t, term.run("", "servers", "get", "shell"), "Tools:   run", "Reaches: none")
	contains(t, term.run("", "servers", "logs", "shell"), "== Sandbox")
	contains(t, term.fails("", "servers", "add", "typo", "npm:@modelcontextprotocol/server-memory@0.0.0-absent"), "typo is failed", "0.0.0-absent")
	term.run("", "servers", "delete", "typo")
	term.run("a value\n", "secrets", "set", "api", "--hosts", "api.test:443")
	contains(t, term.run("", "secrets", "list"), "api.test:443")
	contains(t, term.fails("", "secrets", "delete", "absent"), "absent")
	contains(t, term.run("", "approvals", "list"), "STATUS")
	agent := strings.TrimSpace(term.run("", "keys", "create", "laptop", "--servers", "shell"))
	contains(t, term.run("", "keys", "list"), "laptop")
	equal(t, "an agent's call", term.run("", "call", "shell", "run", `{"command": "echo mine"}`, "--api-key", agent), "mine\n")
	contains(t, term.fails("", "call", "other", "run", "--api-key", agent), "may not use")
	contains(t, term.run("", "policy", "check"), `rules "no-rm" matches 1 pinned tool(s): shell__run`)
	for _, command := range [][]string{{"apply", "-f", "-", "--yes"}, {"keys", "create", "typo", "--tools", "shell__rnu"}} {
		_, warned, err := term.try(`policy: {rate_limits: [{name: slow, per: key, calls: 1, seconds: 1, tools: [shell__rnu]}]}`, command...)
		contains(t, fmt.Sprint(warned, err), `"shell__rnu" matches no pinned tool. Did you mean "shell__run"?`, "<nil>")
	}
	contains(t, term.fails("", "policy", "check"), `Warning: rate_limits "slow"`)
	contains(t, term.fails("", "keys", "list", "--api-key", agent), "needs an admin key")
	var old struct{ ID, Key string }
	harness.Must(t, json.Unmarshal([]byte(term.run("", "keys", "create", "old", "--json")), &old))
	contains(t, term.fails("", "keys", "list", "--api-key", strings.TrimSpace(term.run("", "keys", "rotate", old.ID))), "needs an admin key")
	contains(t, term.fails("", "keys", "list", "--api-key", old.Key), "not valid")

	for _, revision := range []string{revisions.LastWithHandshake, revisions.Stateless} {
		t.Log("The bridge, at", revision)
		connect := func(key string) (*mcp.ClientSession, error) {
			bridge := &mcp.CommandTransport{Command: term.command("connect", tenant.MCPURL("shell"), "--api-key", key)}
			return mcp.NewClient(&mcp.Implementation{Name: "stdio", Version: "1"}, nil).Connect(harness.Context(t), bridge, &mcp.ClientSessionOptions{ProtocolVersion: revision})
		}
		_, err := connect("bh_wrong")
		contains(t, fmt.Sprint(err), "This API key is not valid")
		session, err := connect(agent)
		if err != nil {
			t.Fatal(err)
		}
		run(t, session, "echo 🙂 >/tmp/note")
		equal(t, "its own sandbox", run(t, session, "cat /tmp/note"), "🙂")
		runFails(t, connectStateless(t, tenant.MCPURL("shell"), agent), "cat /tmp/note")
		var live struct{ Items []struct{ ID string } }
		harness.Do(t, tenant, http.MethodGet, "/servers/shell/sandboxes", nil, &live)
		for _, box := range live.Items {
			harness.Do(t, tenant, http.MethodDelete, "/servers/shell/sandboxes/"+box.ID, nil, nil)
		}
		runFails(t, session, "cat /tmp/note")
		equal(t, "a new session", run(t, session, "ls /tmp/note 2>/dev/null || echo fresh"), "fresh")
		if err := session.Close(); err != nil {
			t.Error(err)
		}
	}
}
