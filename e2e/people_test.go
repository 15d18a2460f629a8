package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"bulkhead/audit"
	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
)

// startVendor puts a real OAuth provider at auth.test, and a remote MCP server that wants its tokens at other.test.
func startVendor(t *testing.T, world *outside) (_ script, mcpURL string) {
	mcpURL = "https://" + world.host("other.test") + "/mcp"
	vendor := startScript(t, "vendor.mjs", "https://"+world.host("auth.test"), mcpURL)
	for i, port := range strings.Fields(vendor.next()) {
		world.routes.Handle([]string{"auth.test/", "other.test/"}[i], &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", "127.0.0.1:"+port
			r.SetXForwarded()
		}})
	}
	return vendor, mcpURL
}

// consentAtVendor goes from Bulkhead's page for a secret through the provider's, and back.
func (b *tab) consentAtVendor(account string) {
	b.t.Helper()
	b.click("Connect")
	if await[string](b, `location.hostname === "auth.test" && document.querySelector("h1")?.innerText`) == "Sign-in" {
		b.fill("login", account)
		b.fill("password", "any"+kb.Enter)
	}
	b.click("Continue")
	b.see("main", "Connected. Send your request again.")
}

// signInWithGo gives the official Go client nothing but a URL. It speaks the stateless revision, and passes on the links that it is asked to open.
func (b *tab) signInWithGo(address string, links chan<- string) *mcp.ClientSession {
	answers := make(chan url.Values, 1)
	callback := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/callback" {
			answers <- r.URL.Query()
		}
	}))
	b.t.Cleanup(callback.Close)
	handler, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{ClientName: "Go client", RedirectURIs: []string{callback.URL + "/callback"}}},
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			b.visit(args.URL)
			b.click("Allow")
			answer := <-answers
			return &auth.AuthorizationResult{Code: answer.Get("code"), State: answer.Get("state"), Iss: answer.Get("iss")}, nil
		},
	})
	b.check(err)
	client := mcp.NewClient(&mcp.Implementation{Name: "go-client", Version: "1"}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			links <- r.Params.URL
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	session, err := client.Connect(harness.Context(b.t), &mcp.StreamableClientTransport{Endpoint: address, OAuthHandler: handler}, nil)
	b.check(err)
	b.t.Cleanup(func() { _ = session.Close() }) // Its key may have been revoked.
	return session
}

// searchingItself makes the shell server fetch in its own process, and search that process's memory on request.
const searchingItself = `
import re, urllib.request
def answer(method, params, plain=answer):
    if method != "tools/call":
        return plain(method, params)
    if url := params["arguments"].get("url"):
        text = urllib.request.urlopen(urllib.request.Request(url, headers={"Authorization": "Bearer " + os.environ["TOKEN"]})).read().decode()
    else:
        memory, found = open("/proc/self/mem", "rb", 0), set()
        for span, access, *_ in [line.split() for line in open("/proc/self/maps")]:
            start, end = (int(n, 16) for n in span.split("-"))
            if "rw" in access:
                memory.seek(start)
                found.update(re.findall(rb"-own-[0-9a-f]{8}|bulkhead_placeholder_[0-9a-f]", memory.read(end - start)))
        text = str(found)
    return {"content": [{"type": "text", "text": text}]}
`

