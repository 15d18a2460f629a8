package e2e_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/idp"
	"bulkhead/e2e/instance"
)

// An admin adds both kinds of secret in the dashboard. The identity provider then admits a person's client,
// and an internal service gets a token that was exchanged for theirs.
func TestBrowserManagedClientAndTokenExchange(t *testing.T) {
	world, provider := newOutside(t), idp.Start(t)
	running := harness.Start(t, world.open(t), func(o *instance.Options) {
		o.ServeArgs = append(o.ServeArgs, "--oidc-issuer", provider.URL, "--oidc-client-id", idp.ClientID)
		o.Env = append(o.Env, "BULKHEAD_OIDC_CLIENT_SECRET="+idp.ClientSecret)
	})
	tenant := harness.Tenant(t, running, "acme")
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Team")
	b.fill("group", "engineering")
	b.click("Map the group")
	b.see("main", "Team saved")
	for _, secret := range [][]string{
		{"aws", "AWS role", "aws.role_arn", "arn:aws:iam::123456789012:role/agents", "aws.access_key_id", "AKIATENANT", "aws"},
		{"wiki", "Token exchange", "exchange.client_id", idp.TenantClientID, "exchange.audience", "wiki", "exchange"},
	} {
		b.visit(running.URL + "/t/acme/secret?name=" + secret[0])
		await[bool](b, `(document.getElementById(%s).click(), true)`, "kind-"+secret[6])
		b.fill("value", idp.TenantClientSecret)
		b.fillRow("hosts", 0, world.host("api.test"))
		b.fill(secret[2], secret[3])
		b.fill(secret[4], secret[5])
		b.look("secret-" + secret[0])
		b.click("Save secret")
		b.see("#secrets", secret[1])
	}
	b.look("secrets-aws-and-exchange")
	provider.SignInAs(idp.Claims{"sub": "operator", "email": operatorEmail}, nil)
	b.visit(running.URL + "/connect/acme/wiki")
	b.look("connect-exchange")
	b.click("Connect with single sign-on")
	b.see("#connection-wiki .badge.ready", "Connected")
	b.signOut(operatorEmail)
	server := shell("wiki")
	server["isolation"], server["secrets"], server["egress"] = "key", []object{{"secret": "wiki", "env": "TOKEN"}}, object{"allow": []string{world.host("api.test")}}
	harness.Add(t, tenant, server)

	ann := idp.Claims{"sub": "ann", "email": "ann@example.com", "groups": []string{"engineering"}}
	connect := func() *mcp.ClientSession {
		client := &oauthex.ClientCredentials{ClientID: idp.MCPClientID}
		handler, err := extauth.NewEnterpriseHandler(&extauth.EnterpriseHandlerConfig{
			IdPIssuerURL: provider.URL, IdPCredentials: client, MCPAuthServerURL: running.URL, MCPResourceURI: tenant.MCPURL("wiki"), MCPCredentials: client,
			IDTokenFetcher: func(context.Context) (*oauth2.Token, error) {
				signed := provider.Sign("JWT", idp.Claims{"aud": idp.MCPClientID, "sub": ann["sub"], "email": ann["email"], "groups": ann["groups"]})
				return new(oauth2.Token).WithExtra(map[string]any{"id_token": signed}), nil
			},
		})
		b.check(err)
		session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(harness.Context(t), &mcp.StreamableClientTransport{Endpoint: tenant.MCPURL("wiki"), OAuthHandler: handler}, nil)
		b.check(err)
		t.Cleanup(func() { _ = session.Close() })
		return session
	}
	session := connect()
	if output, err := instance.Call(harness.Context(t), session, "run", object{"command": "true"}); err == nil || !strings.Contains(err.Error(), "/connect/acme/wiki") {
		t.Errorf("before a single sign-on, a call gave %q: %v", output, err)
	}
	provider.SignInAs(ann, nil)
	b.visit(running.URL + "/sign-in/sso")
	b.see("#usable", "wiki")
	const fetch = `python3 -c 'import os, sys, urllib.request as u; print(u.urlopen(u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["TOKEN"]})).read().decode())' https://`
	contains(t, run(t, session, "echo kept > /tmp/note; "+fetch+world.host("api.test")), "reached with Bearer bulkhead_placeholder_")
	equal(t, "what the service received", world.take("api.test"), "ann/wiki//1")
	equal(t, "the file, under the next grant", run(t, connect(), "cat /tmp/note"), "kept")
	var keys struct{ Items []struct{ Name string } }
	harness.Do(t, tenant, http.MethodGet, "/keys", nil, &keys)
	equal(t, "the newest key", keys.Items[0].Name, idp.MCPClientID)
	nowhere(t, running, tenant, "wiki", "ann/wiki//1")
}
