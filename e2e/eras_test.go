package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/mcp/revisions"
)

// connectStateless returns the official client, which answers every elicitation.
func connectStateless(t *testing.T, url, key string) *mcp.ClientSession {
	t.Helper()
	session, err := instance.Connect(harness.Context(t), url, key, revisions.Stateless, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: object{"name": "Albatross"}}, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() }) // It has nothing to close but its connections.
	equal(t, "the revision", session.InitializeResult().ProtocolVersion, revisions.Stateless)
	return session
}

func TestAStatelessClientUsesAnOlderServer(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "eras-old")
	server := harness.Add(t, tenant, fromPackage("everything", "npm", "@modelcontextprotocol/server-everything", "2026.8.31"))
	equal(t, "the server's revision", server.ProtocolVersion, revisions.LastWithHandshake)
	session := connectStateless(t, tenant.MCPURL("everything"), tenant.Key)

	// The server has this tool only for a client that can be asked.
	const tool = "trigger-elicitation-request"
	listed := false
	for offered, err := range session.Tools(harness.Context(t), nil) {
		if err != nil {
			t.Fatal(err)
		}
		listed = listed || offered.Name == tool
	}
	equal(t, tool+" is listed", listed, true)
	equal(t, "the sandboxes that listing started", len(harness.Logs(t, tenant, "everything").Sandboxes), 0)
	contains(t, harness.Call(t, session, tool, nil), "Albatross")
	all := connectStateless(t, tenant.URL+"/mcp/"+tenant.Slug, tenant.Key)
	contains(t, harness.Call(t, all, "everything__"+tool, nil), "Albatross")

	t.Log("A tool may take longer than the 30 seconds that many gateways allow, and its limit is a setting.")
	contains(t, harness.Call(t, session, "trigger-long-running-operation", object{"duration": 35, "steps": 1}), "completed")
	harness.Do(t, tenant, http.MethodPatch, "/servers/everything", `{"timeouts":{"call_seconds":1}}`, nil)
	if _, err := instance.Call(harness.Context(t), session, "trigger-long-running-operation", object{"duration": 35, "steps": 1}); err == nil {
		t.Error("a call outlasted its limit")
	} else {
		contains(t, err.Error(), "within 1s")
	}
}

func TestClientsThatOnlyListStartNoSandbox(t *testing.T) {
	t.Parallel()
	tenant, ctx := newTenant(t, "eras-lists"), harness.Context(t)
	harness.Add(t, tenant, fromPackage("everything", "npm", "@modelcontextprotocol/server-everything", "2026.8.31"))
	url := tenant.MCPURL("everything")
	lengths := func(session *mcp.ClientSession) string {
		tools, errTools := session.ListTools(ctx, nil)
		prompts, errPrompts := session.ListPrompts(ctx, nil)
		resources, errResources := session.ListResources(ctx, nil)
		templates, errTemplates := session.ListResourceTemplates(ctx, nil)
		if err := errors.Join(errTools, errPrompts, errResources, errTemplates); err != nil {
			t.Fatal(err)
		}
		return fmt.Sprint(len(tools.Tools), len(prompts.Prompts), len(resources.Resources), len(templates.ResourceTemplates))
	}
	bare, err := instance.Connect(ctx, url, tenant.Key, revisions.LastWithHandshake, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = bare.Close() }() // The tenant goes with the test.
	rooted := harness.Connect(t, url, tenant.Key)
	given := map[*mcp.ClientSession]string{bare: lengths(bare), rooted: lengths(rooted)}
	equal(t, "TypeScript's lists", harness.CallTypeScript(t, url, tenant.Key, "", nil), given[bare])
	toPython := harness.CallPython(t, url, tenant.Key, "", nil)
	equal(t, "a client with roots has other tools", given[rooted] != given[bare], true)
	equal(t, "the sandboxes that listing started", len(harness.Logs(t, tenant, "everything").Sandboxes), 0)

	for _, session := range []*mcp.ClientSession{bare, rooted} {
		contains(t, harness.Call(t, session, "echo", object{"message": "at last"}), "at last")
		equal(t, "the lists of its own sandbox", lengths(session), given[session])
	}
	// It has no sessions, so its next run finds the sandbox that this call starts.
	harness.CallPython(t, url, tenant.Key, "echo", object{"message": "at last"})
	equal(t, "the lists of Python's sandbox", harness.CallPython(t, url, tenant.Key, "", nil), toPython)
}

func TestEveryClientUsesAStatelessServer(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "eras-new")
	server := harness.Add(t, tenant, probe.Features("recent", probe.Stateless, "call"))
	equal(t, "the server's revision", server.ProtocolVersion, revisions.Stateless)
	equal(t, "its name", server.ServerInfo.Name, "features")
	for language, call := range inorder.Map(harness.Clients) {
		equal(t, language, call(t, tenant.MCPURL("recent"), tenant.Key, "count", nil), "1")
		equal(t, language+" at the tenant's URL", call(t, tenant.URL+"/mcp/"+tenant.Slug, tenant.Key, "recent__count", nil), "1")
	}
}
