package client

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"bulkhead/catalog/importer"
	"bulkhead/internal/inorder"
)

func TestImportingAProject(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil || testing.Short() {
		t.Skip("it needs git")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root := t.TempDir()
	dir := filepath.Join(root, "notes")
	must(os.MkdirAll(filepath.Join(dir, "node_modules"), 0o700))
	for name, text := range inorder.Map(map[string]string{"fastmcp.json": `{"source": {"path": "a.py"}}`, "a.py": "", "manifest.json": "{}", ".env": "A=b", "node_modules/b": ""}) {
		must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	must(os.WriteFile(filepath.Join(root, "outside"), nil, 0o600))
	must(os.Symlink("../outside", filepath.Join(dir, "link")))
	for _, line := range []string{"init -q -b trunk", "add .", "-c user.name=a -c user.email=a@a.test commit -qm a"} {
		must(exec.CommandContext(t.Context(), "git", append([]string{"-C", root}, strings.Fields(line)...)...).Run())
	}
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "url.file://"+root+".insteadOf")
	t.Setenv("GIT_CONFIG_VALUE_0", "https://git.test/all.git")

	command := newImportCommand()
	command.SetContext(t.Context())
	server := func(name string) importer.Server {
		data, repository, err := readImported(command, name)
		must(err)
		result, err := importer.Parse(data, repository)
		if must(err); len(result.Servers) != 1 || result.Servers[0].Definition.Name != "notes" {
			t.Fatalf("%s: %+v", name, result)
		}
		return result.Servers[0]
	}
	if files := slices.Sorted(maps.Keys(server(dir).Definition.Source.Files)); !slices.Equal(files, []string{"a.py", "manifest.json"}) {
		t.Errorf("the folder gave %q", files)
	}
	if source := server("https://git.test/all.git#trunk:notes").Definition.Source; source.URL != "https://git.test/all.git" || source.Ref != "trunk" || source.Dir != "notes" {
		t.Errorf("the repository gave %+v", source)
	}
	for name, says := range inorder.Map(map[string]string{root: "has none of fastmcp.json", "https://git.test/all.git": "has none of fastmcp.json", "https://git.test/all.git#none": "could not fetch"}) {
		if _, _, err := readImported(command, name); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", name, err, says)
		}
	}
}
