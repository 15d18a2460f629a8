package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/gateway"
	"bulkhead/internal/inorder"
	"bulkhead/runtime/runtimetest"
	"bulkhead/sandboxes"
	"bulkhead/sandboxes/nodes"
	"bulkhead/secrets"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// counter counts its calls, over stdio or with PORT over HTTP. It answers those of "hold" only
// as it gets the next of "count", and after "half" leaves a line unfinished until then.
const counter = `
let count = 0, held = [], unfinished = "";
const frame = (message) => JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
const text = (id, text) => frame({ id, result: { content: [{ type: "text", text: String(text) }] } });
function answer({ id, method, params }) {
  if (id === undefined || method === "ping" && unfinished) return "";
  const before = unfinished;
  unfinished = "";
  if (method === "initialize") return frame({ id, result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "counter", version: "1" } } });
  if (method === "tools/list") return before + frame({ id, result: { tools: ["count", "hold", "half"].map((name) => ({ name, inputSchema: { type: "object" } })) } });
  if (method !== "tools/call") return frame({ id, error: { code: -32601, message: "no such method" } });
  if (params.name === "count") return before + held.splice(0).map((id) => text(id, "stale")).join("") + text(id, ++count);
  if (params.name === "hold") return held.push(id), frame({ method: "notifications/progress", params: { progressToken: params._meta.progressToken, progress: 1 } });
  unfinished = '","more":{"jsonrpc":"2.0","result":{}}}}\n';
  return text(id, "half") + '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"';
}
if (process.env.PORT) {
  const session = "the-only-session";
  require("node:http").createServer(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const message = await require("node:stream/consumers").json(request);
    if (message.method !== "initialize" && request.headers["mcp-session-id"] !== session) return response.writeHead(400).end();
    const body = answer(message);
    response.writeHead(body ? 200 : 202, { "content-type": "application/json", "mcp-session-id": session }).end(body);
  }).listen(process.env.PORT);
} else {
  require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
    try { process.stdout.write(answer(JSON.parse(line))); } catch {}
  });
}`

// fronts is one address, behind which one gateway follows another. None of them stores a record
// in the database unless its sandbox sleeps, so each finds only what the last one journaled.
type fronts struct {
	*stack
	t       *testing.T
	current atomic.Pointer[gateway.Gateway]
}

func (f *fronts) serve() {
	if err := f.config.Sandboxes.Close(); err != nil {
		f.t.Fatal(err)
	}
	f.current.Store(gateway.New(f.config))
	closeLater(f.t, f.current.Load())
	if err := f.runtime.Settle(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
}

// journal returns a data folder with what a kill at this moment would leave.
func (f *fronts) journal() string {
	dir := f.t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, sandboxes.Folder), os.DirFS(filepath.Join(f.dataDir, sandboxes.Folder))); err != nil {
		f.t.Fatal(err)
	}
	return dir
}

// replace cuts the front off from the runtime, and starts the next on a journal.
func (f *fronts) replace(journal string, meanwhile func()) {
	f.closeServers()
	if f.runtime.NewFront(f.t); meanwhile != nil {
		meanwhile()
		f.runtime.NewFront(f.t)
	}
	f.runtime.Events.Listen(runtimetest.Unattended)
	f.start(f.t, journal)
	f.serve()
}

func (f *fronts) kill() { f.replace(f.journal(), nil) }

// adopt is for what happens to a server's one sandbox between two fronts.
func (f *fronts) adopt(id string) *nodes.Sandbox {
	return must(f.runtime.Adopt(f.t.Context(), f.tenant.ID, id, nodes.For{}))
}

// newest returns the ID of the sandbox that started last.
func (f *fronts) newest() string { return f.live("")[0].ID }

func countingRemote(t *testing.T) spec.Definition {
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		server, count := mcp.NewServer(&mcp.Implementation{Name: "remote", Version: "1"}, nil), new(atomic.Int32)
		mcp.AddTool(server, &mcp.Tool{Name: "count"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(count.Add(1))}}}, nil, nil
		})
		return server
	}, nil)
	remote := httptest.NewServer(handler)
	t.Cleanup(remote.Close)
	def := spec.NewDefinition()
	def.Name, def.Source, def.Transport.Type = "remote", spec.Source{Type: spec.SourceRemote, URL: remote.URL}, spec.TransportHTTP
	return def
}

