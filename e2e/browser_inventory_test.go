package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/sandboxes"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
)

// estate is two tenants that run one package, and their operator.
type estate struct {
	*instance.Instance
	registry  *registry
	red, blue *instance.Tenant
}

func (e estate) admin(t *testing.T, args ...string) string {
	t.Helper()
	printed, err := e.Admin(harness.Context(t), args...)
	if err != nil {
		t.Fatal(err)
	}
	return printed
}

// in returns the tab for a subtest.
func (b *tab) in(t *testing.T) *tab { return &tab{t: t, ctx: b.ctx} }

func callFails(t *testing.T, session *mcp.ClientSession, tool string, parts ...string) {
	t.Helper()
	contains(t, <-later(harness.Context(t), session, tool, nil), append(parts, "failed: ")...)
}

func TestBrowserOperator(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	publishDep(r, "1.0.0", "first")
	publishProbe(r, "app", object{"maintainers": []object{{"name": "founder"}}})
	running := harness.Start(t, func(o *instance.Options) {
		o.Env, o.ServeArgs = r.env(), []string{"--egress-resolve", "db.test=127.0.0.1"}
	})
	e := estate{running, r, harness.Tenant(t, running, "red"), harness.Tenant(t, running, "blue")}
	shared := fromPackage("app", "npm", "app", "1.0.0")
	harness.Do(t, e.red, http.MethodPost, "/servers", shared, nil)
	shared["isolation"], shared["data"] = "tenant", object{"size_mb": 16}
	harness.Do(t, e.blue, http.MethodPost, "/servers", shared, nil)
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#account-menu", operatorEmail)
	harness.Await(t, e.red, "app", spec.Ready)
	harness.Await(t, e.blue, "app", spec.Ready)

	t.Run("guardrails", func(t *testing.T) { e.guardrails(t, b.in(t)) })
	t.Run("a blocked dependency stops both tenants", func(t *testing.T) { e.block(t, b.in(t)) })
	t.Run("an upgrade is reviewed once", func(t *testing.T) { e.upgrade(t, b.in(t)) })

	t.Log("A block that is made while Bulkhead is stopped holds from its start.")
	if err := running.Stop(); err != nil {
		t.Fatal(err)
	}
	e.admin(t, "block", "app@2.0.0")
	running = harness.Restart(t, running.Options)
	e.red.URL, e.blue.URL = running.URL, running.URL
	equal(t, "red, on that version", ping(t, e.red.MCPURL("app"), e.red.Key, ""), http.StatusForbidden)
	equal(t, "blue, on another", ping(t, e.blue.MCPURL("app"), e.blue.Key, ""), http.StatusOK)
}

func (e estate) guardrails(t *testing.T, b *tab) {
	port := greeter(t).Port()
	target := fmt.Sprint("db.test:", port)
	red, blue := harness.Connect(t, e.red.MCPURL("app"), e.red.Key), harness.Connect(t, e.blue.MCPURL("app"), e.blue.Key)
	reaches := func(session *mcp.ClientSession) bool {
		return harness.Call(t, session, "connect", object{"host": "db.test", "port": port}) == "hello"
	}
	for _, tenant := range []*instance.Tenant{e.red, e.blue} {
		harness.Do(t, tenant, http.MethodPatch, "/servers/app", object{"egress": object{"allow": []string{target, "127.0.0.0/8:*", "*:*"}}}, nil)
	}
	equal(t, "red before its range is opened", reaches(red), false)
	e.admin(t, "guardrails", "open", "red", "127.0.0.1")
	equal(t, "red", reaches(red), true)
	equal(t, "blue, whatever it allows", reaches(blue), false)
	totalOf(t, e.blue, "app", target, "private_address")

	b.visit(e.URL + "/operator/guardrails")
	b.see("#grants", "127.0.0.1/32")
	b.fill("egress_block", "db.test")
	b.click("Save the blocks")
	b.see("main", "Guardrails saved.")
	equal(t, "red, against the operator's block", reaches(red), false)
	totalOf(t, e.red, "app", target, "operator_block")
	b.fill("name", "no-environment")
	b.fill("when", "tool ==")
	b.click("Save the rule")
	b.see("#field-when-note", "line 1")
	b.fill("when", `tool == "env"`)
	b.click("Save the rule")
	b.see("#rules", "Denies")
	b.choose("[name=boundary]", "gvisor")
	b.click("Save the boundary")
	b.see("main", "Guardrails saved.")
	b.look("guardrails")
	harness.Do(t, e.blue, http.MethodPut, "/policy", object{"rules": []object{{"name": "all", "when": "true", "effect": "allow"}}}, nil)
	callFails(t, blue, "env", `operator: no-environment`)
	b.visit(e.URL + "/t/blue/policy/guardrails")
	b.see("main", "no-environment")
	b.see("main", "No sandbox has a weaker boundary than gVisor")
	lacks(t, b.text("main"), "127.0.0.1/32")
	b.look("tenant-guardrails")
	var seen json.RawMessage
	harness.Do(t, e.red, http.MethodGet, "/guardrails", nil, &seen)
	contains(t, string(seen), "127.0.0.1/32", "db.test", "no-environment")

	file := filepath.Join(t.TempDir(), "guardrails.json")
	if err := os.WriteFile(file, []byte(`{"egress_block": [], "rules": []}`), 0o600); err != nil {
		t.Fatal(err)
	}
	e.admin(t, "guardrails", "set", file)
	equal(t, "red once the block is gone", reaches(red), true)
	equal(t, "the tool once the rule is gone", harness.Call(t, blue, "env", object{"name": "DEP"}), "first")
	e.admin(t, "guardrails", "close", "red", "127.0.0.1/32")
	equal(t, "red once its range is closed", reaches(red), false)

	e.admin(t, "catalog", "restrict", "on")
	defer e.admin(t, "catalog", "restrict", "off")
	e.admin(t, "guardrails", "sandbox-api", "red", "on")
	contains(t, refused(t, e.red, http.StatusForbidden, http.MethodPost, "/servers", probe.Definition("own")), "allows only")
	contains(t, refused(t, e.blue, http.StatusForbidden, http.MethodPost, "/sandboxes", object{}), "sandbox API")
	newMachine(t, e.red, object{}).do(http.MethodDelete, "", nil, nil)
}

