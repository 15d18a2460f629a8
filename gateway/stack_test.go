package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/calls"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/gateway"
	"bulkhead/internal/jobs/jobstest"
	"bulkhead/internal/journal"
	"bulkhead/internal/netguard"
	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/node"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/build"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/toolsets"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

// stack is everything below the gateway, all real, with the probe as tenant
// acme's server "probe".
type stack struct {
	config gateway.Config
	tenant tenants.Tenant
	db     *postgres.DB

	runtime      *runtimetest.Runtime
	dataDir      string
	servers      *servers.Service
	closeServers func()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStack(t *testing.T) *stack {
	s := newBareStack(t)
	s.add(t, probe.Definition("probe"))
	return s
}

func newBareStack(t *testing.T) *stack {
	db, ctx := pgtest.New(t), harness.Context(t)
	store := tenants.NewStore(db.Gorm, nil)
	t.Cleanup(store.Close)
	vault := must(secrets.Open(ctx, db.Gorm, "", t.TempDir(), &netguard.Dialer{}, nil))
	t.Cleanup(vault.Close)
	runtime := runtimetest.NewOn(t, runtimetest.GVisor, func(c *runtimetest.Config) {
		c.Front.Secrets, c.Front.Dialer.AllowPrivate = vault, []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")} // For remote servers.
	})
	trail := must(audit.Open(ctx, audit.Config{DB: db.Pool, DataDir: t.TempDir()}))
	approvals := approval.New(approval.Config{DB: db.Gorm})
	closeLater(t, trail)
	marked := must(marks.Open(t.TempDir(), journal.Disk{}, nil))
	t.Cleanup(marked.Close)
	s := &stack{
		config: gateway.Config{
			Domain: "bulkhead.localhost", Web: http.NotFoundHandler(), Tenants: store,
			Issuer: must(tenants.NewIssuer(store, t.TempDir())), Vault: vault, Audit: trail, Marks: marked, Approvals: approvals,
		},
		db: db, runtime: runtime, tenant: must(store.CreateTenant(ctx, "acme", "")),
	}
	s.start(t, t.TempDir())
	return s
}

// start makes the parts that each front has anew, on the runtime's newest connection.
func (s *stack) start(t *testing.T, dataDir string) {
	ctx, c := harness.Context(t), &s.config
	c.Runtime, s.dataDir = s.runtime.Node, dataDir
	runner := jobstest.New(t, s.db)
	s.servers = must(servers.New(servers.Config{DB: s.db, Jobs: runner, Vault: c.Vault, Runtime: c.Runtime}))
	c.Routes = s.servers.Routes
	if err := s.servers.Start(ctx); err != nil {
		t.Fatal(err)
	}
	stopJobs := jobstest.Start(t, runner)
	s.closeServers = func() {
		stopJobs()
		s.servers.Close()
	}
	t.Cleanup(s.servers.Close)
	c.Sandboxes = must(sandboxes.New(ctx, sandboxes.Config{DB: s.db.Gorm, DataDir: dataDir}))
	closeLater(t, c.Sandboxes)
	c.Calls = must(calls.Open(ctx, calls.Config{DB: s.db.Pool, Audit: c.Audit, SandboxLog: func(context.Context, string, string) string { return "" }}))
	t.Cleanup(c.Calls.Close)
	c.Toolsets = must(toolsets.Open(ctx, s.db.Gorm, "", nil))
	c.Policy = must(policy.Open(ctx, policy.Config{DB: s.db.Gorm, Toolsets: c.Toolsets, Routes: c.Routes, Marks: c.Marks, Tenants: c.Tenants, Audit: c.Audit}))
}

func closeLater(t *testing.T, closers ...io.Closer) {
	for _, closer := range closers {
		t.Cleanup(func() {
			if err := closer.Close(); err != nil {
				t.Error(err)
			}
		})
	}
}

func (s *stack) add(t *testing.T, def spec.Definition) {
	ctx := harness.Context(t)
	must(s.servers.Editor.Create(ctx, s.tenant.ID, def))
	if err := s.servers.Builds.FollowLog(ctx, s.tenant.ID, def.Name, 0, func(build.LogChunk) error { return nil }); err != nil {
		t.Fatal(err)
	}
	if server := must(s.servers.Reader.Get(ctx, s.tenant.ID, def.Name)); server.Status != spec.Ready {
		t.Fatalf("%s: %s\n%s", server.Status, server.Error, server.Stderr)
	}
}

// features returns the name of a server that the cases share, and adds it on first use.
func (s *stack) features(t *testing.T, era, isolation string) string {
	name := era + "-" + isolation
	if _, err := s.servers.Routes.Route(s.tenant.ID, name); err != nil {
		s.add(t, probe.Features(name, era, isolation))
	}
	return name
}

func (s *stack) live(serverID string) []sandboxes.Record {
	return must(s.config.Sandboxes.Live(context.Background(), s.tenant.ID, serverID))
}

func (s *stack) stopAll() {
	for _, live := range s.live("") {
		_ = s.config.Sandboxes.Stop(context.Background(), s.tenant.ID, live.ID) // It may have just ended.
	}
}

func (s *stack) untilNothingSleeps(t *testing.T) {
	harness.Until(t, "no sleeping state is on disk", func() bool {
		found := false
		err := s.config.Runtime.States.Collect(t.Context(), func(node.State) bool { found = true; return true })
		return err == nil && !found
	})
}

// client returns a client, with a key of its own, of a gateway of its own.
func (s *stack) client(t *testing.T, adjust ...func(*gateway.Config)) *client {
	config := s.config
	for _, change := range adjust {
		change(&config)
	}
	front := gateway.New(config)
	server := httptest.NewServer(front)
	t.Cleanup(server.Close)
	closeLater(t, front)
	t.Cleanup(s.stopAll) // Or each would be put to sleep.
	return &client{t: t, ctx: harness.Context(t), url: server.URL + "/mcp/acme/probe", key: s.key(t, tenants.KeySpec{})}
}

func (s *stack) key(t *testing.T, spec tenants.KeySpec) string {
	spec.Name = "test"
	_, token, err := s.config.Tenants.CreateKey(t.Context(), s.tenant.ID, spec)
	return must(token, err)
}

// client speaks Streamable HTTP by hand, to see exactly what is on the wire.
type client struct {
	t                 *testing.T
	ctx               context.Context
	url, key, session string
}

type reply struct {
	status int
	header http.Header
	body   *bufio.Reader
}

// do sends a request with the given pairs of header names and values.
func (c client) do(method, body string, headers ...string) reply {
	c.t.Helper()
	request := must(http.NewRequestWithContext(c.ctx, method, c.url, strings.NewReader(body)))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if c.session != "" {
		request.Header.Set("Mcp-Session-Id", c.session)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := instance.HTTPClient(c.key).Do(request)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return reply{response.StatusCode, response.Header, bufio.NewReader(response.Body)}
}

func (r reply) text() string { return string(must(io.ReadAll(r.body))) }

// event returns the next event's data, or "" at the stream's end.
func (r reply) event() string {
	for {
		line, err := r.body.ReadString('\n')
		if data, ok := strings.CutPrefix(line, "data: "); ok || err != nil {
			return strings.TrimSpace(data)
		}
	}
}

func initialize(revision string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":%q,"capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`, revision)
}

// open returns a copy of the client that is in a new session.
func (c client) open(revision string) *client {
	c.t.Helper()
	c.session = ""
	opened := c.do(http.MethodPost, initialize(revision))
	c.session = opened.header.Get("Mcp-Session-Id")
	c.expect(opened, http.StatusOK, `"protocolVersion":"`+revision+`"`)
	c.expect(c.do(http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`), http.StatusAccepted)
	return &c
}

