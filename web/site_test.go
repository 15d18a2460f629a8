package web

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"bulkhead/alert"
	"bulkhead/approval"
	"bulkhead/audit"
	"bulkhead/billing"
	"bulkhead/calls"
	"bulkhead/catalog"
	"bulkhead/gateway/preview"
	"bulkhead/guardrail"
	"bulkhead/internal/jobs"
	"bulkhead/internal/jobs/jobstest"
	"bulkhead/internal/journal"
	"bulkhead/internal/netguard"
	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/policy"
	"bulkhead/policy/marks"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/sandboxes/templates"
	"bulkhead/secrets"
	"bulkhead/servers"
	"bulkhead/servers/binding"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	"bulkhead/toolsets"
	rest "bulkhead/web/api"
	"bulkhead/web/auth"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

const (
	testOrigin   = "http://127.0.0.1:8080"
	testPassword = "a long enough password"
	// testSource is never built: these tests don't start the build queue.
	testSource = `{"type":"files","runtime":"node","files":{"s.js":"// empty"},"command":["node","s.js"]}`
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line may choose another.
	os.Exit(pgtest.Run(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is the main host on a real database and runtime.
type fixture struct {
	site.Config
	t       *testing.T
	db      *postgres.DB
	jobs    *jobs.Runner
	handler http.Handler
	logged  *lockedText
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func newFixture(t *testing.T, change ...func(*site.Config)) *fixture {
	t.Helper()
	db := pgtest.New(t)
	f := &fixture{t: t, db: db, logged: new(lockedText)}
	f.Config = site.Config{
		Tenants: tenants.NewStore(db.Gorm, nil), Domain: "bulkhead.localhost", Driver: func() (string, string) { return "gvisor", "It was asked for." },
		EndUser: func(context.Context, string, tenants.User) error { return nil }, // No gateway runs here.
		Ready:   db.Pool.Ping, Log: slog.New(slog.NewTextHandler(f.logged, nil)),
	}
	t.Cleanup(f.Tenants.Close)
	var err error
	f.Accounts, err = tenants.NewAccounts(db.Gorm, t.TempDir())
	must(t, err)
	f.Vault, err = secrets.Open(t.Context(), db.Gorm, "", t.TempDir(), &netguard.Dialer{}, f.Log)
	must(t, err)
	t.Cleanup(f.Vault.Close)
	f.Tenants.OnDeparture(f.Vault.Recheck)
	runtime := runtimetest.New(t)
	f.Catalog = catalog.New(db.Gorm)
	f.jobs = jobstest.New(t, db)
	f.Servers, err = servers.New(servers.Config{
		DB: db, Jobs: f.jobs, Vault: f.Vault, Runtime: runtime, Listed: catalog.Packages, Permit: f.Catalog.Permit,
		PermitFleet: func(tenantID string, from, to servers.Fleet) error {
			return f.Billing.Grow(tenantID, billing.Fleet(from), billing.Fleet(to))
		},
		PlanRoom: func(tenantID string) spec.Room {
			limits := f.Billing.Account(tenantID).Plan.Limits
			return spec.Room{WarmPool: limits.WarmPool, MemoryMB: limits.MemoryMB}
		},
	})
	must(t, err)
	f.Sandboxes, err = sandboxes.New(t.Context(), sandboxes.Config{DataDir: t.TempDir(), DB: db.Gorm, Log: f.Log})
	must(t, err)
	t.Cleanup(func() { must(t, f.Sandboxes.Close()) })
	f.Alerts, err = alert.New(t.Context(), alert.Config{DB: db.Pool, Tenants: f.Tenants, Vault: f.Vault, Dialer: &netguard.Dialer{}, Log: f.Log})
	must(t, err)
	t.Cleanup(f.Alerts.Close)
	f.Audit, err = audit.Open(t.Context(), audit.Config{DB: db.Pool, DataDir: t.TempDir(), Log: f.Log})
	must(t, err)
	t.Cleanup(func() { must(t, f.Audit.Close()) })
	f.Billing, err = billing.Open(t.Context(), billing.Config{DB: db.Pool, DataDir: t.TempDir(), FlushCalls: f.Audit.Flush, Log: f.Log})
	must(t, err)
	t.Cleanup(f.Billing.Close)
	f.Issuer, err = tenants.NewIssuer(f.Tenants, t.TempDir())
	must(t, err)
	marked, err := marks.Open(t.TempDir(), journal.Disk{}, nil)
	must(t, err)
	f.Calls, err = calls.Open(t.Context(), calls.Config{DB: db.Pool, Audit: f.Audit, SandboxLog: f.Sandboxes.Log})
	must(t, err)
	t.Cleanup(f.Calls.Close)
	f.Toolsets, err = toolsets.Open(t.Context(), db.Gorm, "", nil)
	must(t, err)
	f.Policy, err = policy.Open(t.Context(), policy.Config{DB: db.Gorm, Toolsets: f.Toolsets, Marks: marked, Routes: f.Servers.Routes, Tenants: f.Tenants, Audit: f.Audit})
	must(t, err)
	f.Guardrails = &guardrail.Keeper{Store: guardrail.NewStore(db.Gorm), SetRails: runtime.Pools.SetRails, SetBoundary: runtime.Boundaries.SetFloor, Servers: f.Servers.Live, Policy: f.Policy}
	f.Approvals = approval.New(approval.Config{DB: db.Gorm})
	f.OnDemand, err = ondemand.New(t.Context(), ondemand.Config{DB: db.Gorm, Runtime: runtime, Packages: f.Servers.Installer().Access(), Secrets: &binding.Secrets{Vault: f.Vault}, Log: f.Log})
	must(t, err)
	t.Cleanup(f.OnDemand.Close)
	f.Templates, err = templates.New(t.Context(), templates.Config{
		DB: db.Gorm, Jobs: f.jobs, Runtime: runtime, Installer: f.Servers.Installer(), Sandboxes: f.OnDemand, Log: f.Log,
		Permit: f.Guardrails.PermitSandboxAPI, PermitSize: func(string, int, int, int) error { return nil },
	})
	must(t, err)
	f.Previews, err = preview.NewSigner(t.TempDir())
	must(t, err)
	for _, edit := range change {
		edit(&f.Config)
	}
	f.handler, err = New(f.Config)
	must(t, err)
	return f
}

// client sends the same headers with every request.
type client struct {
	f      *fixture
	origin string
	header http.Header
	// from is its address, unless that is the usual one.
	from string
}

func (f *fixture) anonymous() client {
	return client{f: f, origin: testOrigin, header: http.Header{"Origin": {testOrigin}}}
}

// with returns a client that sends other values, or none, for one header.
func (c client) with(name string, values ...string) client {
	c.header = c.header.Clone()
	c.header[http.CanonicalHeaderKey(name)] = values
	return c
}

// owner returns a signed-in browser and an admin key of a new tenant.
func (f *fixture) owner(slug string) (browser, api client, tenant tenants.Tenant) {
	f.t.Helper()
	account, err := f.Accounts.Create(f.t.Context(), slug+"@example.com", testPassword)
	must(f.t, err)
	tenant, err = f.Accounts.CreateTenant(f.t.Context(), account.ID, slug, "")
	must(f.t, err)
	cookie, err := f.Accounts.StartSignIn(f.t.Context(), account.ID, tenants.Browser{})
	must(f.t, err)
	_, token, err := f.Tenants.CreateKey(f.t.Context(), tenant.ID, tenants.KeySpec{Name: "admin", Role: tenants.RoleAdmin})
	must(f.t, err)
	return f.anonymous().with("Cookie", auth.SignInCookie+"="+cookie).with("Accept", "text/html"), f.anonymous().with("Authorization", "Bearer "+token), tenant
}

type reply struct {
	*httptest.ResponseRecorder
	t       *testing.T
	request string
}

func (c client) send(method, path string, body io.Reader) reply {
	c.f.t.Helper()
	request := httptest.NewRequestWithContext(c.f.t.Context(), method, c.origin+path, body)
	request.Header, request.RemoteAddr = c.header.Clone(), cmp.Or(c.from, request.RemoteAddr)
	r := reply{httptest.NewRecorder(), c.f.t, method + " " + path}
	c.f.handler.ServeHTTP(r.ResponseRecorder, request)
	if strings.HasPrefix(path, visit.APIPrefix) {
		checkAgainstOpenAPI(r, request)
	}
	return r
}

func (c client) do(method, path, body string) reply {
	c.f.t.Helper()
	return c.send(method, path, strings.NewReader(body))
}

func (c client) get(path string) reply { c.f.t.Helper(); return c.do(http.MethodGet, path, "") }

func (c client) post(path string, pairs ...string) reply {
	c.f.t.Helper()
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		values.Add(pairs[i], pairs[i+1])
	}
	return c.do(http.MethodPost, path, values.Encode())
}

func (c client) addServer(name string) (server rest.ServerReply) {
	c.f.t.Helper()
	c.do(http.MethodPost, visit.APIPrefix+"/servers", `{"name":"`+name+`","source":`+testSource+`}`).want(http.StatusAccepted).into(&server)
	return server
}

// want checks the status, and that the body holds each text.
func (r reply) want(status int, texts ...string) reply {
	r.t.Helper()
	if r.Code != status {
		r.t.Fatalf("%s: status %d, want %d: %.600s", r.request, r.Code, status, r.Body)
	}
	for _, text := range texts {
		if !strings.Contains(r.Body.String(), text) {
			r.t.Fatalf("%s: the body lacks %q: %s", r.request, text, r.Body)
		}
	}
	return r
}

func (r reply) lacks(text string) reply {
	r.t.Helper()
	if strings.Contains(r.Body.String(), text) {
		r.t.Fatalf("%s: the body holds %q: %s", r.request, text, r.Body)
	}
	return r
}

func (r reply) leadsTo(path string) reply {
	r.t.Helper()
	if got := r.want(http.StatusSeeOther).Header().Get("Location"); got != path {
		r.t.Fatalf("%s: leads to %q, want %q", r.request, got, path)
	}
	return r
}

func (r reply) into(value any) {
	r.t.Helper()
	must(r.t, json.Unmarshal(r.Body.Bytes(), value))
}
