package web

import (
	"bytes"
	"cmp"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"bulkhead/billing"
	"bulkhead/guardrail"
	"bulkhead/internal/inorder"
	"bulkhead/policy"
	"bulkhead/tenants"
	"bulkhead/web/visit"
)

// openForm is a form in a browser's tab, with what the browser would send.
type openForm struct {
	by        client
	action    string
	multipart bool
	values    url.Values
}

func attribute(n *html.Node, name string) (value string, has bool) {
	for _, a := range n.Attr {
		if a.Key == name {
			return a.Val, true
		}
	}
	return "", false
}

// form reads from a page the first form that posts to action and has the given input.
func (c client) form(page reply, action, input string) openForm {
	c.f.t.Helper()
	document, err := html.Parse(bytes.NewReader(page.Body.Bytes()))
	must(c.f.t, err)
	for form := range document.Descendants() {
		if to, _ := attribute(form, "action"); form.Data != "form" || to != action {
			continue
		}
		encoding, _ := attribute(form, "enctype")
		id, _ := attribute(form, "id")
		found, has := openForm{c, action, encoding != "", url.Values{}}, false
		for n := range document.Descendants() {
			name, _ := attribute(n, "name")
			owner, _ := attribute(n, "form")
			owned := owner != "" && owner == id
			for parent := range n.Ancestors() {
				if parent.Data == "template" {
					break
				}
				owned = owned || parent == form
			}
			if value, sent := valueOf(n); owned && sent {
				found.values.Add(name, value)
			}
			has = has || owned && name == input
		}
		if has {
			return found
		}
	}
	c.f.t.Fatalf("%s has no form for %s with %s", page.request, action, input)
	return openForm{}
}

func valueOf(control *html.Node) (value string, sent bool) {
	text := func(n *html.Node) string { return cmp.Or(n.FirstChild, &html.Node{}).Data }
	kind, _ := attribute(control, "type")
	value, _ = attribute(control, "value")
	_, checked := attribute(control, "checked")
	switch {
	case control.Data == "textarea":
		return strings.ReplaceAll(text(control), "\n", "\r\n"), true
	case control.Data == "select":
		for option := range control.ChildNodes() {
			if _, selected := attribute(option, "selected"); option.Data == "option" && (selected || !sent) {
				var has bool
				if value, has = attribute(option, "value"); !has {
					value = text(option)
				}
				sent = true
			}
		}
		return value, sent
	case kind == "checkbox" || kind == "radio":
		return cmp.Or(value, "on"), checked
	}
	return value, control.Data == "input" && kind != "file"
}

func (c client) open(page, action, input string) openForm {
	c.f.t.Helper()
	return c.form(c.get(page).want(200), action, input)
}

// save sends the form with some inputs edited.
func (o openForm) save(pairs ...string) reply {
	o.by.f.t.Helper()
	values, _ := url.ParseQuery(o.values.Encode())
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	if !o.multipart {
		return o.by.do(http.MethodPost, o.action, values.Encode())
	}
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for name, list := range inorder.Map(values) {
		for _, value := range list {
			must(o.by.f.t, parts.WriteField(name, value))
		}
	}
	must(o.by.f.t, parts.Close())
	return o.by.with("Content-Type", parts.FormDataContentType()).send(http.MethodPost, o.action, &body)
}

func TestStaleSettingsUndoNothing(t *testing.T) {
	browser, api, _ := newFixture(t).owner("acme")
	api.addServer("one")
	const settings, server = "/t/acme/servers/one/settings", "/api/v1/servers/one"
	stale, stalePool := browser.open(settings, settings, "args[0]"), browser.open("/t/acme/pools", "/t/acme/pools/one", "pool.warm")
	browser.open(settings, settings, "args[0]").save("pool.warm", "0", "private", "true").want(303)
	stale.save("timeouts.call_seconds", "7").want(303)
	stalePool.save().want(303)
	api.get(server).want(200, `"warm":0`, `"private":true`, `"call_seconds":7`, `"version":1,`)

	refused := stale.save("pool.warm", "3").want(409, "nothing was saved")
	stalePool.save("pool.warm", "4").want(409, "nothing was saved")
	api.get(server).want(200, `"warm":0`)
	browser.form(refused, settings, "args[0]").save().want(303)
	api.get(server).want(200, `"warm":3`, `"private":true`, `"call_seconds":7`)

	// The second save, after a refusal, has both edits.
	stale = browser.open(settings, settings, "args[0]")
	api.do(http.MethodPatch, server, `{"env":{"A":"theirs"},"source":{"files":{"s.js":"// theirs"}},"mounts":[{"path":"/theirs","files":{"a":"b"}}]}`).want(200)
	browser.form(stale.save("args[0]", "--mine").want(409), settings, "args[0]").save().want(303)
	api.get(server).want(200, "--mine", `"A":"theirs"`, "// theirs", `"path":"/theirs"`, `"a":"b"`)
}

