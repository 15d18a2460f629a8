package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// rule says what the packages under a folder may import of ours, besides each
// other, internal/ and mcp/, and what they may not import of others'.
type rule struct {
	may, never []string
	why        string
}

var (
	drivers = []string{"runtime/gvisor", "runtime/firecracker", "runtime/wasm"}
	// workers are the packages that need root.
	workers = []string{"runtime/worker", "runtime/pool", "runtime/instance", "runtime/state", "runtime/baked", "runtime/datafolder", "runtime/datadrive", "runtime/capacity", "runtime/network", "runtime/cgroup", "runtime/image", "runtime/egress/remote"}
	domain  = []string{"tenants", "secrets", "servers", "catalog", "sandboxes", "billing"}
	// lookups are what a call may know of servers: the route table, and the values that a route holds.
	lookups   = []string{"servers/routes", "servers/pins", "servers/spec"}
	oversight = []string{"policy", "approval", "audit", "alert", "guardrail", "toolsets", "calls"}
	databases = []string{"database/sql", "gorm.io", "github.com/jackc", "github.com/riverqueue", "bulkhead/internal/postgres"}
)

var rules = map[string]rule{
	"web":        {may: slices.Concat([]string{"views", "static", "gateway", "cluster"}, oversight, domain), why: "pages reach sandboxes through the domain packages"},
	"views":      {may: slices.Concat([]string{"static", "cluster"}, oversight, domain), never: databases, why: "a view renders the typed values that it is given"},
	"static":     {why: "it is only files"},
	"gateway":    {may: slices.Concat([]string{"runtime", "tenants", "secrets", "sandboxes", "billing"}, oversight, lookups), never: []string{"github.com/gofiber", "github.com/modelcontextprotocol"}, why: "the data path streams on net/http, owns its framing, changes no server, and reaches a sandbox only through its worker"},
	"policy":     {may: slices.Concat([]string{"audit", "tenants", "toolsets", "servers/scan"}, lookups), why: "it judges a call, and knows nothing of how it came"},
	"toolsets":   {may: slices.Concat([]string{"tenants"}, lookups), why: "it says how tools are shown, and knows nothing of calls"},
	"calls":      {may: []string{"audit", "runtime/sandbox"}, why: "the gateway reports to it, and the pages read it"},
	"approval":   {may: []string{"tenants"}, why: "it keeps decisions for the gateway and the dashboard, which are above it"},
	"audit":      {may: []string{"billing", "tenants"}, why: "all that is above it reports to it"},
	"alert":      {may: []string{"audit", "tenants", "secrets"}, why: "all that is above it reports to it"},
	"guardrail":  {may: []string{"servers", "policy"}, why: "it applies the operator's rules to servers and to policy"},
	"mcp":        {never: databases, why: "it is the protocol, and knows nothing of Bulkhead"},
	"catalog":    {may: []string{"servers", "tenants", "secrets", "runtime/sandbox"}, why: "it makes definitions, and leaves it to servers/ to run them"},
	"servers":    {may: []string{"tenants", "secrets", "runtime", "sandboxes", "catalog/bundle"}, why: "it knows servers and how to build them, not who calls them"},
	"sandboxes":  {may: []string{"tenants", "runtime", "billing"}, why: "it keeps records for the gateway, which is above it"},
	"tenants":    {why: "everything else builds on it"},
	"secrets":    {may: []string{"tenants", "runtime/sandbox"}, why: "it holds values for those above it, and knows nothing of servers or calls"},
	"billing":    {may: []string{"tenants"}, why: "usage is reported to it"},
	"runtime":    {never: databases, why: "it takes an opaque tenant key, so that it can move to a worker node"},
	"cluster":    {may: []string{"runtime/rpc"}, why: "it leases shards and passes requests on, whatever a shard runs"},
	"backup":     {may: []string{"migrations"}, why: "it copies tables and files, whatever they mean"},
	"migrations": {why: "a migration must not change when the code does"},
	"internal":   {why: "helpers are for all, so they depend on none"},

	"sandboxes/templates": {may: []string{"tenants", "runtime", "secrets", "servers/install", "servers/binding", "servers/spec"}, why: "it installs as a server's build does, and knows no server"},
}