func TestSandboxesOutliveTheirFront(t *testing.T) {
	f := &fronts{stack: newBareStack(t), t: t}
	secret := func(value string) {
		must(f.config.Vault.Put(t.Context(), f.tenant.ID, "token", secrets.Spec{Value: value, Expose: true}))
	}
	secret("the-first-value")
	for name, edit := range inorder.Map(map[string]func(*spec.Definition){
		"stdio":  func(*spec.Definition) {},
		"shared": func(def *spec.Definition) { def.Isolation = spec.IsolationKey },
		"secret": func(def *spec.Definition) { def.Secrets = []spec.Binding{{Secret: "token", Env: "TOKEN"}} },
		"http": func(def *spec.Definition) {
			def.Env["PORT"], def.Transport = "8000", spec.Transport{Type: spec.TransportHTTP, Port: 8000}
		},
	}) {
		def := probe.Node(name, counter)
		def.Pool.Warm, def.Limits.MemoryMB = 0, 128
		edit(&def)
		f.add(t, def)
	}
	f.add(t, countingRemote(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.current.Load().ServeHTTP(w, r) }))
	t.Cleanup(server.Close)
	f.serve()
	c := client{t: t, ctx: harness.Context(t), url: server.URL + "/mcp/acme", key: f.key(t, tenants.KeySpec{})}

	t.Log("A kill straight after the first reply loses nothing, and nor does the next.")
	own, deferred := c.at("stdio").peer(newest), c.at("http").peer(newest)
	own.ask("start", "{}", "no such method")
	ownID := f.newest()
	peers := []peer{own, deferred, c.at("remote").peer(newest), c.at("shared").peer(stateless)}
	calls := 0
	count := func() {
		t.Helper()
		calls++
		for _, p := range peers {
			p.is(p.tool("count", "{}"), fmt.Sprint(calls))
		}
	}
	for range 2 {
		f.kill()
		count()
	}

	t.Log("A call adds nothing to the journal.")
	size := func() (bytes int64) {
		for _, file := range must(os.ReadDir(filepath.Join(f.dataDir, sandboxes.Folder))) {
			bytes += must(file.Info()).Size()
		}
		return bytes
	}
	before := size()
	if count(); size() != before {
		t.Errorf("the journal grew from %d to %d bytes", before, size())
	}

	t.Log("Neither the replies to a dead front's calls, nor its torn lines, reach a later call.")
	for i := range 4 {
		own.hold(fmt.Sprint(i), fmt.Sprint("held-", i))
	}
	own.tool("half", "{}")
	f.replace(f.journal(), func() {
		box := f.adopt(ownID)
		must(io.WriteString(box.Stdio(), `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"cou`))
		box.Leave()
	})
	count()

	t.Log("A sandbox that slept, or woke, just as its front died is found as it is.")
	awake := f.journal()
	f.current.Load().Suspend(f.tenant.ID, ownID, errors.New("no call is in flight"))
	f.replace(awake, nil)
	f.expect(t, "stdio", 0, 1)
	asleep := f.journal()
	count()
	f.replace(asleep, nil)
	f.expect(t, "stdio", 1, 0)
	count()

	t.Log("A front that leaves fails its calls and closes its streams, and nothing sleeps.")
	held, stream := own.hold("1", "held"), own.do(get, "")
	if err := f.current.Load().Leave(); err != nil {
		t.Fatal(err)
	}
	own.contains(held.event(), "shutting down")
	own.is(stream.event(), "")
	f.kill()
	for _, name := range []string{"stdio", "http", "remote", "shared"} {
		f.expect(t, name, 1, 0)
	}
	count()

	t.Log("One that has gone meanwhile, or holds a secret's old value, ends with its session.")
	exposed := c.at("secret").peer(newest)
	exposed.tool("count", "{}")
	exposedID := f.newest()
	f.replace(f.journal(), func() {
		f.adopt(ownID).Destroy()
		secret("the-second-value")
	})
	for id, want := range inorder.Map(map[string]string{ownID: sandboxes.ReasonCrash, exposedID: "was replaced or deleted"}) {
		if err := f.config.Sandboxes.Close(); err != nil {
			t.Fatal(err)
		}
		if reason := must(f.config.Sandboxes.EndReason(c.ctx, f.tenant.ID, id)); !strings.Contains(reason, want) {
			t.Errorf("it ended with %q, want %q", reason, want)
		}
	}
	own.expect(own.send("ping", "{}"), http.StatusNotFound)
	exposed.expect(exposed.send("ping", "{}"), http.StatusNotFound)
	peers = peers[1:]
	count()
	f.stopAll()
}