func (e estate) block(t *testing.T, b *tab) {
	red, blue := harness.Connect(t, e.red.MCPURL("app"), e.red.Key), harness.Connect(t, e.blue.MCPURL("app"), e.blue.Key)
	harness.Call(t, red, "remember", object{"text": "red's memory"})
	harness.Call(t, blue, "write", object{"path": "/data/note", "text": "blue's data"})
	inFlight := later(harness.Context(t), red, "hold", object{"text": "never"})
	harness.Until(t, "red's call is in flight", func() bool { return harness.Call(t, red, "held", nil) == "1" })
	harness.Do(t, e.blue, http.MethodPatch, "/servers/app", `{"timeouts":{"sleep_seconds":1}}`, nil)
	awaitSleep(t, e.blue, "app")

	b.visit(e.URL + "/operator/inventory")
	b.see("#packages", "blue/app, red/app")
	b.click("dep")
	b.see("#uses", "A dependency")
	b.fill("reason", "It <b>steals</b> keys.")
	b.click("Block everywhere")
	b.see("#blocks", "It stops blue/app, red/app")
	b.look("inventory")
	const why = "The operator has blocked dep@1.0.0, which this server depends on. The reason given: It <b>steals</b> keys."
	contains(t, <-inFlight, why)
	callFails(t, red, "recall", why)
	callFails(t, blue, "recall", why)
	harness.Until(t, "red's sandbox has stopped", func() bool {
		var live struct{ Items []sandboxes.Record }
		harness.Do(t, e.red, http.MethodGet, "/servers/app/sandboxes", nil, &live)
		return len(live.Items) == 1 && live.Items[0].State == sandboxes.Asleep
	})
	for _, tenant := range []*instance.Tenant{e.red, e.blue} {
		equal(t, "a new session", ping(t, tenant.MCPURL("app"), tenant.Key, ""), http.StatusForbidden)
		b.visit(e.URL + "/t/" + tenant.Slug + "/servers/app")
		b.see("#blocked", why)
	}
	b.look("server-blocked")
	combined := harness.Connect(t, e.URL+"/mcp/blue", e.blue.Key)
	equal(t, "the tools at the tenant's URL", len(orPanic(combined.ListTools(harness.Context(t), nil)).Tools), 0)
	callFails(t, combined, "app__recall", why)
	harness.Until(t, "the tenant is alerted", func() bool {
		var alerts json.RawMessage
		harness.Do(t, e.blue, http.MethodGet, "/alerts", nil, &alerts)
		return strings.Contains(string(alerts), "server_blocked")
	})
	contains(t, refused(t, e.red, http.StatusForbidden, http.MethodPost, "/servers", fromPackage("dep", "npm", "dep", "1.0.0")), "has blocked dep@1.0.0.")
	harness.Do(t, e.red, http.MethodPost, "/servers", fromPackage("late", "npm", "app", "1.0.0"), nil)
	contains(t, harness.Await(t, e.red, "late", spec.Failed).Error, why)
	lacks(t, harness.Logs(t, e.red, "late").Build.Text, "Installing")

	var all inventory.Inventory
	var bom cdx.BOM
	if err := json.Unmarshal([]byte(e.admin(t, "inventory", "--json")), &all); err != nil || len(all.Packages) != 2 {
		t.Fatalf("%+v: %v", all, err)
	}
	if dep := all.Packages[1]; dep.Spec() != "npm:dep@1.0.0" || len(dep.Uses) != 3 || dep.Blocked == nil || dep.LastUsedAt == nil || all.Packages[0].Blocked != nil {
		t.Errorf("the inventory is %+v", all)
	}
	contains(t, e.admin(t, "inventory"), "BLOCKED, dependency")
	exported := await[string](b, `fetch("/operator/inventory/cyclonedx?tenant=blue").then((r) => r.text())`)
	if err := json.Unmarshal([]byte(exported), &bom); err != nil || len(*bom.Components) != 3 {
		t.Fatalf("%s: %v", exported, err)
	}
	equal(t, "what the server depends on", fmt.Sprint(*(*bom.Dependencies)[0].Dependencies), "[npm:app@1.0.0 npm:dep@1.0.0]")
	contains(t, exported, `"pkg:npm/dep@1.0.0"`, `"SHA-512"`)

	contains(t, e.admin(t, "unblock", "npm:dep@1.0.0"), `"blue/app","red/app"`)
	equal(t, "the sandbox that was awake", harness.Call(t, red, "recall", nil), "red's memory")
	equal(t, "the one that was asleep", harness.Call(t, blue, "read", object{"path": "/data/note"}), "blue's data")
	var late instance.Server
	if harness.Do(t, e.red, http.MethodGet, "/servers/late", nil, &late); late.Status == spec.Failed {
		t.Error("the refused build was not tried again")
	}
	harness.Do(t, e.red, http.MethodDelete, "/servers/late", nil, nil)

	t.Log("Another version's block stops nothing, and the command's own takes hold before it returns.")
	e.admin(t, "block", "app@0.9.0")
	harness.Call(t, red, "recall", nil)
	e.admin(t, "block", "app")
	callFails(t, red, "recall", "The operator has blocked app.")
	b.visit(e.URL + "/operator/inventory")
	b.click("Unblock app")
	b.see("main", "Block lifted.")
	equal(t, "the session", harness.Call(t, red, "recall", nil), "red's memory")
}

