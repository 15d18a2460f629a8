package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/mcp/revisions"
)

// later makes a call in the background. It gives the result's text, or the error's.
func later(ctx context.Context, session *mcp.ClientSession, tool string, args object) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		text, err := instance.Call(ctx, session, tool, args)
		if err != nil {
			text = "failed: " + err.Error()
		}
		outcome <- text
	}()
	return outcome
}

func TestBrowserPolicyAndApprovals(t *testing.T) {
	told := make(chan string, 64)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		told <- string(body)
	}))
	defer chat.Close()
	running := harness.Start(t, func(o *instance.Options) { o.ServeArgs = append(o.ServeArgs, "--egress-allow-private", "127.0.0.1/32") })
	tenant := harness.Tenant(t, running, "acme")
	harness.Add(t, tenant, probe.Policed("bank", probe.Handshake))
	session, ctx := harness.Connect(t, tenant.MCPURL("bank"), tenant.Key), harness.Context(t)
	harness.Call(t, session, "echo", object{"pay": "earlier"})
	harness.Call(t, session, "received", nil)
	harness.Do(t, tenant, http.MethodPut, "/webhook", object{"url": chat.URL}, nil)

	b := openTab(t)
	b.createFirstAccount(running)
	b.see("main", "bank")
	b.makeReadOnlyKey(tenant)
	b.writePolicy()

	b.click("Approvals")
	b.see("main", "Nothing is waiting")
	outcome := later(ctx, session, "echo", object{"pay": "<b>rent</b>\u202e", "amount": 1200})
	b.see("#pending", `\u202e`) // Without a reload.
	b.look("approvals")
	if notice := <-told; !strings.Contains(notice, "/t/acme/approvals/") || strings.Contains(notice, "rent") {
		t.Errorf("the webhook got %s", notice)
	}
	if strings.Contains(harness.Call(t, session, "received", nil), "rent") {
		t.Error("the server saw a call that was still waiting")
	}
	b.click("Approve")
	b.see("main", "Call approved")
	contains(t, <-outcome, "<b>rent</b>", "1200")

	outcome = later(ctx, session, "echo", object{"pay": "stranger"})
	b.see("#pending", "stranger")
	b.click("Reject")
	b.fill("note", "Not a payee of ours")
	b.click("Reject")
	contains(t, <-outcome, "failed:", "not-read-only", "Not a payee of ours")
	b.see("#past", "Rejected")
	if strings.Contains(harness.Call(t, session, "received", nil), "stranger") {
		t.Error("the server saw a call that was rejected")
	}

	b.decideOnlyWhatWasRead(tenant, session)

	// A crash loses neither the approval that waits nor the record of an answered call.
	waiting, giveUp := context.WithCancel(ctx)
	later(waiting, session, "echo", object{"pay": "after a crash"})
	b.see("#pending", "after a crash")
	harness.Call(t, session, "received", object{"last": "before the crash"})
	b.visit("about:blank")
	b.check(running.Kill())
	giveUp()
	tenant.URL = harness.Restart(t, running.Options).URL
	var records struct {
		Items []struct{ Tool, Outcome string }
	}
	harness.Do(t, tenant, http.MethodGet, "/audit?q=before+the+crash", nil, &records)
	equal(t, "the last call's record", fmt.Sprint(records.Items), "[{received ok}]")
	b.visit(tenant.URL + "/t/acme/approvals")
	b.see("#pending", "Its client has left")
	b.click("Approve")
	b.see("#past", "not run")
	b.look("approvals-past")
	modern, err := instance.Connect(ctx, tenant.MCPURL(""), tenant.Key, revisions.Stateless, nil)
	b.check(err)
	contains(t, harness.Call(t, modern, "bank__echo", object{"pay": "after a crash"}), "after a crash")
	b.check(modern.Close())
	b.waitForASecondPerson(tenant, told)
	b.editLongPolicy(tenant)
	b.clickAsAListMoves(tenant)
}

