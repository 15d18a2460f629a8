package harness

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/instance"
	"bulkhead/mcp/revisions"
	"bulkhead/runtime/runtimetest"
)

// Client opens a session, calls one tool, closes the session and returns the
// result's text. url may be either form of a server's address. With no tool, the TypeScript
// and the Python one return the lengths of the four lists.
type Client func(t testing.TB, url, key, tool string, args map[string]any) string

// Clients are the official MCP clients, by language.
var Clients = map[string]Client{"go": CallGo, "typescript": CallTypeScript, "python": CallPython}

// Connect opens a session with the official Go client, until the test ends. It
// asks for the last revision that has sessions.
func Connect(t testing.TB, url, key string) *mcp.ClientSession {
	t.Helper()
	session, err := instance.Connect(Context(t), url, key, revisions.LastWithHandshake, nil)
	if err != nil {
		t.Fatalf("connecting to %s: %v", url, err)
	}
	t.Cleanup(func() { _ = session.Close() }) // The test may have ended it on purpose.
	return session
}

// ConnectAwake is Connect, and then a request that only the server can answer, so that the session has its sandbox.
func ConnectAwake(t testing.TB, url, key string) *mcp.ClientSession {
	t.Helper()
	session := Connect(t, url, key)
	_, _ = session.ReadResource(Context(t), &mcp.ReadResourceParams{URI: "test://nothing"}) // Any answer will do.
	return session
}

// Call calls a tool that must succeed, and returns its result's text.
func Call(t testing.TB, session *mcp.ClientSession, tool string, args map[string]any) string {
	t.Helper()
	text, err := instance.Call(Context(t), session, tool, args)
	if err != nil {
		t.Fatalf("calling %s: %v", tool, err)
	}
	return text
}

// CallGo is a Client.
func CallGo(t testing.TB, url, key, tool string, args map[string]any) string {
	t.Helper()
	session := Connect(t, url, key)
	text := Call(t, session, tool, args)
	if err := session.Close(); err != nil {
		t.Fatalf("closing the session: %v", err)
	}
	return text
}

// CallTypeScript is a Client.
func CallTypeScript(t testing.TB, url, key, tool string, args map[string]any) string {
	t.Helper()
	return runClient(t, "node", "call.mjs", url, key, tool, args)
}

// CallPython is a Client.
func CallPython(t testing.TB, url, key, tool string, args map[string]any) string {
	t.Helper()
	return runClient(t, filepath.Join(runtimetest.Root(t), ".cache/venv/bin/python"), "call.py", url, key, tool, args)
}

func runClient(t testing.TB, interpreter, script, url, key, tool string, args map[string]any) string {
	t.Helper()
	if args == nil {
		args = map[string]any{}
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(Context(t), interpreter, filepath.Join(runtimetest.Root(t), "e2e/clients", script), url, tool, string(encoded))
	var stderr strings.Builder
	command.Env, command.Stderr = append(os.Environ(), "MCP_KEY="+key), &stderr
	printed, err := command.Output()
	if err != nil {
		t.Fatalf("%s (make setup installs its packages): %v\n%s", script, err, &stderr)
	}
	return string(printed)
}
