// Package githost keeps git repositories for tests, and serves them as a git host does.
package githost

import (
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Host is an http.Handler for the repositories under its folder.
type Host struct {
	http.Handler
	Dir string
}

// New returns a host with no repository.
func New(t testing.TB) *Host {
	t.Helper()
	git, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	return &Host{Dir: dir, Handler: &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}}}
}

// Git runs git in a repository, and returns what it printed.
func (h *Host) Git(t testing.TB, repository string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@git.test"}, args...)...)
	command.Dir, command.Env = filepath.Join(h.Dir, repository), append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	printed, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("git %s: %v\n%s", args, err, printed)
	}
	return strings.TrimSpace(string(printed))
}

// Commit adds files to the branch main of a repository, which it makes if need be, and
// returns the commit.
func (h *Host) Commit(t testing.TB, repository, message string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		name = filepath.Join(h.Dir, repository, name)
		err := os.MkdirAll(filepath.Dir(name), 0o755)
		if err == nil {
			err = os.WriteFile(name, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	h.Git(t, repository, "init", "--quiet", "--initial-branch=main")
	h.Git(t, repository, "add", "--all")
	h.Git(t, repository, "commit", "--quiet", "--message", message)
	return h.Git(t, repository, "rev-parse", "HEAD")
}