// waitForASecondPerson calls with a key of the person's own making, in a team that has another approver.
func (b *tab) waitForASecondPerson(tenant *instance.Tenant, told <-chan string) {
	b.visit(tenant.URL + "/t/acme/new-key")
	b.fill("name", "Laptop")
	b.click("Only what I pick")
	b.do(chromedp.Click(chromedp.CSS(`[name="picked"][value="bank__echo"]`)))
	b.fill("tools", "bank__cuont")
	b.look("new-key")
	b.click("Create key")
	key := b.text(`[data-what="API key"] code`)
	b.see("main", `Did you mean "bank__count"?`)
	b.look("key-matches")
	b.click("Done")
	b.see("#keys", "1 pinned tool")
	b.look("keys-matches")

	link := await[string](b, `fetch("/t/acme/team/invite", { method: "POST", body: new URLSearchParams({ email: "second@example.com", role: "approver" }) })
		.then((reply) => reply.text()).then((page) => page.match(/\/join\?token=\w+/)[0])`)
	second := openTab(b.t)
	second.visit(tenant.URL + link)
	second.fill("password", "a long enough password"+kb.Enter)
	second.see("main", "bank")

	outcome := later(harness.Context(b.t), harness.Connect(b.t, tenant.MCPURL("bank"), key), "echo", object{"pay": "myself"})
	b.visit(tenant.URL + "/t/acme/approvals")
	b.see("#pending", "This call is your own")
	b.look("approvals-own")
	var held struct{ Items []struct{ Person string } }
	harness.Do(b.t, tenant, http.MethodGet, "/approvals?status=pending", nil, &held)
	maker := held.Items[0].Person
	contains(b.t, maker, "@")
	for notice := ""; !strings.Contains(notice, "Laptop"); {
		if notice = <-told; strings.Contains(notice, "Laptop") {
			contains(b.t, notice, "which "+maker+" made")
		}
	}
	second.visit(tenant.URL + "/t/acme/approvals")
	second.see("#pending", maker+", who made the key")
	second.click("Approve")
	contains(b.t, <-outcome, "myself")
	contains(b.t, strings.Join(strings.Fields(terminal{b.t, tenant}.run("", "approvals", "list")), " "), "approved "+maker+" Laptop bank echo not-read-only second@example.com")
}

// makeReadOnlyKey takes the preset, which confirms the one tool that claims to be read-only.
func (b *tab) makeReadOnlyKey(tenant *instance.Tenant) {
	b.click("Keys")
	b.click("Create key")
	b.fill("name", "Reader")
	b.click("Read-only tools that a person has confirmed")
	b.see(".for-read-only", "received")
	b.look("key-read-only")
	b.click("Create key")
	key := b.text(`[data-what="API key"] code`)
	listed, err := harness.Connect(b.t, tenant.MCPURL(""), key).ListTools(harness.Context(b.t), nil)
	if b.check(err); len(listed.Tools) != 1 || listed.Tools[0].Name != "bank__received" {
		b.t.Errorf("a read-only key is shown %+v", listed.Tools)
	}
	b.click("Done")
	b.see("#keys", "Read-only")
	b.look("keys-scoped")
}

// writePolicy leaves in force the ready-made rule that holds what is not read-only.
func (b *tab) writePolicy() {
	b.click("Policy")
	b.see("main", "No rules")
	b.click("Write a rule in CEL")
	b.fill("rules.0.name", "large"+kb.Enter)
	b.fill("rules.0.when", "has(args.amount) && arg.amount > 5000")
	b.click("Save")
	b.see("main", "line 1, column 21: undeclared reference to 'arg'")
	b.fill("rules.0.when", "has(args.amount) && args.amount > 5000")
	b.click("Ask before any tool that is not confirmed read-only")
	b.see("main", "Rule 2")
	b.click("Try on recent calls")
	b.see(".replay", "changes 1 of the last 2 calls")
	b.see(".replay", "earlier")
	b.see("main", "It can match")
	b.click("What a condition can use")
	b.look("policy-rules")
	b.click("Save")
	b.see("main", "Policy saved")

	b.click("Data rules")
	b.click("Add a data rule")
	b.fill("data_rules.0.name", "credentials")
	b.click("Exemptions, one to a line")
	b.fill("data_rules.0.except.detectors", "jwt")
	b.look("policy-data")
	b.click("Save")
	b.see("main", "Policy saved")
	b.click("Rate limits")
	b.click("Add a limit")
	b.fill("rate_limits.0.name", "each key")
	b.look("policy-limits")
	b.click("Save")
	b.see("main", "Policy saved")
	b.click("Read-only tools")
	b.see("main", "Confirmed")
	b.look("policy-read-only")
	b.click("Versions")
	b.see("#versions", "2 rules, 1 data rule, 1 limit")
	b.look("policy-versions")
}

// editLongPolicy changes rules on two pages, and saves once.
func (b *tab) editLongPolicy(tenant *instance.Tenant) {
	var rules []object
	for i := range 23 {
		rules = append(rules, object{"name": fmt.Sprint("rule-", i), "when": fmt.Sprintf("tool ==\n\"t%d\"", i), "effect": "deny"})
	}
	harness.Do(b.t, tenant, http.MethodPut, "/policy", object{"rules": rules}, nil)
	b.visit(tenant.URL + "/t/acme/policy")
	b.fill("rules.0.name", "first")
	b.click("21–23")
	b.see("main", `No pinned tool is named "t22"`)
	b.fill("rules.22.name", "last")
	b.look("policy-pages")
	b.click("Save")
	b.see("main", "Policy saved")
	rules[0]["name"], rules[22]["name"] = "first", "last"
	var saved struct{ Rules []object }
	harness.Do(b.t, tenant, http.MethodGet, "/policy", nil, &saved)
	equal(b.t, "the saved rules", fmt.Sprint(saved.Rules), fmt.Sprint(rules))
}
