package gateway_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// shelve puts every sandbox to sleep, and waits until so many sessions are only in the database, and so many sandboxes in memory.
func (f *fronts) shelve(sessions, inMemory int) {
	f.t.Helper()
	for _, record := range f.live("") {
		f.current.Load().Suspend(f.tenant.ID, record.ID, errors.New("no call is in flight"))
	}
	harness.Until(f.t, fmt.Sprint(sessions, " sessions are shelved"), func() bool {
		return f.rows("mcp_sessions WHERE shelved") == sessions && len(f.config.Sandboxes.Unshelved(f.tenant.ID, "")) == inMemory
	})
}

func (f *fronts) rows(from string) (n int) {
	if err := f.db.Pool.QueryRow(f.t.Context(), "SELECT count(*) FROM "+from).Scan(&n); err != nil {
		f.t.Fatal(err)
	}
	return n
}

// untilLeft waits until the database, the runtime and the gateway's own counts all have so many sessions, each with a sleeping sandbox.
func (f *fronts) untilLeft(n int) {
	f.t.Helper()
	harness.Until(f.t, fmt.Sprint(n, " sleepers are left"), func() bool {
		load := f.current.Load().Loads()[f.tenant.ID]
		return f.config.Sandboxes.Flush(f.t.Context()) == nil && f.rows("mcp_sessions") == n && f.rows("sandboxes WHERE ended_at IS NULL") == n &&
			len(must(f.runtime.States.List(f.t.Context()))) == n && len(f.live("")) == n && load.Sessions == n && load.Asleep == n
	})
}

func TestShelvedSessions(t *testing.T) {
	f := &fronts{stack: newBareStack(t), t: t}
	f.config.ShelveAfter, f.config.MaxSessionsPerKey = 20*time.Millisecond, 3
	ctx := harness.Context(t)
	must(f.config.Vault.Put(ctx, f.tenant.ID, "token", secrets.Spec{Value: "the-first-value", Expose: true}))
	for _, name := range []string{"one", "two", "secret"} {
		def := probe.Node(name, counter)
		if def.Pool.Warm, def.Limits.MemoryMB = 0, 128; name == "secret" {
			def.Secrets = []spec.Binding{{Secret: "token", Env: "TOKEN"}}
		}
		f.add(t, def)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.current.Load().ServeHTTP(w, r) }))
	t.Cleanup(server.Close)
	f.serve()
	c := &client{t: t, ctx: ctx, url: server.URL + "/mcp/acme", key: f.key(t, tenants.KeySpec{})}
	start := func(p peer, tool string) peer {
		t.Helper()
		p.is(p.tool(tool, "{}"), "1")
		return p
	}
	gone := func(p peer) {
		t.Helper()
		p.expect(p.send("ping", "{}"), http.StatusNotFound)
	}

	t.Log("A shelved session wakes with its memory, in this run and the next, and for its own key only.")
	own, combined, labelled := start(c.at("one").peer(newest), "count"), start(c.peer(newest), "two__count"), c.at("one").peer(stateless)
	labelled.label = "nightly"
	start(labelled, "count")
	for i, between := range []func(){func() {}, f.kill} {
		f.shelve(3, 0)
		between()
		if f.untilLeft(3); len(f.config.Sandboxes.Unshelved(f.tenant.ID, "")) > 0 {
			t.Error("a shelved sandbox was loaded before anybody needed it")
		}
		thief := c.fresh(t, f.stack).at("one")
		thief.session = own.session
		gone(peer{client: thief})
		own.is(own.tool("count", "{}")+combined.tool("two__count", "{}")+labelled.tool("count", "{}"), fmt.Sprintf("%d%[1]d%[1]d", i+2))
	}

	t.Log("One with a stream open stays in memory. At the key's limit, the longest unused makes room from the shelf.")
	stream := combined.do(get, "")
	f.shelve(2, 1)
	newer := start(c.at("one").peer(newest), "count")
	gone(own)
	combined.expect(combined.do(http.MethodDelete, ""), http.StatusNoContent)
	combined.is(stream.event(), "")
	f.shelve(2, 0)
	f.untilLeft(2)

	t.Log("An admin sees it, and can stop it.")
	record := f.live("")[0]
	if logs := must(f.config.Sandboxes.Logs(ctx, f.tenant.ID, record.ServerID)); logs[0].ID != record.ID || logs[0].State != sandboxes.Asleep {
		t.Errorf("the newest in the logs is %+v, want %s", logs[0], record.ID)
	}
	if err := f.config.Sandboxes.Stop(ctx, f.tenant.ID, record.ID); err != nil {
		t.Fatal(err)
	}
	f.untilLeft(1)
	gone(newer)

	t.Log("It ends with its user, its token and its key.")
	app := c.fresh(t, f.stack).at("one")
	ann := start(f.onBehalfOf(app, "ann").peer(newest), "count")
	start(f.onBehalfOf(app, "bob").peer(newest), "count")
	start(app.peer(newest), "count")
	f.shelve(4, 0)
	if err := f.current.Load().EraseUser(ctx, f.tenant.ID, tenants.User{Subject: "ann"}); err != nil || len(must(f.runtime.States.List(ctx))) != 3 {
		t.Fatalf("the erased user's state is still there: %v", err)
	}
	gone(ann)
	must(f.config.Issuer.RevokeTokens(ctx, f.tenant.ID, tenants.TokenFilter{Subject: "bob"}))
	f.untilLeft(2)
	if err := f.config.Tenants.RevokeKey(ctx, f.tenant.ID, must(f.config.Tenants.Authenticate(ctx, app.key)).Key.ID); err != nil {
		t.Fatal(err)
	}
	f.untilLeft(1)

	t.Log("It ends with its server and its secret.")
	start(c.at("two").peer(newest), "count")
	start(c.at("secret").peer(newest), "count")
	f.shelve(2, 1)
	must(f.config.Vault.Put(ctx, f.tenant.ID, "token", secrets.Spec{Value: "the-second-value", Expose: true}))
	f.untilLeft(2)
	if err := f.servers.Editor.Delete(ctx, f.tenant.ID, "two"); err != nil {
		t.Fatal(err)
	}
	f.untilLeft(1)

	t.Log("A sandbox ends with its own server's time, and a session of all servers with the longest.")
	start(c.at("one").peer(newest), "count")
	f.shelve(2, 0)
	f.patch(t, "one", `{"timeouts":{"idle_seconds":1}}`)
	f.untilNothingSleeps(t)
	f.shelve(1, 0)
	f.patch(t, "secret", `{"timeouts":{"idle_seconds":1}}`)
	f.untilLeft(0)
}
