package discover

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// Computer says where a person's files are.
type Computer struct {
	// OS is as in runtime.GOOS. Project is the folder whose own files are read too.
	OS, Home, Project string
	Getenv            func(string) string
}

// place is a file that a client reads, and the keys under which it has servers. A * in the keys is any key.
type place struct {
	client, path string
	keys         [][]string
	// shared says that it is a project's, which other people may use too.
	shared bool
}

const (
	claudeCode = "Claude Code"
	vsCode     = "VS Code"
)

// places lists a person's own files first.
func (c Computer) places() (all []place) {
	add := func(client, keys string, path ...string) {
		p := place{client: client, path: filepath.Join(path...)}
		for under := range strings.FieldsSeq(keys) {
			p.keys = append(p.keys, strings.Split(under, "/"))
		}
		all = append(all, p)
	}
	folder := func(variable string, otherwise ...string) string {
		return cmp.Or(c.Getenv(variable), filepath.Join(append([]string{c.Home}, otherwise...)...))
	}
	settings := folder("XDG_CONFIG_HOME", ".config")
	zed := filepath.Join(settings, "zed")
	switch c.OS {
	case "darwin":
		settings, zed = filepath.Join(c.Home, "Library", "Application Support"), filepath.Join(c.Home, ".config", "zed")
	case "windows":
		settings = folder("APPDATA", "AppData", "Roaming")
		zed = filepath.Join(settings, "Zed")
		// An application that was installed as an MSIX package has a private copy of that folder.
		for _, dir := range foldersIn(filepath.Join(folder("LOCALAPPDATA", "AppData", "Local"), "Packages"), "Claude_") {
			add("Claude Desktop", "mcpServers", dir, "LocalCache", "Roaming", "Claude", "claude_desktop_config.json")
		}
	}
	add("Claude Desktop", "mcpServers", settings, "Claude", "claude_desktop_config.json")
	add(claudeCode, "mcpServers projects/*/mcpServers", folder("CLAUDE_CONFIG_DIR"), ".claude.json")
	add("Cursor", "mcpServers", c.Home, ".cursor", "mcp.json")
	const inSettings = "mcp/servers mcp.servers"
	for _, edition := range []string{"Code", "Code - Insiders", "VSCodium"} {
		user := filepath.Join(settings, edition, "User")
		for _, profile := range append([]string{user}, foldersIn(filepath.Join(user, "profiles"), "")...) {
			add(vsCode, "servers", profile, "mcp.json")
			add(vsCode, inSettings, profile, "settings.json")
		}
	}
	add(vsCode, "mcpServers", folder("COPILOT_HOME", ".copilot"), "mcp-config.json")
	add("Codex", "mcp_servers", folder("CODEX_HOME", ".codex"), "config.toml")
	add("Windsurf", "mcpServers", c.Home, ".codeium", "windsurf", "mcp_config.json")
	add("Zed", "context_servers", zed, "settings.json")
	add("Gemini CLI", "mcpServers", folder("GEMINI_CLI_HOME"), ".gemini", "settings.json")

	own := len(all)
	add(claudeCode, "mcpServers", c.Project, ".mcp.json")
	add("Cursor", "mcpServers", c.Project, ".cursor", "mcp.json")
	add(vsCode, "servers", c.Project, ".vscode", "mcp.json")
	add("Codex", "mcp_servers", c.Project, ".codex", "config.toml")
	add("Zed", "context_servers", c.Project, ".zed", "settings.json")
	add("Gemini CLI", "mcpServers", c.Project, ".gemini", "settings.json")
	for i := own; i < len(all); i++ {
		all[i].shared = true
	}
	return all
}

func foldersIn(dir, prefix string) (paths []string) {
	entries, _ := os.ReadDir(dir) // Most computers have no such folder.
	for _, entry := range entries {
		if !entry.Type().IsRegular() && strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