func toolCall(id, tool, args string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, id, tool, args)
}

// hold starts a call that waits for "release", and returns once the server has it.
func (c client) hold(id, text string) reply {
	c.t.Helper()
	held := c.do(http.MethodPost, fmt.Sprintf(
		`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":"hold","arguments":{"text":%[2]q},"_meta":{"progressToken":%[2]q}}}`, id, text))
	c.contains(held.event(), `"progressToken":"`+text+`"`)
	return held
}

// call returns the text of a call that must succeed.
func (c client) call(tool, args string) string {
	c.t.Helper()
	body := c.do(http.MethodPost, toolCall(`"call"`, tool, args), "Accept", "application/json").text()
	var decoded struct {
		ID     string
		Result struct{ Content []struct{ Text string } }
	}
	if json.Unmarshal([]byte(body), &decoded) != nil || decoded.ID != "call" || len(decoded.Result.Content) != 1 {
		c.t.Fatalf("%s answered %.500s", tool, body)
	}
	return decoded.Result.Content[0].Text
}

func (c client) expect(r reply, status int, parts ...string) {
	c.t.Helper()
	body := r.text()
	if r.status != status {
		c.t.Fatalf("status %d, want %d: %.500s", r.status, status, body)
	}
	c.contains(body, parts...)
}

func (c client) contains(text string, parts ...string) {
	c.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			c.t.Fatalf("%.1500q lacks %q", text, part)
		}
	}
}
