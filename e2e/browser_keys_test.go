package e2e_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/audit"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/servers/spec"
)

func TestBrowserKeysAndSubjects(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	acme := harness.Tenant(t, running, "acme")
	def := probe.Definition("notes")
	def.Isolation, def.Data, def.Pool.Warm = spec.IsolationKey, &spec.Data{SizeMB: 16}, 0
	harness.Add(t, acme, def)
	url := acme.MCPURL("notes")
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Keys")
	b.see("#keys", "Made with the command line")
	b.click("Create key")
	b.click("For an application with end users")
	b.click("Only those I name")
	b.fill("subjects", "u-*")
	b.look("key-new")
	b.fill("name", "Shop"+kb.Enter)
	first := b.text(`[data-what="API key"] code`)
	var token struct{ Token string }
	app := *acme
	app.Key = first
	harness.Do(t, &app, http.MethodPost, "/tokens", object{"subject": "u-1042"}, &token)

	opened := send(t, http.MethodPost, url, first, "", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`)
	harness.Must(t, opened.Body.Close())
	session := opened.Header.Get("Mcp-Session-Id")
	call := func(key, tool, args string) string {
		response := send(t, http.MethodPost, url, key, session, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"`+tool+`","arguments":`+args+`}}`)
		body, err := io.ReadAll(response.Body)
		harness.Must(t, errors.Join(err, response.Body.Close()))
		return string(body)
	}
	call(first, "remember", `{"text":"in memory"}`)
	call(first, "write", `{"path":"/data/note","text":"on disk"}`)
	user := harness.Connect(t, url, token.Token)
	equal(t, "a subject's call", harness.Call(t, user, "echo", object{"text": "hello"}), "hello")

	t.Log("A narrower scope applies to the open session and to the token, and keeps the rest.")
	b.click("Done")
	b.click("Shop")
	b.see("#tokens", "u-1042")
	b.click("Edit")
	b.click("Only what I pick")
	b.fill("tools", "notes__re*")
	b.look("key-edit")
	b.click("Save key")
	b.see("main", "Key saved")
	contains(t, call(first, "recall", "{}"), "in memory")
	contains(t, call(first, "echo", "{}"), "that this key may use")
	if _, err := user.CallTool(harness.Context(t), &mcp.CallToolParams{Name: "echo"}); err == nil || !strings.Contains(err.Error(), "that this key may use") {
		t.Errorf("the token's call of a tool that its key has lost: %v", err)
	}

	t.Log("A rotation keeps the session, the sandbox, the data folder and the history.")
	b.click("Rotate")
	b.choose("#field-overlap_seconds", "3600")
	b.look("key-rotate")
	b.click("Rotate key")
	second := b.text(`[data-what="API key"] code`)
	contains(t, call(second, "recall", "{}"), "in memory")
	contains(t, call(second, "read", `{"path":"/data/note"}`), "on disk")
	equal(t, "the old key in the overlap", ping(t, url, first, session), http.StatusOK)
	b.click("Done")
	b.see("#keys", "Rotated by "+operatorEmail)
	b.look("keys-rotated")
	b.click("Shop")
	b.see("#tokens", "u-1042")
	b.look("key")
	var history struct{ Items []audit.Record }
	harness.Do(t, acme, http.MethodGet, "/audit?key=Shop&tool=recall", nil, &history)
	if len(history.Items) != 2 || history.Items[0].Sandbox != history.Items[1].Sandbox {
		t.Fatalf("the key's history is %+v", history.Items)
	}

	t.Log("Other pages name the subject.")
	b.visit(running.URL + "/t/acme/audit?subject=u-1042")
	b.see("#records", "u-1042")
	b.look("audit-subject")
	harness.Do(t, acme, http.MethodPut, "/budgets", object{"per": "subject", "name": "*", "amount": 500, "hard_stop": true}, nil)
	b.click("Usage")
	b.see("#by-subject", "u-1042")
	b.see("#caller-budgets", "5.00 USD a month for each subject")
	b.look("usage-callers")
	harness.Do(t, acme, http.MethodPut, "/policy", object{
		"rules":       []object{{"name": "ask", "when": `principal.subject != ""`, "effect": "approve", "approvers": object{"groups": []string{"finance"}}}},
		"rate_limits": []object{{"name": "each", "per": "subject", "calls": 60, "seconds": 60, "only": object{"subjects": []string{"u-*"}}}},
	}, nil)
	b.click("Policy")
	equal(t, "the rule's approvers", b.value("rules.0.approvers.groups"), "finance")
	b.look("policy-approvers")
	b.click("Rate limits")
	equal(t, "the limit's subjects", b.value("rate_limits.0.only.subjects"), "u-*")
	b.look("policy-limits-callers")
	var held sync.WaitGroup
	defer held.Wait()
	held.Go(func() { _, _ = user.CallTool(harness.Context(t), &mcp.CallToolParams{Name: "recall"}) })
	b.click("Approvals")
	b.see("#pending", "u-1042")
	b.look("approval-subject")
	b.click("Reject")
	b.click("Reject")

	t.Log("The old key and its tokens stop when the overlap ends.")
	var third struct{ Key string }
	app.Key = second
	harness.Do(t, &app, http.MethodPost, "/tokens", nil, &token)
	harness.Do(t, acme, http.MethodPost, "/keys/"+history.Items[0].ActorID+"/rotate", object{"overlap_seconds": 1}, &third)
	harness.Until(t, "the overlap has ended", func() bool { return ping(t, url, second, session) == http.StatusUnauthorized })
	equal(t, "a token of the old key", ping(t, url, token.Token, ""), http.StatusUnauthorized)
	contains(t, call(third.Key, "recall", "{}"), "in memory")

	var members struct{ Items []struct{ ID string } }
	harness.Do(t, acme, http.MethodGet, "/members", nil, &members)
	b.visit(running.URL + "/t/acme/team/members/" + members.Items[0].ID + "/remove")
	b.see("main", "Shop")
	b.look("team-removal")
}