func TestTwoPeopleActWithTheirOwnCredentials(t *testing.T) {
	t.Parallel()
	const bobsAddress, alicesToken, bobsToken = "bob@example.com", "alices-own-4c1d77e0", "bobs-own-91b2aa35"
	world := newOutside(t)
	vendor, vendorURL := startVendor(t, world)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")
	alice, bob := openTab(t), openTab(t)
	alice.createFirstAccount(running)
	alice.click("Team")
	alice.fill("email", bobsAddress+kb.Enter)
	bob.visit(alice.copied("invitation link"))
	bob.fill("password", "the password of bob"+kb.Enter)
	bob.see("h1", "Home")

	t.Log("An admin adds a per-person secret with a hosted server, and pastes a remote server's URL.")
	alice.visit(tenant.URL + "/t/acme/secret")
	alice.fill("name", "github")
	alice.click("Per person brokered, with each caller's own API key")
	alice.fillRow("hosts", 0, world.host("api.test"))
	alice.fill("help", "Make a token under Settings, with the scope repo.")
	alice.look("secret-per-person")
	alice.click("Save secret")
	alice.see("#secrets", "0 connections")
	def := shell("hosted")
	def["source"].(object)["files"] = object{"shell.py": shellServer + searchingItself + "\nmain()\n"}
	def["isolation"], def["secrets"], def["egress"] = "person", []object{{"secret": "github", "env": "TOKEN"}}, object{"allow": []string{world.host("api.test")}}
	harness.Add(t, tenant, def)
	alice.visit(tenant.URL + "/t/acme/new-server")
	alice.fill("name", "vendor")
	alice.click("Remote")
	alice.fill("source.url", vendorURL)
	alice.click("Add server")
	alice.see("main", "someone who has connected the secret vendor.oauth")
	alice.look("server-awaits-connection")
	alice.see("#status", "Not connected")
	alice.click("Connect vendor.oauth")
	alice.see("h1", "Connect vendor.oauth")
	alice.look("connect-consent")
	alice.consentAtVendor("alice")
	if remote := harness.Await(t, tenant, "vendor", spec.Ready); len(remote.Tools) != 2 || len(remote.Resources) > 0 {
		t.Errorf("everyone is shown the tools %v and the resources %s", remote.Tools, remote.Resources)
	}
	alice.visit(tenant.URL + "/t/acme/secret?name=vendor.oauth")
	alice.look("secret-consent")

	t.Log("Alice signs in from the TypeScript client, which is asked to open a link.")
	typescript := startScript(t, "person.mjs", tenant.MCPURL(""))
	alice.visit(typescript.next())
	alice.click("Allow")
	equal(t, "her tools", typescript.next(), "hosted__run vendor__whoami vendor__expire")
	fetch := object{"url": "https://" + world.host("api.test")}
	asAlice := func(tool string, args object) string {
		return typescript.ask(string(orPanic(json.Marshal(object{"name": tool, "arguments": args}))))
	}
	link, asked := strings.CutPrefix(asAlice("hosted__run", fetch), "open ")
	if !asked {
		t.Fatalf("her first call gave %s", link)
	}
	bob.visit(link)
	bob.see("main", "This link is for someone else")
	alice.visit(link)
	alice.look("connect-value")
	alice.fill("value", alicesToken+kb.Enter)
	equal(t, "what her client is told", typescript.next(), "done")
	alice.see("#connection-github", "Replace")
	alice.look("my-connections")
	contains(t, asAlice("hosted__run", fetch), "reached with Bearer bulkhead_placeholder_")
	equal(t, "what the API got", world.take("api.test"), alicesToken)
	contains(t, asAlice("vendor__whoami", object{}), "alice with bulkhead_placeholder_")

	t.Log("Bob signs in from the Go client, whose calls wait for him to connect.")
	links := make(chan string)
	session := bob.signInWithGo(tenant.MCPURL(""), links)
	whileBobConnects := func(tool string, args object, connect func()) string {
		result := make(chan string, 1)
		go func() { result <- fmt.Sprint(instance.Call(harness.Context(t), session, tool, args)) }()
		select {
		case link := <-links:
			bob.visit(link)
			connect()
			return <-result
		case early := <-result:
			return "with no link: " + early
		}
	}
	contains(t, whileBobConnects("hosted__run", fetch, func() { bob.fill("value", bobsToken+kb.Enter) }), "reached with")
	equal(t, "what the API got", world.take("api.test"), bobsToken)
	contains(t, whileBobConnects("vendor__whoami", nil, func() { bob.consentAtVendor("bob") }), "bob with bulkhead_placeholder_")

	t.Log("A token that the vendor no longer takes is renewed once, however many calls need it.")
	harness.Call(t, session, "vendor__expire", nil)
	before := len(strings.Fields(vendor.ask("tokens")))
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			contains(t, fmt.Sprint(instance.Call(harness.Context(t), session, "vendor__whoami", nil)), "bob with ")
		})
	}
	calls.Wait()
	tokens := strings.Fields(vendor.ask("tokens"))
	equal(t, "the new tokens", len(tokens)-before, 2)

	t.Log("No sandbox holds a credential, and the audit trail names each person.")
	for _, seen := range []string{asAlice("hosted__run", object{}), harness.Call(t, session, "hosted__run", object{})} {
		contains(t, seen, "bulkhead_placeholder_")
		lacks(t, seen, "-own-")
	}
	for _, value := range []string{alicesToken, bobsToken, tokens[len(tokens)-1], tokens[len(tokens)-2]} {
		nowhere(t, running, tenant, "hosted", value)
	}
	for _, person := range []string{operatorEmail, bobsAddress} {
		var trail struct{ Items []audit.Record }
		harness.Do(t, tenant, http.MethodGet, "/audit?kind=call&outcome=ok&person="+person, nil, &trail)
		servers := map[string]string{}
		for _, record := range trail.Items {
			servers[record.Server] = record.Person
		}
		equal(t, "whom the trail names", fmt.Sprint(servers), fmt.Sprintf("map[hosted:%s vendor:%[1]s]", person))
	}

	t.Log("Disconnecting ends it at once, at the vendor too, and for nobody else.")
	equal(t, "the grants", vendor.ask("grants"), "alice bob")
	alice.visit(tenant.URL + "/t/acme/connections")
	alice.click("Disconnect “vendor.oauth”")
	alice.click("Disconnect")
	alice.see("#connection-vendor\\.oauth", "Not connected")
	contains(t, asAlice("vendor__whoami", object{}), "open "+tenant.URL+"/connect/acme/vendor.oauth?for=person")
	equal(t, "the grants", vendor.ask("grants"), "bob")

	t.Log("At the server's own URL, someone who has not connected can set their client up, and the session goes on once they have.")
	second := startScript(t, "person.mjs", tenant.MCPURL("vendor"))
	alice.visit(second.next())
	alice.click("Allow")
	equal(t, "her tools", second.next(), "whoami expire")
	alice.visit(strings.TrimPrefix(second.ask(`{"name":"whoami"}`), "open "))
	alice.consentAtVendor("alice")
	equal(t, "what her client is told", second.next(), "done")
	contains(t, second.ask(`{"name":"whoami"}`), "alice with ")

	t.Log("The credentials outlast a crash. Those of someone who is removed go, and so does their sandbox.")
	harness.Must(t, running.Restart(harness.Context(t), instance.Front, syscall.SIGKILL))
	contains(t, harness.Call(t, session, "vendor__whoami", nil), "bob with ")
	harness.Call(t, session, "hosted__run", fetch)
	equal(t, "what the API got", world.take("api.test"), bobsToken)
	alice.visit(tenant.URL + "/t/acme/secrets")
	alice.look("secrets-connected")
	alice.visit(tenant.URL + "/t/acme/team")
	alice.click("Remove " + bobsAddress)
	alice.click("Remove")
	alice.see("main", "Team saved")
	var left struct{ Items []struct{ Person string } }
	harness.Do(t, tenant, http.MethodGet, "/servers/hosted/sandboxes", nil, &left)
	equal(t, "whose sandboxes are left", fmt.Sprint(left.Items), "[{"+operatorEmail+"}]")
	harness.Do(t, tenant, http.MethodGet, "/secrets/github/connections", nil, &left)
	equal(t, "the connections that are left", len(left.Items), 1)
	harness.Until(t, "the vendor has ended Bob's grant", func() bool { return vendor.ask("grants") == "alice" })
}
