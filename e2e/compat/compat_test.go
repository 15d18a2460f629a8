//go:build compat

package compat

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.yaml.in/yaml/v3"

	"bulkhead/e2e/githost"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/mcp/revisions"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

//go:embed servers.yaml
var list string

// Of every 100 servers, so many must work.
const target, outOf = 95, 100

const page = `<!doctype html><html><head><title>Birds</title></head><body><article><h1>Birds</h1><p>The <b>albatross</b> flies far.</p></article></body></html>`

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

type object = map[string]any

type entry struct {
	NPM, PyPI string
	Set       object
	Needs     string
	Reaches   string
	// With has arguments for the calls that try to reach it, where a made-up one won't do.
	With object
	// Fetches has, by host, what stands in for a document that it fetches as it starts.
	Fetches map[string]string
	Call    *struct {
		Tool, Want string
		Args       object
	}
}

func (e entry) source() object {
	if e.NPM != "" {
		return object{"type": "npm", "package": e.NPM}
	}
	return object{"type": "pypi", "package": e.PyPI}
}

func (e entry) name() string { return cmp.Or(e.NPM, e.PyPI) }

// start returns an instance, and a git host that its builds reach at site.
func start(t *testing.T, adjust ...func(*instance.Options)) (running *instance.Instance, repositories *githost.Host, site string) {
	repositories = githost.New(t)
	routes := http.NewServeMux()
	routes.Handle("/", repositories)
	routes.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
	served := httptest.NewServer(routes)
	t.Cleanup(served.Close)
	running = harness.Start(t, append(adjust, func(o *instance.Options) {
		o.ServeArgs = append(o.ServeArgs, "--egress-allow-private", "127.0.0.1/32", "--egress-resolve", "git.test=127.0.0.1", "--egress-resolve", "db.test=127.0.0.1")
	})...)
	return running, repositories, strings.Replace(served.URL, "127.0.0.1", "git.test", 1)
}

// A server that fails is logged. The test fails if the table is then below the target.
func TestPublishedServers(t *testing.T) {
	var entries []entry
	harness.Must(t, yaml.Unmarshal([]byte(list), &entries))
	running, repositories, site := start(t, standIns(t, entries))
	repositories.Commit(t, "birds", "Add the albatross", map[string]string{"birds.txt": "albatross\n"})
	port, user, name := harness.LocalDatabase(t)
	database := fmt.Sprint("db.test:", port)
	fill := strings.NewReplacer("{mysql-port}", localMySQL(t), "{site}", strings.TrimPrefix(site, "http://"), "{database-host}", database, "{database}", "postgresql://"+user+"@"+database+"/"+name)
	harness.Must(t, yaml.Unmarshal([]byte(fill.Replace(list)), &entries))
	table := openTable(t, entries)
	t.Cleanup(func() {
		works := table.working()
		if t.Logf("%d of %d servers work", works, len(entries)); works*outOf < target*len(entries) {
			t.Errorf("the target is %d of %d", target, outOf)
		}
	})
	for i, e := range entries {
		t.Run(strings.ReplaceAll(e.name(), "/", "_"), func(t *testing.T) {
			t.Parallel()
			// Each has its own tenant, as two servers' tools may have the same names.
			result := try(t, harness.Tenant(t, running, fmt.Sprint("team-", i)), e)
			table.record(t, e, result)
			if result.failure != nil {
				t.Logf("FAILED: %v\n%s", result.failure, result.server.Stderr)
			}
		})
	}
}

type outcome struct {
	server instance.Server
	tools  int
	// did says how far it got.
	did     string
	failure error
}

func try(t *testing.T, tenant *instance.Tenant, e entry) (result outcome) {
	ctx := t.Context()
	definition := object{"name": "server", "source": e.source()}
	maps.Copy(definition, e.Set)
	if result.failure = tenant.Do(ctx, http.MethodPost, "/servers", definition, nil); result.failure != nil {
		return result
	}
	defer harness.Do(t, tenant, http.MethodDelete, "/servers/server", nil, nil)
	if result.server, result.failure = tenant.Built(ctx, "server"); result.failure != nil {
		return result
	}
	if result.server.Status != spec.Ready {
		var changes struct{ Items []servers.Change }
		harness.Do(t, tenant, http.MethodGet, "/servers/server/changes", nil, &changes)
		for _, change := range changes.Items {
			for _, finding := range change.Findings {
				t.Logf("%s %s: it %s: %s", change.Kind, change.Name, finding.Reason, finding.Excerpt)
			}
		}
		result.failure = errors.New(result.server.Error)
		return result
	}
	if result.failure = awaitSpare(harness.Context(t), tenant); result.failure == nil {
		result.tools, result.did, result.failure = use(t, tenant, e)
	}
	return result
}

// awaitSpare has the session get a copy that was warmed up and rehearsed, as most do.
func awaitSpare(ctx context.Context, tenant *instance.Tenant) error {
	return instance.Until(ctx, func() (bool, error) {
		pool, err := tenant.Pool(ctx, "server")
		if err == nil && pool.Error != "" {
			err = fmt.Errorf("it has no spare: %s", pool.Error)
		}
		return pool.Spare > 0, err
	})
}

// use lists the tools as a client does, and calls one in a restored sandbox. With none to
// call, the list is still from one: the build's inspection restores a copy to read it.
func use(t *testing.T, tenant *instance.Tenant, e entry) (tools int, did string, err error) {
	ctx := harness.Context(t)
	session, err := instance.Connect(ctx, tenant.MCPURL("server"), tenant.Key, revisions.LastWithHandshake, nil)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = session.Close() }() // Deleting the server ends it too.
	var names []string
	var listed []*mcp.Tool
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			return 0, "", err
		}
		names, listed = append(names, tool.Name), append(listed, tool)
	}
	switch keepTools(t, e, listed); {
	case len(names) == 0:
		return 0, "", errors.New("it lists no tools")
	case e.Reaches != "":
		did, err = reach(t, tenant, session, e, listed)
		return len(names), did, err
	case e.Call == nil:
		return len(names), "lists its tools", nil
	}
	text, err := instance.Call(ctx, session, e.Call.Tool, e.Call.Args)
	if err == nil && !strings.Contains(text, e.Call.Want) {
		err = fmt.Errorf("%s answered %.500q, which lacks %q", e.Call.Tool, text, e.Call.Want)
	}
	if err != nil {
		t.Log(names, harness.Logs(t, tenant, "server").Sandboxes)
	}
	return len(names), "`" + e.Call.Tool + "` does its job", err
}
