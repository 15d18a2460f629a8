package e2e_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/e2e/harness"
	"bulkhead/runtime/runtimetest"
)

// fence finds a page's commands, and what it says that they print. A block marked "sh manual" is
// one that the reader must fill in, or that the test has done in its own way.
var fence = regexp.MustCompile("(?ms)^```(sh|text)\n(.*?)\n```$")

// follow runs the commands of a page of the manual as they are written. Only one whose output the page shows may fail.
func follow(t *testing.T, page string, env ...string) {
	text := orPanic(os.ReadFile(filepath.Join(runtimetest.Root(t), "docs", page)))
	blocks, dir := fence.FindAllStringSubmatch(string(text), -1), t.TempDir()
	if len(blocks) == 0 {
		t.Errorf("%s has no commands", page)
	}
	for i, block := range blocks {
		if block[1] != "sh" {
			continue
		}
		script := exec.CommandContext(harness.Context(t), "bash", "-e", "-o", "pipefail", "-c", block[2])
		script.Dir, script.Env = dir, append(append(os.Environ(), env...), "HOME="+dir, "XDG_CONFIG_HOME=", "PATH="+runtimetest.BinDir(t)+":"+os.Getenv("PATH"))
		if printed, err := script.CombinedOutput(); i+1 < len(blocks) && blocks[i+1][1] == "text" {
			contains(t, string(printed), blocks[i+1][2])
		} else if err != nil {
			t.Errorf("%s: %s: %v\n%s", page, block[2], err, printed)
		}
	}
}

func TestTheTutorialAndTheGuidesWorkAsWritten(t *testing.T) {
	running := harness.Start(t)
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("h1", "Create your first tenant")
	b.fill("slug", "acme"+kb.Enter)
	b.click("Add server")
	b.fill("text", "@modelcontextprotocol/server-everything")
	b.click("Continue")
	b.see("#preview", "server-everything")
	b.click("Add server")
	b.awaitBuild("Ready")
	b.see("#tools", "echo")
	b.look("tutorial-server")
	b.click("Make my key")
	follow(t, "start/tutorial.md", "BULKHEAD_API_KEY="+b.copied("API key"), "MCP_URL="+running.URL+"/mcp/acme/everything")
	b.see("#first-call", "Your client")
	b.visit(running.URL + "/t/acme/servers/everything")
	b.see("#waiting", "example.com:443")
	b.see("#waiting", "Allow")
	b.look("tutorial-blocked")
	b.click("Audit")
	for _, shown := range []string{"echo", "gzip-file-as-resource", "My client", "example.com:443"} {
		b.see("main", shown)
	}
	b.look("tutorial-audit")

	b.visit(running.URL + "/t/acme/new-key")
	b.fill("name", "Terminal")
	await[bool](b, `(document.querySelector("[name=role][value=admin]").click(), true)`)
	b.click("Create key")
	admin := []string{"BULKHEAD_URL=" + running.URL, "BULKHEAD_API_KEY=" + b.copied("API key"), "OPERATOR_KEY=" + operatorKey(t, running, running.URL, "operator").Key}
	const needsAPerson = "guides/approvals.md"
	for _, guide := range orPanic(fs.Glob(os.DirFS(filepath.Join(runtimetest.Root(t), "docs")), "guides/*.md")) {
		if guide != needsAPerson {
			t.Run(path.Base(guide), func(t *testing.T) { follow(t, guide, admin...) })
		}
	}

	followed := make(chan struct{})
	go func() {
		defer close(followed)
		follow(t, needsAPerson, admin...)
	}()
	defer func() { <-followed }()
	b.click("Approvals")
	b.see("main", "large-sums")
	b.click("Approve")
}
