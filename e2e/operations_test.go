package e2e_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/mcp/revisions"
	"bulkhead/runtime/egress/egresstest"
	"bulkhead/servers/spec"
)

// collector is an OTLP endpoint.
type collector struct {
	mu    sync.Mutex
	spans map[string]*tracepb.Span // by ID, in hex
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var batch tracepb.TracesData // It is the export request's twin.
	if body, _ := io.ReadAll(r.Body); r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &batch) != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range batch.ResourceSpans {
		for _, span := range resource.ScopeSpans[0].Spans {
			c.spans[hex.EncodeToString(span.SpanId)] = span
		}
	}
}

// ancestry names a span and those above it.
func (c *collector) ancestry(id string) (names string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for span := c.spans[id]; span != nil; span = c.spans[hex.EncodeToString(span.ParentSpanId)] {
		names += "/" + span.Name
	}
	return names
}

func bodyOf(t *testing.T, response *http.Response) string {
	t.Helper()
	defer func() { _ = response.Body.Close() }()
	return string(orPanic(io.ReadAll(response.Body)))
}

func scrape(t *testing.T, running *instance.Instance) string {
	token := strings.TrimSpace(string(orPanic(os.ReadFile(filepath.Join(running.DataDir, "metrics.token")))))
	return bodyOf(t, send(t, http.MethodGet, running.URL+"/metrics", token, "", "")) //nolint:bodyclose // bodyOf does.
}