// callOrder is the gateway's packages as a call passes them. Each may import only those after it.
var callOrder = []string{"gateway/transport", "gateway/session", "gateway/enforce", "gateway/backend"}

// climbs reports whether an import leads back up the path of a call.
func climbs(pkg, target string) bool {
	from, to := slices.Index(callOrder, pkg), slices.Index(callOrder, target)
	return from >= 0 && (target == "gateway" || to >= 0 && to < from)
}

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") })
}

// violation returns why pkg may not import imported, or "".
func violation(pkg, imported string) string {
	pkg = strings.TrimPrefix(pkg, "bulkhead/")
	top, _, _ := strings.Cut(pkg, "/")
	target, ours := strings.CutPrefix(imported, "bulkhead/")
	r, known := rules[top]
	if own, has := rules[pkg]; has {
		r = own
	}
	switch {
	case under(pkg, "cmd", "e2e", "runtime/runtimetest", "runtime/conformance", "internal/postgres/pgtest", "cluster/transfer"):
	case !known:
		return "its folder has no rule in this test"
	case ours && under(target, drivers...) && !under(pkg, drivers...):
		return "only cmd/ names a driver"
	case ours && under(target, workers...) && !under(pkg, "runtime"):
		return "the front reaches a worker only through the node API"
	case ours && climbs(pkg, target):
		return "a call goes transport, session, enforce, backend, and its reply comes back through interfaces"
	case ours && target == "mcp/revisions" && top != "mcp":
		return "only mcp/ knows one revision from another: ask mcp/bridge"
	case ours && top == "gateway" && pkg != "gateway/backend" && under(target, "runtime", "sandboxes/nodes", "sandboxes/upstream"):
		return "only gateway/backend reaches a sandbox"
	case under(imported, r.never...), ours && !under(target, top, "internal", "mcp") && !under(target, r.may...):
		return r.why
	}
	return ""
}

func TestImportDirections(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "bulkhead/...").Output()
	if err != nil || !strings.Contains(string(out), "bulkhead/gateway ") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		for _, imported := range fields[1:] {
			if why := violation(fields[0], imported); why != "" {
				t.Errorf("%s may not import %s: %s", fields[0], imported, why)
			}
		}
	}
}

func TestTheRulesRefuse(t *testing.T) {
	for _, pair := range [][2]string{
		{"servers", "bulkhead/runtime/gvisor"}, {"runtime/pool", "bulkhead/runtime/gvisor"}, {"runtime/pool", "gorm.io/gorm"},
		{"runtime/egress", "bulkhead/tenants"}, {"gateway", "bulkhead/runtime/guest"}, {"tenants", "bulkhead/catalog"}, {"unheard", "fmt"},
		{"gateway/backend", "bulkhead/gateway/session"}, {"gateway/enforce", "bulkhead/gateway/transport"}, {"gateway/session", "bulkhead/gateway"},
		{"gateway/session", "bulkhead/mcp/revisions"}, {"gateway/enforce", "bulkhead/sandboxes/upstream"}, {"mcp/bridge", "bulkhead/catalog"},
		{"gateway/backend", "bulkhead/servers"}, {"policy", "bulkhead/servers/store"}, {"servers", "bulkhead/catalog"},
	} {
		if violation("bulkhead/"+pair[0], pair[1]) == "" {
			t.Errorf("%s was allowed to import %s", pair[0], pair[1])
		}
	}
}

// The worker has root, so no code of its own may lead to a parser of what guests and clients send.
func TestTheWorkerHasNoDatabaseAndNoParserOfGuestsTraffic(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-deps", "bulkhead/runtime/worker", "bulkhead/runtime/gvisor").Output()
	all := strings.Fields(string(out))
	if err != nil || !slices.Contains(all, "bulkhead/runtime/egress/remote") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	for _, pkg := range all {
		if pkg == "bulkhead/runtime/egress" || pkg != "database/sql/driver" && under(pkg, databases...) ||
			under(pkg, "bulkhead/runtime/egress/broker", "bulkhead/runtime/egress/sniff", "bulkhead/mcp", "bulkhead/tenants", "github.com/miekg/dns") {
			t.Errorf("the worker depends on %s", pkg)
		}
	}
}