func TestATenantsStaleFormsUndoNothing(t *testing.T) {
	f := newSSOFixture(t)
	browser, api := f.admin, f.api
	f.invited(browser, "member@example.com", tenants.RoleTenantAdmin)
	put := func(path, body string) { api.do(http.MethodPut, visit.APIPrefix+path, body).want(200) }
	put("/budget", `{"amount":1000}`)
	put("/secrets/s", `{"value":"one","hosts":["a.test:443","b.test:443"]}`)
	role := api.memberPath("member@") + "/role"
	budget, retention := browser.open("/t/acme/usage", "/t/acme/budget", "amount"), browser.open("/t/acme/audit", "/t/acme/audit/retention", "retention_days")
	secret, webhook := browser.open("/t/acme/secret?name=s", "/t/acme/secret", "value"), browser.open("/t/acme/alerts", "/t/acme/webhook", "url")
	member, group := browser.open("/t/acme/team", role, "role"), browser.open("/t/acme/team", "/t/acme/team/groups", "group_role")

	put("/budget", `{"amount":1000,"hard_stop":true}`)
	budget.save("amount", "20").want(303)
	api.get("/api/v1/budget").want(200, `{"amount":2000,"hard_stop":true,"currency":"usd"}`)
	put("/audit/settings", `{"retention_days":3650}`)
	retention.save().want(303)
	retention.save("retention_days", "30").want(409)
	api.get("/api/v1/audit/settings").want(200, "3650")
	put("/secrets/s", `{"value":"one","hosts":["a.test:443"]}`)
	secret.save("value", "two").want(303)
	secret.save("value", "three").want(409).lacks("three")
	api.get("/api/v1/secrets/s").want(200, "a.test").lacks("b.test")
	put("/webhook", `{"url":"https://theirs.test/"}`)
	browser.form(webhook.save("url", "https://mine.test/").want(409), "/t/acme/webhook", "url").save().want(200, "whsec_")
	member.save("role", "viewer").want(303)
	member.save().want(303)
	member.save("role", "approver").want(409)
	api.get("/api/v1/members").want(200, `"email":"member@example.com","role":"viewer"`)
	browser.post("/t/acme/team/groups", "group", "eng", "group_role", "admin").want(422, "already has the role member")
	group.save("group_role", "viewer").want(303)
	group.save().want(303)
	f.signIn().get("/t/acme/keys").want(403)
}

