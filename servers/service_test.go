package servers_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/internal/fault"
	"bulkhead/internal/jobs/jobstest"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes/nodes"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newService returns a service that has not been started, and a tenant's ID.
func newService(t *testing.T) (*servers.Service, servers.Config, string) {
	config := servers.Config{DB: pgtest.New(t), Runtime: runtimetest.New(t), MaxServers: 5}
	config.Jobs = jobstest.New(t, config.DB)
	store := tenants.NewStore(config.DB.Gorm, nil)
	t.Cleanup(store.Close)
	return must(servers.New(config)), config, must(store.CreateTenant(t.Context(), "acme", "")).ID
}

func TestDefinitionsAreStored(t *testing.T) {
	service, config, tenant := newService(t)
	ctx, script := t.Context(), "'); DROP TABLE servers; -- \x00 <b> 🙂"
	for _, name := range []string{"c", "a-b", "ab", "a", "b"} {
		must(service.Editor.Create(ctx, tenant, probe.Node(name, script)))
	}
	if _, err := service.Editor.Create(ctx, tenant, probe.Node("d", "")); fault.From(err).Code != "too_many_servers" {
		t.Errorf("past the limit: %v", err)
	}
	var names []string
	for cursor, more := "", true; more; more = cursor != "" {
		page, next, err := service.Reader.List(ctx, tenant, cursor, 2)
		for _, server := range must(page, err) {
			if names = append(names, server.Name); server.Source.Files != nil {
				t.Errorf("a list holds the files of %s", server.Name)
			}
		}
		cursor = next
	}
	if !slices.Equal(names, []string{"a", "a-b", "ab", "b", "c"}) {
		t.Errorf("the pages hold %v", names)
	}
	if _, err := service.Reader.Get(ctx, tenant, "a\x00\xff"); !fault.Is(err, fault.NotFound) {
		t.Errorf("a name that is not text: %v", err)
	}

	must(service.Editor.Patch(ctx, tenant, "a", []byte(`{"env":{"A":"1","B":"2"},"limits":{"memory_mb":128},"pool":{"warm":0}}`)))
	must(service.Editor.Patch(ctx, tenant, "a", []byte(`{"env":{"A":null},"limits":null}`)))
	if _, err := service.Editor.Patch(ctx, tenant, "a", []byte(`{"env":{"C":"3"},"pool":{"warm":-1}}`)); !fault.Is(err, fault.Invalid) {
		t.Errorf("a bad patch: %v", err)
	}
	got := must(service.Editor.Update(ctx, tenant, "a", with(must(service.Reader.Get(ctx, tenant, "a")).Definition)))
	if described := fmt.Sprint(got.Version, got.Env, got.Limits.MemoryMB, got.Pool); described != "3 map[B:2] 512 {0 0}" {
		t.Errorf("after the edits: %s", described)
	}
	if stored := must(service.Reader.Get(ctx, tenant, "a")).Source.Files["server.js"]; stored != script {
		t.Errorf("the file came back as %q", stored)
	}

	for i := range 60 {
		must(service.Editor.Update(ctx, tenant, "b", with(probe.Node("b", fmt.Sprint(i)))))
	}
	var sources int
	err := config.DB.Pool.QueryRow(ctx, "SELECT count(*) FROM server_sources WHERE server_id = $1", must(service.Reader.Get(ctx, tenant, "b")).ID).Scan(&sources)
	if err != nil || sources != 50 {
		t.Errorf("%d sources are kept: %v", sources, err)
	}
}

func TestAnEditTakesOverARunningBuild(t *testing.T) {
	service, config, tenant := newService(t)
	ctx := harness.Context(t)
	if err := service.Start(ctx); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Close)
	jobstest.Start(t, config.Jobs)
	must(service.Editor.Create(ctx, tenant, probe.Node("s", "setInterval(() => {}, 1000)")))
	if _, err := service.Routes.Serving(must(service.Routes.Route(tenant, "s"))); fault.From(err).Code != "server_building" {
		t.Errorf("a claim during the first build: %v", err)
	}

	logs, edited := map[int64]string{}, false
	var last build.LogChunk
	err := service.Builds.FollowLog(ctx, tenant, "s", 0, func(chunk build.LogChunk) (err error) {
		if chunk.Offset != int64(len(logs[chunk.Build])) {
			t.Errorf("a chunk at %d follows %d bytes", chunk.Offset, len(logs[chunk.Build]))
		}
		logs[chunk.Build], last = logs[chunk.Build]+chunk.Text, chunk
		if !edited && strings.Contains(chunk.Text, "taking its snapshot") {
			edited = true
			_, err = service.Editor.Update(ctx, tenant, "s", with(probe.Definition("s")))
		}
		return err
	})
	if err != nil || len(logs) != 2 || !strings.Contains(logs[last.Build], "Ready: version 2") {
		t.Fatalf("followed %v: %v", logs, err)
	}
	if stored := must(service.Builds.Log(ctx, tenant, "s", 4)); stored.Text != logs[last.Build][4:] || !stored.Done {
		t.Errorf("the stored log is %+v", stored)
	}
	must(config.Runtime.Claim(ctx, tenant, "s", "", nodes.For{})).Destroy()
}

// with is an edit that replaces a whole definition.
func with(def spec.Definition) func(*servers.Server) (spec.Definition, error) {
	return func(*servers.Server) (spec.Definition, error) { return def, nil }
}
