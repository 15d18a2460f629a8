package e2e_test

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

// ledger's tool "enter" writes a line in two halves, 100 ms apart.
var ledger = strings.Replace(probe.Script, "const tools = {", `const tools = {
  enter: async () => {
    fs.appendFileSync("/data/ledger", "(");
    await new Promise((resolve) => setTimeout(resolve, 100));
    fs.appendFileSync("/data/ledger", ")");
    return "ok";
  },`, 1)

func TestBackupsAndDownloadsUnderLoadAreOfOneMoment(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	for _, name := range []string{"looped", "stuck"} {
		def := probe.Node(name, ledger)
		def.Isolation, def.Data, def.Timeouts.CallSeconds = spec.IsolationTenant, &spec.Data{SizeMB: 16}, 300
		harness.Add(t, tenant, def)
	}
	load, stop := context.WithCancel(harness.Context(t))
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for range 2 {
		session := orPanic(instance.Open(harness.Context(t), tenant.MCPURL("looped"), tenant.Key))
		orPanic(session.Call(harness.Context(t), "enter", "{}"))
		clients.Go(func() {
			for load.Err() == nil {
				if got, err := session.Call(context.WithoutCancel(load), "enter", "{}"); got != "ok" {
					t.Errorf("a call during the backup gave %q, %v", got, err)
					return
				}
			}
		})
	}
	stuck := harness.Connect(t, tenant.MCPURL("stuck"), tenant.Key)
	harness.Call(t, stuck, "enter", nil)
	outcome := later(harness.Context(t), stuck, "hold", object{"text": "held throughout"})
	harness.Until(t, "a call is held", func() bool { return harness.Call(t, stuck, "held", nil) == "1" })
	entries := func(text string) int {
		t.Helper()
		equal(t, "the halves", strings.Count(text, "("), strings.Count(text, ")"))
		return strings.Count(text, ")")
	}

	for range 2 {
		response := send(t, http.MethodGet, tenant.URL+"/api/v1/servers/looped/data", tenant.Key, "", "")
		archive := tar.NewReader(orPanic(gzip.NewReader(response.Body)))
		orPanic(archive.Next())
		if entries(string(orPanic(io.ReadAll(archive)))) < 2 || response.Body.Close() != nil {
			t.Error("the download lacks entries")
		}
	}
	file := filepath.Join(t.TempDir(), "backup")
	if _, err := running.Run(harness.Context(t), "backup", file); err != nil {
		t.Fatal(err)
	}
	harness.Call(t, stuck, "release", nil)
	contains(t, <-outcome, "held throughout")
	stop()
	clients.Wait()

	t.Log("A folder that can't be copied is named by its server.")
	for _, dir := range orPanic(filepath.Glob(running.DataDir + "/data/*/*")) {
		if err := os.Symlink("/proc/version", dir+"/unreadable.ext4"); err != nil {
			t.Fatal(err)
		}
	}
	_, err := running.Run(harness.Context(t), "backup", file)
	if !regexp.MustCompile(`the server "(looped|stuck)" of the tenant "acme"`).MatchString(fmt.Sprint(err)) {
		t.Errorf("got %v", err)
	}

	options := instance.Options{Binary: running.Binary, DataDir: filepath.Join(t.TempDir(), "restored"), Args: []string{"--database-url", emptyDatabase(t)}}
	orPanic((&instance.Instance{Options: options}).Run(harness.Context(t), "restore", file))
	restored := harness.Restart(t, options)
	tenant.URL = restored.URL
	for _, name := range []string{"looped", "stuck"} {
		audited := 0
		for cursor, more := "", true; more; more = cursor != "" {
			var page struct {
				Items []object
				Next  string `json:"next_cursor"`
			}
			harness.Do(t, tenant, http.MethodGet, "/audit?tool=enter&server="+name+"&cursor="+cursor, nil, &page)
			audited, cursor = audited+len(page.Items), page.Next
		}
		kept := harness.CallGo(t, tenant.MCPURL(name), tenant.Key, "read", object{"path": "/data/ledger"})
		equal(t, name+"'s entries, against those on record", entries(kept), audited)
	}
	contains(t, orPanic(restored.Run(harness.Context(t), "audit", "verify")), "acme: ok")
}