func TestTheOperatorsFormsReplaceNothingUnseen(t *testing.T) {
	f := newFixture(t)
	operator := f.operator()
	_, api, acme := f.owner("acme")
	_, err := f.Billing.Put(t.Context(), billing.Plan{Name: "team", Pricing: billing.Pricing{MonthlyFee: 500}})
	must(t, err)
	assign := operator.open("/operator", "/operator/tenants/acme/plan", "plan")
	assign.save("plan", "team").want(303)
	assign.save().want(303)
	operator.open("/operator/plan", "/operator/plan", "name").save("name", "team").want(409, "exists")
	plan := operator.open("/operator/plan?name=team", "/operator/plan", "name")
	plan.save("limits.servers", "3").want(303)
	plan.save("limits.sandboxes", "4").want(303)
	plan.save("limits.servers", "5").want(409)
	api.get("/api/v1/plan").want(200, `"name":"team"`, `"monthly_fee":500`, `"sandboxes":4`, `"servers":3`)

	must(t, f.Guardrails.EditGrants(t.Context(), acme.ID, func(g *guardrail.Grants) error { g.PrivateRanges = []string{"10.1.0.0/24"}; return nil }))
	grant := operator.open("/operator/guardrails?tenant=acme", "/operator/guardrails/tenant", "slug")
	operator.open("/operator/guardrails", "/operator/guardrails/tenant", "slug").save("slug", "acme", "sandbox_api", "on").want(303)
	api.get("/api/v1/guardrails").want(200, "10.1.0.0/24")
	grant.save("private_ranges", "10.2.0.0/24").want(303)
	operator.get("/operator/guardrails").want(200, "10.2.0.0/24", ">Sandbox API<").lacks("<code>10.1.0.0/24")

	blocks, rules := operator.open("/operator/guardrails", "/operator/guardrails/egress", "egress_block"), operator.open("/operator/guardrails", "/operator/guardrails/rules", "when")
	blocks.save("egress_block", "first.test").want(303)
	blocks.save("egress_block", "second.test").want(409, "second.test")
	rules.save("name", "r", "when", "true", "effect", string(policy.Deny)).want(303)
	rules.save("name", "r", "when", "false").want(422, "exists")
	rule := operator.open("/operator/guardrails?rule=r", "/operator/guardrails/rules", "when")
	rule.save("effect", string(policy.Approve)).want(303)
	rule.save("name", "renamed").want(303)
	api.get("/api/v1/guardrails").want(200, `["first.test"]`, `"rules":[{"name":"renamed","when":"true","effect":"approve"`)
}

func TestAPutKeepsWhatItLeavesOut(t *testing.T) {
	_, api, _ := newFixture(t).owner("acme")
	put := func(path, body string) reply { return api.do(http.MethodPut, visit.APIPrefix+path, body) }
	put("/budget", `{"amount":1000,"hard_stop":true}`).want(200)
	put("/budget", `{"amount":2000}`).want(200, `"hard_stop":true`)
	put("/budget", `{"amount":0}`).want(200, `"hard_stop":false`)

	put("/secrets/s", `{"value":"one","hosts":["a.test:443"],"oauth":{"token_url":"https://id.test/t","client_id":"c"},"rotate_by":"2040-01-01T00:00:00Z"}`).want(200)
	put("/secrets/s", `{"value":"two"}`).want(200, "a.test", "id.test", "2040")
	put("/secrets/s", `{"value":"two","hosts":["b.test:443"]}`).want(200, "b.test", "2040").lacks("id.test")
	put("/secrets/s", `{"value":"two","oauth":{"token_url":"https://id.test/t","client_id":"c"}}`).want(200, "b.test", "id.test")
	put("/secrets/s", `{"value":"three"}`).want(200, "b.test", "id.test", "2040")
	put("/secrets/s", `{"value":"three","rotate_by":null,"oauth":null}`).want(200, "b.test").lacks("2040").lacks("id.test")
	put("/secrets/s", `{"value":"three","expose":true}`).want(200, `"hosts":[]`)
	put("/secrets/s", `{"value":"four"}`).want(200, `"expose":true`)
	api.with("If-None-Match", "*").do(http.MethodPut, "/api/v1/secrets/s", `{"value":"five"}`).want(412)

	var machine struct{ ID string }
	api.do(http.MethodPost, "/api/v1/sandboxes", `{"egress":{"default":"allow","block":["bad.test"]}}`).want(201).into(&machine)
	egress := "/sandboxes/" + machine.ID + "/egress"
	put(egress, `{"allow":["a.test:443"]}`).want(200, `"default":"deny"`, "bad.test")
	put(egress, `{"block":[]}`).want(200, "a.test").lacks("bad.test")

	for path, body := range inorder.Map(map[string]string{"/budget": `{"amount":1}`, "/secrets/s": `{"value":"six"}`, "/audit/settings": `{"retention_days":9}`, egress: `{}`}) {
		conditional := api.with("If-Match", api.get(visit.APIPrefix+path).want(200).Header().Get("ETag"))
		conditional.do(http.MethodPut, visit.APIPrefix+path, body).want(200)
		conditional.do(http.MethodPut, visit.APIPrefix+path, body).want(412)
	}

	read := api.get("/api/v1/policy").want(200).Body.String()
	put("/policy", read).want(200)
	put("/policy", `{"rules":[{"name":"theirs","when":"true","effect":"deny"}]}`).want(200)
	put("/policy", read).want(409, "policy_changed")
}