const recall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"recall"}}`

func TestOperations(t *testing.T) {
	t.Parallel()
	traces := &collector{spans: map[string]*tracepb.Span{}}
	endpoint := httptest.NewServer(traces)
	t.Cleanup(endpoint.Close)
	running := harness.Start(t, func(o *instance.Options) {
		o.ServeArgs = []string{"--otlp-endpoint", endpoint.URL, "--log-format", "json", "--log-requests", "--trusted-proxy", "127.0.0.1"}
	})
	tenant := harness.Tenant(t, running, "ops")
	harness.Do(t, tenant, http.MethodPut, "/secrets/motto", object{"value": "keep-the-water-out", "expose": true}, nil)
	keeper := probe.Definition("keeper")
	keeper.Isolation, keeper.Data, keeper.Secrets = spec.IsolationTenant, &spec.Data{SizeMB: 16}, []spec.Binding{{Env: "MOTTO", Secret: "motto"}}
	harness.Add(t, tenant, keeper)
	harness.Add(t, tenant, probe.Definition("probe"))
	var agent struct{ Key string }
	harness.Do(t, tenant, http.MethodPost, "/keys", object{"name": "agent", "role": "agent"}, &agent)
	keep := func(tool string, args object) string {
		t.Helper()
		return harness.CallGo(t, tenant.MCPURL("keeper"), agent.Key, tool, args)
	}
	keep("write", object{"path": "/data/note", "text": "before the backup"})
	keep("remember", object{"text": "in memory"})

	t.Log("A backup is taken while Bulkhead serves, which then goes on.")
	file := filepath.Join(t.TempDir(), "backup")
	if _, err := running.Run(harness.Context(t), "backup", file); err != nil {
		t.Fatal(err)
	}
	keep("write", object{"path": "/data/note", "text": "after the backup"})
	equal(t, "the original's memory", keep("recall", nil), "in memory")

	t.Log("SIGTERM refuses new calls, and finishes one that needs its client's answer.")
	asked, answer := make(chan struct{}), make(chan struct{})
	session := orPanic(instance.Connect(harness.Context(t), tenant.MCPURL("probe"), agent.Key, revisions.LastWithHandshake, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			close(asked)
			<-answer
			return &mcp.ElicitResult{Action: "decline"}, nil
		},
	}))
	harness.Call(t, session, "remember", object{"text": "through the upgrade"})
	parents := regexp.MustCompile(`"traceparent":"00-[0-9a-f]{32}-([0-9a-f]{16})-01"`).FindAllStringSubmatch(harness.Call(t, session, "received", nil), -1)
	if len(parents) == 0 {
		t.Fatal("the server was given no trace context")
	}
	outcome := later(harness.Context(t), session, "ask", object{"method": "elicitation/create", "params": object{"message": "Go on?", "requestedSchema": object{"type": "object", "properties": object{}}}})
	select {
	case <-asked:
	case early := <-outcome:
		t.Fatal(early)
	}
	harness.Until(t, "the calls are counted", func() bool {
		return strings.Contains(scrape(t, running), `bulkhead_call_seconds_count{outcome="ok"} 6`)
	})
	metrics := scrape(t, running)
	id := regexp.MustCompile(`bulkhead_tenant_info\{tenant="ops",(tenant_id="[^"]+")\} 1`).FindStringSubmatch(metrics)[1]
	contains(t, metrics, "bulkhead_calls_in_flight{"+id+"} 1", `bulkhead_server_sandboxes{state="awake",`+id+"} 2", `bulkhead_calls_total{outcome="ok",`+id+"} 6",
		`bulkhead_build_seconds_count{status="ready"} 2`, `bulkhead_pool_sandboxes{server="probe",state="in_use",`+id+"} 1", `bulkhead_disk_bytes{part="images"}`)
	visit(t, http.StatusOK, running.URL+"/readyz?token=hush", "", "X-Forwarded-For", "192.0.2.7", "X-Request-Id", "from-the-proxy")
	stopped := make(chan error)
	go func() { stopped <- running.Terminate() }()
	harness.Until(t, "new calls are refused", func() bool {
		return ping(t, tenant.MCPURL("probe"), agent.Key, session.ID()) == http.StatusServiceUnavailable
	})
	visit(t, http.StatusServiceUnavailable, running.URL+"/readyz", "")
	close(answer)
	contains(t, <-outcome, "decline")
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	equal(t, "the server's trace", traces.ancestry(parents[len(parents)-1][1]), "/guest/tools/call/POST")
	var line struct{ Path, Client string }
	if err := json.Unmarshal([]byte(regexp.MustCompile(`\{.*"request_id":"from-the-proxy".*`).FindString(running.Output())), &line); err != nil {
		t.Error(err)
	}
	equal(t, "the request's log line", line.Path+" "+line.Client, "/readyz 192.0.2.7")
	lacks(t, running.Output(), "hush", agent.Key)

	t.Run("the session goes on, under TLS", func(t *testing.T) { resumeUnderTLS(t, running.Options, agent.Key, session.ID()) })

	t.Run("the backup serves from an empty folder and another database", func(t *testing.T) {
		options := instance.Options{Binary: running.Binary, DataDir: filepath.Join(t.TempDir(), "restored"), Args: []string{"--database-url", emptyDatabase(t)}}
		if _, err := (&instance.Instance{Options: options}).Run(harness.Context(t), "restore", file); err != nil {
			t.Fatal(err)
		}
		restored := harness.Restart(t, options)
		tenant.URL = restored.URL
		equal(t, "the sleeping memory", keep("recall", nil), "in memory")
		equal(t, "the data folder", keep("read", object{"path": "/data/note"}), "before the backup")
		equal(t, "the other server", harness.CallGo(t, tenant.MCPURL("probe"), tenant.Key, "echo", object{"text": "hello"}), "hello")
		// Only a new sandbox has to open the secret.
		reader := probe.Definition("reader")
		reader.Secrets = keeper.Secrets
		harness.Add(t, tenant, reader)
		// Only the secret's own value is masked under its name.
		for tool, args := range inorder.Map(map[string]object{"env": {"name": "MOTTO"}, "echo": {"text": "keep-the-water-out"}}) {
			equal(t, "the secret", harness.CallGo(t, tenant.MCPURL("reader"), agent.Key, tool, args), "[secret motto]")
		}
		contains(t, orPanic(restored.Run(harness.Context(t), "audit", "verify")), "ops: ok")
		if _, err := (&instance.Instance{Options: instance.Options{Binary: running.Binary, DataDir: t.TempDir(), Args: options.Args}}).Run(harness.Context(t), "restore", file); err == nil || !strings.Contains(err.Error(), "database is not empty") {
			t.Errorf("a restore over a database in use gave %v", err)
		}
	})
}