func (e estate) upgrade(t *testing.T, b *tab) {
	b.visit(e.URL + "/operator/inventory")
	b.click("Check the registries")
	harness.Until(t, "the registry was asked", func() bool { return strings.Count(e.admin(t, "inventory", "--json"), "checked_at") == 2 })
	b.visit(e.URL + "/operator/inventory")
	await[bool](b, `!document.getElementById("packages").innerText.includes("Asking the registries")`)
	publishDep(e.registry, "1.1.0", "reviewed")
	e.registry.publishNPM("app", "2.0.0", object{"bin": object{"app": "cli.js"}, "dependencies": object{"dep": "^1.0.0"}, "maintainers": []object{{"name": "newcomer"}}}, map[string]string{
		"cli.js": "#!/usr/bin/env node\nrequire('./probe.js')", "probe.js": strings.Replace(probe.Script, "  recall:", "  novel: () => require('dep'),\n  recall:", 1),
	})
	b.click("Check the registries")
	b.see("#packages", "2.0.0 is out")
	b.click("app")
	b.see("#maintainers", "New: newcomer. Gone: founder.")
	b.look("package")
	b.click("Review the upgrade")
	b.see("#rollout", `tool "novel"`)
	b.see("#rollout", "dep@1.1.0")
	b.look("rollout")
	equal(t, "the version before the rollout", harness.Await(t, e.red, "app", spec.Ready).ResolvedVersion, "1.0.0")

	publishDep(e.registry, "1.2.0", "never reviewed")
	b.click("Roll out")
	b.see("#members", "Roll back")
	for _, tenant := range []*instance.Tenant{e.red, e.blue} {
		equal(t, "changes left for the tenant", harness.Await(t, tenant, "app", spec.Ready).WaitingChanges, 0)
		equal(t, "the new tool", withoutReset(harness.CallGo(t, tenant.MCPURL("app"), tenant.Key, "novel", nil)), "reviewed")
	}
	await[bool](b, `document.getElementById("members").innerText.split("Serves 2.0.0").length === 3`)
	b.click("red/app")
	b.click("Roll back")
	b.see("#members", "Roll out")
	equal(t, "blue, rolled back", harness.Await(t, e.blue, "app", spec.Ready).ResolvedVersion, "1.0.0")
	equal(t, "its dependency", withoutReset(harness.CallGo(t, e.blue.MCPURL("app"), e.blue.Key, "env", object{"name": "DEP"})), "first")
	equal(t, "its data", harness.CallGo(t, e.blue.MCPURL("app"), e.blue.Key, "read", object{"path": "/data/note"}), "blue's data")
	equal(t, "red, which was not ticked", harness.Await(t, e.red, "app", spec.Ready).ResolvedVersion, "2.0.0")

	t.Log("An operator key moves the same servers.")
	root := operatorKey(t, e.Instance, e.URL, "operator")
	var listed struct{ Items []struct{ ID string } }
	var upgrade struct{ Servers []struct{ ID, Tenant string } }
	harness.Do(t, root, http.MethodGet, "/operator/upgrades", nil, &listed)
	path := "/operator/upgrades/" + listed.Items[0].ID
	harness.Do(t, root, http.MethodGet, path, nil, &upgrade)
	for _, step := range [][2]string{{"/roll-out", "2.0.0"}, {"/roll-back", "1.0.0"}} {
		harness.Do(t, root, http.MethodPost, path+step[0], object{"servers": []string{upgrade.Servers[0].ID}}, nil)
		equal(t, "blue, after "+step[0], harness.Await(t, e.blue, "app", spec.Ready).ResolvedVersion, step[1])
	}
}
