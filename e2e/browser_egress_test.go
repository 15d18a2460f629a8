package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
)

// allowInBrowser takes the tenant's server "fetch" from blocked to working within
// one session, and then goes through the pages for rules and secrets.
func allowInBrowser(t *testing.T, running *instance.Instance, tenant *instance.Tenant, world *outside) {
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("main", "fetch")
	b.click("fetch")
	b.see("#tools", "fetch")

	host := world.host("other.test")
	session, page := harness.Connect(t, tenant.MCPURL("fetch"), tenant.Key), object{"url": "https://" + host + "/page"}
	_, err := instance.Call(harness.Context(t), session, "fetch", page)
	contains(t, fmt.Sprint(err), "Bulkhead blocked this server from reaching "+host)
	equal(t, "what the host received", world.take("other.test"), "no request")
	b.see("#waiting", host) // Without a reload.
	b.look("server-blocked")
	b.click("Allow")
	b.see("main", "Host allowed")
	world.routes.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "<!doctype html><html><body><h1>Birds</h1><p>The albatross flies far.</p></body></html>")
	})
	contains(t, harness.Call(t, session, "fetch", page), "# Birds")
	var totals json.RawMessage
	harness.Do(t, tenant, http.MethodGet, "/servers/fetch/egress-events", nil, &totals)
	lacks(t, string(totals), "npm")

	if _, err = instance.Call(harness.Context(t), session, "fetch", object{"url": "https://" + world.host("denied.test")}); err == nil {
		t.Error("the click allowed another host too")
	}
	b.see("#traffic", world.host("denied.test"))
	b.see("#traffic", "KiB")
	b.click("Add a host")
	b.fillRow("egress.allow", 1, "nonsense")
	b.click("Save rules")
	b.see("main", `"nonsense" needs a host and a port`)
	b.fillRow("egress.allow", 1, "*:443")
	b.click("Save rules")
	b.see("main", "Open internet")
	b.look("server-network")

	const value = "typed-into-the-page-71c3"
	b.click("Secrets")
	b.click("Add secret")
	b.fill("name", "signing")
	b.fill("value", value)
	b.click("Save secret")
	b.see("main", "Name the hosts")
	equal(t, "the value after an error", b.value("value"), value)
	b.click("OAuth grant brokered, with tokens for a service's own account")
	b.look("secret-form")
	b.click("Exposed a database password or a key file: servers read it")
	b.see("main", "can send an exposed secret")
	b.click("Save secret")
	b.see("#secrets", "Exposed")
	b.look("secrets")
	b.click("Replace signing")
	b.see("h1", "Replace a secret")
	if strings.Contains(await[string](b, `document.documentElement.outerHTML`), value) || b.value("value") != "" {
		t.Error("the page holds the value")
	}
	b.visit(tenant.URL + "/t/" + tenant.Slug + "/servers/careless")
	b.see("main", "can't start without the secret database")
	b.look("server-missing-secret")
	b.click("Settings")
	contains(t, await[string](b, `[...document.querySelectorAll('[name^="secrets["]')].map((cell) => cell.value).join(" ")`), "database FILE /home/server/.config/db")
}
