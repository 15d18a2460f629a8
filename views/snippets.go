package views

import (
	"encoding/json"
	"fmt"
	"strings"
)

// keyPlaceholder stands where the key goes, on pages that can't know it.
const keyPlaceholder = "YOUR_API_KEY"

// stdioBridge connects a client whose configuration file takes only programs.
// It is pinned because it runs on people's own machines, with their key.
const stdioBridge = "mcp-remote@0.15.1"

// snippet is how one client is connected to one server.
type snippet struct {
	Client, Where, Text string
}

func snippets(e Endpoint, key string) []snippet {
	type entry struct {
		Type    string            `json:"type,omitempty"`
		URL     string            `json:"url,omitempty"`
		Headers map[string]string `json:"headers,omitempty"`
		Command string            `json:"command,omitempty"`
		Args    []string          `json:"args,omitempty"`
		Env     map[string]string `json:"env,omitempty"`
	}
	config := func(section string, server entry) string {
		text, _ := json.MarshalIndent(map[string]any{section: map[string]entry{e.Server: server}}, "", "  ") // Strings always encode.
		return string(text)
	}
	bearer := "Bearer " + key
	headers := map[string]string{"Authorization": bearer}
	// The value goes through a variable because Claude Desktop on Windows splits arguments at spaces.
	bridge := []string{"-y", stdioBridge, e.URL, "--header", "Authorization:${BULKHEAD_AUTH}"}
	if strings.HasPrefix(e.URL, "http:") {
		bridge = append(bridge, "--allow-http")
	}
	url, header := shellQuote(e.URL), shellQuote("Authorization: "+bearer)
	return []snippet{
		{"Claude Code", "Run this in your project's folder.",
			fmt.Sprintf("claude mcp add --transport http %s \\\n  %s \\\n  --header %s", e.Server, url, header)},
		{"Claude Desktop", "Add this to claude_desktop_config.json (Settings, Developer, Edit Config), then restart the app. It needs Node.js.",
			config("mcpServers", entry{Command: "npx", Args: bridge, Env: map[string]string{"BULKHEAD_AUTH": bearer}})},
		{"Cursor", "Add this to ~/.cursor/mcp.json.",
			config("mcpServers", entry{URL: e.URL, Headers: headers})},
		{"VS Code", "Add this to mcp.json (run “MCP: Open User Configuration”).",
			config("servers", entry{Type: "http", URL: e.URL, Headers: headers})},
		{"curl", "This opens a session, lists the tools and closes it.", fmt.Sprintf(curlScript, url, header)},
	}
}

const curlScript = `mcp() {
  curl -sS %s \
    -H %s \
    -H 'Content-Type: application/json' \
    -H 'Accept: application/json, text/event-stream' "$@"
}
session=$(mcp -i -d '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"curl","version":"1"}}}' |
  grep -i '^mcp-session-id:' | tr -d '\r')
mcp -H "$session" -d '{"jsonrpc":"2.0","method":"notifications/initialized"}'
mcp -H "$session" -d '{"jsonrpc":"2.0","id":2,"method":"tools/list"}'
mcp -H "$session" -X DELETE`

func shellQuote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
