package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"bulkhead/billing"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/internal/postgres"
	"bulkhead/servers/spec"
)

// seedLastMonth gives a tenant a plan and some usage in the month before this one.
func seedLastMonth(t *testing.T, running *instance.Instance, tenant *instance.Tenant) {
	var about struct{ ID string }
	harness.Do(t, tenant, http.MethodGet, "/tenant", nil, &about)
	db, err := postgres.Open(t.Context(), postgres.Config{DataDir: running.DataDir})
	if err != nil {
		t.Fatal(err)
	}
	month := billing.MonthOf(time.Now().Add(-time.Hour)).Add(-1)
	_, err = db.Pool.Exec(t.Context(), `INSERT INTO billing_terms (tenant_id, since, plan, pricing, subscribed) VALUES ($1, $2, 'old', $3, false), ($1, $4, 'unlimited', '{}', false)`,
		about.ID, month.Start(), `{"currency":"usd","monthly_fee":2000,"prices":{"tool_calls":{"included":100,"price":50,"per":100}}}`, month.End())
	var entries []billing.Entry
	for day := range 20 {
		entries = append(entries, billing.Entry{
			User: billing.User{TenantID: about.ID, Server: []string{"github", "<b>jira</b>"}[day%2]}, At: month.Start().AddDate(0, 0, day), Usage: billing.Usage{billing.ToolCalls: int64(10 + 10*day)},
		})
	}
	if err := errors.Join(err, billing.Append(context.WithoutCancel(t.Context()), db.Pool, "seed", entries), db.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestBrowserPlansQuotasBudgetsAndInvoices(t *testing.T) {
	t.Parallel()
	host := serveLoopback(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "twelve bytes") })
	running := harness.Start(t, func(o *instance.Options) {
		o.ServeArgs = []string{"--egress-allow-private", "127.0.0.1/32", "--egress-resolve", "db.test=127.0.0.1", "--invoice-issuer", "Platform team\nBuilding 4",
			// Nothing here subscribes.
			"--stripe-key", "sk_test_1", "--stripe-webhook-secret", "whsec_1", "--stripe-url", "http://" + host.String()}
	})
	acme := harness.Tenant(t, running, "acme")
	seedLastMonth(t, running, acme)
	usage := func() (r billing.Report) {
		harness.Do(t, acme, http.MethodGet, "/usage", nil, &r)
		return r
	}
	definition := probe.Definition("probe")
	definition.Egress.Allow = []string{fmt.Sprint("db.test:", host.Port())}
	harness.Add(t, acme, definition)
	harness.Spares(t, acme, "probe", 1)
	equal(t, "what a build and a spare are billed", usage().Amounts, billing.Amounts{})

	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#servers", "probe")
	b.visit(running.URL + "/operator/plan")
	for name, value := range inorder.Map(map[string]string{"name": "team", "stripe": "price_1", "prices.tool_calls.price": "0.255", "limits.sandboxes": "2", "limits.servers": "2", "limits.warm_pool": "1", "prices.gib_seconds.included": "50000"}) {
		b.fill(name, value)
	}
	b.click("Save plan")
	b.see("main", "no more decimals")
	b.look("plan-form")
	b.fill("prices.tool_calls.price", "0.25"+kb.Enter)
	b.see("#plans", "Tool calls: 0.25 USD")
	b.click("Tenants")
	await[bool](b, `(document.querySelector("[name=plan]").value = "team", true)`)
	b.click("Set the plan of acme")
	b.see("main", "saved")
	b.look("operator-plans")

	t.Log("Limits hold, and name themselves.")
	second := probe.Definition("second")
	contains(t, refused(t, acme, http.StatusForbidden, http.MethodPost, "/servers", second), "warm_pool to 1")
	var made atomic.Int64
	var racing sync.WaitGroup
	for range 6 {
		racing.Go(func() {
			if err := acme.Do(harness.Context(t), http.MethodPost, "/sandboxes", object{}, nil); err == nil {
				made.Add(1)
			} else {
				contains(t, err.Error(), "429 quota_exceeded", "sandboxes to 2")
			}
		})
	}
	racing.Wait()
	equal(t, "sandboxes made by six requests at once", made.Load(), 2)
	_, err := instance.Call(harness.Context(t), harness.Connect(t, acme.MCPURL("probe"), acme.Key), "recall", nil)
	if err == nil {
		t.Error("a session got a third sandbox")
	}
	var machines struct{ Items []struct{ ID, State string } }
	harness.Do(t, acme, http.MethodGet, "/sandboxes", nil, &machines)
	harness.Do(t, acme, http.MethodDelete, "/sandboxes/"+machines.Items[0].ID, nil, nil)
	machine := "/sandboxes/" + machines.Items[1].ID
	harness.Do(t, acme, http.MethodPost, machine+"/snapshots", object{}, nil)

	t.Log("Two sessions take turns in the one place that is left.")
	one := harness.Connect(t, acme.MCPURL("probe"), acme.Key)
	harness.Call(t, one, "remember", object{"text": "kept"})
	equal(t, "the reply", harness.Call(t, harness.Connect(t, acme.MCPURL("probe"), acme.Key), "connect", object{"host": "db.test", "port": host.Port()}), "twelve bytes")
	equal(t, "after its sleep", harness.Call(t, one, "recall", nil), "kept")
	if r := usage(); r.ToolCalls != 3 || r.Cost != 75 || r.EgressBytes != 12 || r.VCPUSeconds == 0 || r.SnapshotGiBHours == 0 || len(r.ByServer) != 2 {
		t.Errorf("the usage is %+v", r)
	}

	t.Log("A hard stop refuses calls and pauses sandboxes, until the budget is raised.")
	b.visit(running.URL + "/t/acme/usage")
	b.click("Stop calls and sandboxes at 100%")
	b.fill("amount", "0.75"+kb.Enter)
	b.see("main", "The budget is spent")
	b.see("#plan", "Subscribe")
	b.look("usage")
	_, err = instance.Call(harness.Context(t), one, "recall", nil)
	contains(t, fmt.Sprint(err), "monthly budget of 0.75 USD")
	harness.Until(t, "the sandbox is paused", func() bool {
		harness.Do(t, acme, http.MethodGet, machine, nil, &machines.Items[1])
		return machines.Items[1].State == "paused"
	})
	contains(t, refused(t, acme, http.StatusForbidden, http.MethodPost, machine+"/resume", nil), "budget")
	b.click("Usage")
	b.see("#unread", "1")
	harness.Do(t, acme, http.MethodPut, "/budget", object{"amount": 1000, "hard_stop": true}, nil)
	equal(t, "once it is raised", harness.Call(t, one, "recall", nil), "kept")

	t.Log("The command line changes a plan while serve runs.")
	file := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(file, []byte(`{"name":"team","limits":{"calls_per_minute":1}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := running.Admin(harness.Context(t), "plan", "put", file); err != nil {
		t.Fatal(err)
	}
	harness.Until(t, "the rate applies", func() bool {
		_, err := instance.Call(harness.Context(t), one, "recall", nil)
		return strings.Contains(fmt.Sprint(err), "calls_per_minute to 1")
	})

	t.Log("A restart issues last month's invoice, and bills no sleeper.")
	if err := running.Stop(); err != nil {
		t.Fatal(err)
	}
	running = harness.Restart(t, running.Options)
	acme.URL = running.URL
	before := usage()
	harness.Until(t, "the invoice is issued", func() bool {
		var invoices struct{ Items []billing.Invoice }
		harness.Do(t, acme, http.MethodGet, "/invoices", nil, &invoices)
		return len(invoices.Items) == 1
	})
	month := billing.MonthOf(time.Now().Add(-time.Hour)).Add(-1)
	b.visit(running.URL + "/t/acme/usage?month=" + month.String())
	await[bool](b, `document.querySelectorAll(".chart canvas").length === 2`)
	b.look("usage-past")
	b.click("No. 1, " + month.Start().Format("January 2006"))
	b.see("#lines", "30.00 USD")
	b.see("main", "<b>jira</b>")
	b.look("invoice")
	b.visit(running.URL + "/operator/billing?month=" + month.String())
	b.see("#invoices", "No. 1, acme")
	b.look("plans")
	printed, err := running.Admin(harness.Context(t), "invoices", month.String())
	contains(t, printed+fmt.Sprint(err), ",acme,monthly_fee,,,,0,0,0,0,0,20.00,usd", ",usage,github,,,1000,0,0,0,0,4.76,usd")
	equal(t, "vCPU-seconds while all sleep", usage().VCPUSeconds, before.VCPUSeconds)
}

func TestDefaultsBendToThePlan(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	acme := harness.Tenant(t, running, "acme")
	term := terminal{t, acme}
	putPlan(t, running, acme, "small", `{"name":"small","limits":{"warm_pool":1,"memory_mb":256}}`)

	t.Run("a sandbox", func(t *testing.T) {
		for range 2 { // The second is a spare.
			var made struct {
				ID     string
				Limits object
			}
			harness.Do(t, acme, http.MethodPost, "/sandboxes", object{}, &made)
			equal(t, "its memory", fmt.Sprint(made.Limits["memory_mb"]), "256")
			harness.Do(t, acme, http.MethodDelete, "/sandboxes/"+made.ID, nil, nil)
		}
		contains(t, refused(t, acme, http.StatusForbidden, http.MethodPost, "/sandboxes", object{"limits": object{"memory_mb": 1024}}), "memory_mb to 256")
	})

	source := shell("shell")["source"]
	config := func(second object) string {
		second["name"], second["source"] = "two", source
		text, _ := json.Marshal(object{"servers": []object{second, {"name": "one", "source": source}}})
		return string(text)
	}
	sizes := func(name string) string {
		var def spec.Definition
		harness.Do(t, acme, http.MethodGet, "/servers/"+name, nil, &def)
		return fmt.Sprint(def.Pool.Warm, def.Limits.MemoryMB)
	}
	term.run(config(object{"pool": object{"warm": 0}}), "apply", "-f", "-", "--yes")
	equal(t, "a call", term.run("", "call", "one", "run", `{"command": "echo fits"}`), "fits\n")
	equal(t, "with no pool stated", term.run(config(object{}), "apply", "-f", "-"), "Nothing to change.\n")
	equal(t, "its export", term.run(term.run("", "export"), "apply", "-f", "-"), "Nothing to change.\n")
	term.run(config(object{"pool": object{"warm": 1}}), "apply", "-f", "-", "--yes")
	equal(t, "a default gives way to a stated pool", sizes("one")+", "+sizes("two"), "0 256, 1 256")
	contains(t, term.fails(config(object{"pool": object{"warm": 2}}), "apply", "-f", "-", "--yes"), "warm_pool to 1")
	contains(t, term.fails("", "servers", "add", "added", "npm:@modelcontextprotocol/server-memory@0.0.0-absent"), "added is failed")
	equal(t, "a server that was added by name", sizes("added"), "0 256")
}

func TestBrowserAHangingStripeAndADeletedTenantsInvoice(t *testing.T) {
	t.Parallel()
	stripe := serveLoopback(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	running := harness.Start(t, func(o *instance.Options) {
		o.ServeArgs = []string{"--stripe-key", "sk_test_1", "--stripe-webhook-secret", "whsec_1", "--stripe-url", "http://" + stripe.String()}
	})
	acme := harness.Tenant(t, running, "acme")
	harness.Tenant(t, running, "other")
	const plan = `{"name":"team","monthly_fee":49900,"prices":{"tool_calls":{"included":%d,"price":50},"gib_seconds":{"price":7}},"stripe":{"fee":"price_1"}}`
	putPlan(t, running, acme, "team", fmt.Sprintf(plan, 1_000_000))
	harness.Add(t, acme, probe.Definition("probe"))
	harness.Call(t, harness.Connect(t, acme.MCPURL("probe"), acme.Key), "remember", object{"text": "billed"})
	putPlan(t, running, acme, "team", fmt.Sprintf(plan, 2_000_000))

	b := openTab(t)
	b.createFirstAccount(running)
	b.see("body", "Overview")
	b.visit(running.URL + "/t/acme/usage")
	b.click("Subscribe to team")
	await[bool](b, `document.querySelector("#stripe-wait").checkVisibility() && document.querySelector("#plan button").disabled`)
	b.look("usage-waiting")
	b.see("#plan .refused", "Stripe did not answer in time")
	await[bool](b, `!document.querySelector("#stripe-wait").checkVisibility() && !document.querySelector("#plan button").disabled`)

	b.visit(running.URL + "/operator/tenants/other/delete")
	b.see("main", "nothing more to pay")
	b.look("delete-as-operator")
	b.visit(running.URL + "/t/acme/team")
	b.click("Delete the tenant acme")
	b.see("#lines", "499.00 USD")
	b.look("delete-tenant")
	b.fill("slug", "acme"+kb.Enter)
	b.see("main", "Tenant deleted")
	b.see("h1", "Invoice no. 1")
	b.look("kept-invoice")
	b.visit(running.URL + "/account")
	b.see("#invoices", "No. 1, acme")
	b.look("account-invoices")
	b.visit(running.URL + "/operator/billing")
	b.look("operator-invoices")
	b.click("No. 1, acme")
	b.see("#lines", "499.00 USD")
}

// putPlan stores a plan, and returns once the tenant is on it.
func putPlan(t *testing.T, running *instance.Instance, tenant *instance.Tenant, name, plan string) {
	file := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(file, []byte(plan), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"plan", "put", file}, {"plan", "assign", tenant.Slug, name}} {
		if _, err := running.Admin(harness.Context(t), args...); err != nil {
			t.Fatal(err)
		}
	}
	harness.Until(t, "the plan applies", func() bool {
		var current struct{ Name string }
		harness.Do(t, tenant, http.MethodGet, "/plan", nil, &current)
		return current.Name == name
	})
}
