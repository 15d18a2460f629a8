package e2e_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/servers/spec"
)

func TestMemoryGoesToThoseWhoCanUseIt(t *testing.T) {
	t.Parallel()
	running := harness.Start(t, func(o *instance.Options) {
		o.ServeArgs = []string{"--sandbox-memory-mb", "4096", "--build-timeout", "1m"}
	})

	t.Run("a request that the plan refuses holds none", func(t *testing.T) {
		tenant, plan := harness.Tenant(t, running, "small"), filepath.Join(t.TempDir(), "plan.json")
		if err := os.WriteFile(plan, []byte(`{"name":"small","limits":{"memory_mb":256}}`), 0o600); err != nil {
			t.Fatal(err)
		}
		orPanic(running.Admin(harness.Context(t), "plan", "put", plan))
		orPanic(running.Admin(harness.Context(t), "plan", "assign", "small", "small"))
		harness.Until(t, "the plan applies", func() bool {
			var made struct{ ID string }
			err := tenant.Do(harness.Context(t), http.MethodPost, "/sandboxes", object{"limits": object{"memory_mb": 512}}, &made)
			if err == nil {
				machine{t, tenant, made.ID}.do(http.MethodDelete, "", nil, nil)
			}
			return err != nil
		})
		refused(t, tenant, http.StatusForbidden, http.MethodPost, "/sandboxes", object{"limits": object{"memory_mb": 1024}})
		granted := newMachine(t, tenant, object{"limits": object{"memory_mb": 128}})
		contains(t, scrape(t, running), "bulkhead_sandbox_memory_bytes{")
		granted.do(http.MethodDelete, "", nil, nil)
		lacks(t, scrape(t, running), "bulkhead_sandbox_memory_bytes{")
	})

	t.Run("a build puts idle sessions to sleep, and gives way to calls", func(t *testing.T) {
		tenant, def := harness.Tenant(t, running, "acme"), probe.Definition("probe")
		def.Limits.MemoryMB, def.Pool, def.Timeouts.SleepSeconds = 1024, spec.Pool{}, 1200
		harness.Add(t, tenant, def)
		var recalls []func() string
		for _, note := range []string{"0", "1", "2"} {
			session := harness.Connect(t, tenant.MCPURL("probe"), tenant.Key)
			harness.Call(t, session, "remember", object{"text": note})
			recalls = append(recalls, func() string { return harness.Call(t, session, "recall", nil) })
		}
		slow := probe.Definition("slow")
		slow.Pool, slow.Build.Run = spec.Pool{}, []string{"echo the $((1+1))nd stage; sleep 4"}
		harness.Do(t, tenant, http.MethodPost, "/servers", slow, nil)
		harness.Until(t, "the build has its sandbox", func() bool {
			var server instance.Server
			harness.Do(t, tenant, http.MethodGet, "/servers/slow", nil, &server)
			return server.Status != spec.Building || strings.Contains(harness.Logs(t, tenant, "slow").Build.Text, "the 2nd stage")
		})
		for i, recall := range recalls {
			equal(t, "a session's memory", recall(), strconv.Itoa(i))
		}
		harness.Await(t, tenant, "slow", spec.Ready)
	})
}

func TestATenantOverItsDiskShareIsStoppedAndLosesNothing(t *testing.T) {
	t.Parallel()
	running := harness.Start(t, func(o *instance.Options) { o.ServeArgs = []string{"--tenant-disk-mb", "200"} })
	greedy, modest := harness.Tenant(t, running, "greedy"), harness.Tenant(t, running, "modest")
	const fill = "while :; do head -c 4M /dev/urandom >>big; sleep 0.05; done"

	t.Log("Snapshots count, and one that doesn't fit is refused.")
	m := newMachine(t, greedy, object{})
	m.sh("echo kept >note; head -c 70M /dev/urandom >first")
	var snapshot struct{ ID string }
	m.do(http.MethodPost, "/snapshots", object{}, &snapshot)
	contains(t, refused(t, greedy, http.StatusForbidden, http.MethodPost, m.path("/snapshots"), object{}), "its share is 200 MB")
	equal(t, "a sandbox within the share", m.sh("cat note"), "kept")
	harness.Do(t, greedy, http.MethodDelete, "/snapshots/"+snapshot.ID, nil, nil)

	t.Log("A sandbox that writes on is paused, and nothing new starts.")
	contains(t, refused(t, greedy, http.StatusForbidden, http.MethodPost, m.path("/exec"), object{"command": fill}), "its share is 200 MB")
	harness.Until(t, "it is paused", func() bool { return m.get().State == ondemand.Paused })
	refused(t, greedy, http.StatusForbidden, http.MethodPost, "/sandboxes", object{})
	refused(t, greedy, http.StatusForbidden, http.MethodPost, m.path("/resume"), nil)

	t.Log("Another tenant has its own share, of which data folders are a part.")
	keeper := probe.Node("keeper", strings.Replace(probe.Script, "const tools = {", `const tools = {
		flood: () => new Promise(() => setInterval(() => fs.appendFileSync("/data/big", Buffer.alloc(4 << 20, 1), { flush: true }), 50)),`, 1))
	keeper.Isolation, keeper.Data = spec.IsolationTenant, &spec.Data{SizeMB: 1024}
	harness.Add(t, modest, keeper)
	session := harness.Connect(t, modest.MCPURL("keeper"), modest.Key)
	harness.Call(t, session, "write", object{"path": "/data/note", "text": "kept"})
	contains(t, <-later(harness.Context(t), session, "flood", nil), "its share is 200 MB")
	download := send(t, http.MethodGet, modest.URL+"/api/v1/servers/keeper/data", modest.Key, "", "") //nolint:bodyclose // bodyOf does.
	equal(t, "a download over the share", download.StatusCode, http.StatusOK)
	bodyOf(t, download)
	harness.Do(t, modest, http.MethodDelete, "/servers/keeper", nil, nil)

	t.Log("Nothing starts in the reserve, and with room again the sandbox is whole.")
	for _, reserve := range []string{"1000000000", "0"} {
		if err := running.Stop(); err != nil {
			t.Fatal(err)
		}
		options := running.Options
		options.ServeArgs = []string{"--disk-reserve-mb", reserve}
		running = harness.Restart(t, options)
		if greedy.URL, modest.URL = running.URL, running.URL; reserve != "0" {
			contains(t, refused(t, modest, http.StatusServiceUnavailable, http.MethodPost, "/sandboxes", object{}), "disk is full")
		}
	}
	equal(t, "the paused sandbox", m.sh("cat note; test -s big"), "kept")
}