// emptyDatabase returns the URL of a database with no tables.
func emptyDatabase(t *testing.T) string {
	db := pgtest.New(t)
	if err := db.Gorm.Exec("DROP SCHEMA public CASCADE; CREATE SCHEMA public").Error; err != nil {
		t.Fatal(err)
	}
	port, user, name := onLoopback(t, db)
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/%s?sslmode=disable", user, port, name)
}

func resumeUnderTLS(t *testing.T, options instance.Options, key, session string) {
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	put := func(path, kind string, content []byte) {
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	old, renewed := egresstest.NewAuthority(t), egresstest.NewAuthority(t)
	first, second := old.Issue(t, "mcp.test", "*.mcp.test"), renewed.Issue(t, "mcp.test", "*.mcp.test")
	put(certFile, "CERTIFICATE", first.Leaf.Raw)
	put(keyFile, "PRIVATE KEY", orPanic(x509.MarshalPKCS8PrivateKey(first.PrivateKey)))
	options.ServeArgs = []string{"--domain", "mcp.test", "--tls-cert", certFile, "--tls-key", keyFile}
	running := harness.Restart(t, options)
	do := func(authority egresstest.Authority, method, url, body string, header http.Header) (http.Header, string) {
		t.Helper()
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: egresstest.Roots(authority)}}
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(running.URL, "https://"))
		}
		defer transport.CloseIdleConnections()
		request := orPanic(http.NewRequestWithContext(harness.Context(t), method, url, strings.NewReader(body)))
		request.Header = header
		response, err := transport.RoundTrip(request) //nolint:bodyclose // bodyOf does.
		if err != nil {
			t.Fatal(err)
		}
		equal(t, "the protocol", response.Proto, "HTTP/2.0")
		return response.Header, bodyOf(t, response)
	}
	_, reply := do(old, http.MethodPost, "https://probe--ops.mcp.test/mcp", recall, http.Header{"Authorization": {"Bearer " + key}, "Mcp-Session-Id": {session}, "Content-Type": {"application/json"}})
	contains(t, reply, "through the upgrade")

	t.Log("Half a renewal leaves the old certificate in use, and the whole is taken up.")
	put(certFile, "CERTIFICATE", second.Leaf.Raw)
	token := strings.TrimSpace(string(orPanic(os.ReadFile(filepath.Join(running.DataDir, "metrics.token")))))
	_, metrics := do(old, http.MethodGet, "https://mcp.test/metrics", "", http.Header{"Authorization": {"Bearer " + token}})
	contains(t, metrics, `bulkhead_certificate_expiry_timestamp_seconds{name="*.mcp.test"}`)
	put(keyFile, "PRIVATE KEY", orPanic(x509.MarshalPKCS8PrivateKey(second.PrivateKey)))
	link := harness.SetupLink(t, running)
	origin, query, _ := strings.Cut(link, "/setup?")
	header, page := do(renewed, http.MethodPost, origin+"/setup", query+"&email=operator@mcp.test&password=a+long+enough+password&tenant=first",
		http.Header{"Origin": {origin}, "Content-Type": {"application/x-www-form-urlencoded"}})
	contains(t, header.Get("Set-Cookie")+page, "__Host-bulkhead_sign_in=", "; Secure", "; HttpOnly")
	contains(t, header.Get("Strict-Transport-Security"), "includeSubDomains")
	contains(t, header.Get("Content-Security-Policy"), "default-src 'none'")
}
