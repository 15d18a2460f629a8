package e2e_test

import (
	"bufio"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
)

//go:embed testdata/site.js
var siteScript string

type previewLink struct {
	URL        string
	PrivateURL string `json:"private_url"`
	ClientURL  string `json:"client_url"`
}

// open follows no redirect. The caller closes the body.
func open(t *testing.T, url, key string, headers ...string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(harness.Context(t), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := instance.HTTPClient(key).Transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

// visit returns a reply's headers and body as text.
func visit(t *testing.T, status int, url, key string, headers ...string) string {
	t.Helper()
	response := open(t, url, key, headers...)
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		t.Errorf("%s: status %d, want %d: %s", url, response.StatusCode, status, body)
	}
	return fmt.Sprint(response.Header) + string(body)
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%.3000q holds %q", text, part)
		}
	}
}

func TestPreviews(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "acme")
	b := openTab(t)
	b.createFirstAccount(running)
	b.click("Sandboxes")
	b.see("#machines", "None is running")
	b.look("sandboxes-empty")
	hosted := probe.Node("hosted", probe.Script+"\n{"+siteScript+"}")
	hosted.Timeouts.SleepSeconds, hosted.Pool.Warm = 1, 0
	harness.Do(t, tenant, http.MethodPost, "/servers", hosted, nil)

	m := newMachine(t, tenant, object{})
	m.do(http.MethodPut, "/files?path=site.js", siteScript, nil)
	m.sh("setsid node site.js >/dev/null 2>&1 & until curl -s localhost:3000; do sleep 0.05; done")
	var forked struct{ Items []struct{ ID string } }
	m.do(http.MethodPost, "/fork", nil, &forked)
	sibling := machine{t, tenant, forked.Items[0].ID}
	sign := func(m machine, request object) (link previewLink) {
		m.do(http.MethodPost, "/preview", request, &link)
		return link
	}
	link, closed := sign(m, object{"port": 3000}), sign(m, object{"port": 3001})
	_, token, _ := strings.Cut(link.URL, "?")

	t.Log("Who may open it.")
	plain, _ := withKey(t, tenant, object{})
	viewer, viewerID := withKey(t, tenant, object{"scopes": []string{"sandbox:preview"}})
	for key, status := range inorder.Map(map[string]int{"": 401, "bh_wrong": 401, plain.Key: 403, harness.Tenant(t, running, "other").Key: 404, viewer.Key: 200, tenant.Key: 200}) {
		lacks(t, visit(t, status, link.PrivateURL, key, "Cookie", "bulkhead_sign_in=stolen"), tenant.Key, viewer.Key, "stolen")
	}
	seen := visit(t, 200, link.PrivateURL+"a%2Fb?x=%20;y&"+token, "", "Cookie", "mine=1", "Referer", link.URL)
	contains(t, seen, `"url":"/a%2Fb?x=%20;y"`, `"cookie":"mine=1"`)
	lacks(t, seen, "bulkhead_token")
	visit(t, 401, closed.PrivateURL+"?"+token, "")
	visit(t, 401, sign(sibling, object{"port": 3000}).PrivateURL+"?"+token, "")
	contains(t, visit(t, 502, closed.URL, ""), "Nothing is listening on port 3001")
	contains(t, visit(t, 307, link.URL+"/moved", ""), link.PrivateURL+"there?a=1&"+token)
	cookies := visit(t, 200, link.PrivateURL+"cookies", tenant.Key)
	contains(t, cookies, "Set-Cookie:[own=1; Path=/]")
	lacks(t, cookies, "Clear-Site-Data")

	t.Log("Programs reach it by a path on the main host, where it is never a page.")
	byPath := running.URL + "/preview/3000-" + m.id + "/"
	equal(t, "the URL for programs", link.ClientURL, byPath+"?"+token)
	seen = visit(t, 200, byPath+"a%2Fb?"+token, "", "Cookie", "mine=1")
	contains(t, seen, `"url":"/a%2Fb"`)
	lacks(t, seen, "bulkhead_token", "mine=1")
	visit(t, 401, byPath, "")
	visit(t, 200, byPath, tenant.Key)
	visit(t, 401, running.URL+"/preview/3001-"+m.id+"/?"+token, "")
	contains(t, visit(t, 307, link.ClientURL+"/moved", ""), byPath+"there?a=1&"+token)
	lacks(t, visit(t, 200, link.ClientURL+"/cookies", ""), "Set-Cookie")
	page := visit(t, 200, link.ClientURL+"/page", "")
	contains(t, page, "<p>A page", "X-Own:[1]", "Content-Type:[application/octet-stream]", "attachment", "nosniff")
	lacks(t, page, "Refresh")
	contains(t, visit(t, 200, link.URL+"/page", ""), "Content-Type:[text/html]")
	contains(t, visit(t, 307, byPath+"page?"+token, "", "Sec-Fetch-Site", "none"), "Location:["+link.PrivateURL+"page?"+token+"]")

	t.Log("Streams are not buffered, and end with what opened them.")
	m.do(http.MethodPost, "/pause", nil, nil)
	socket := open(t, link.PrivateURL, viewer.Key, "Connection", "Upgrade", "Upgrade", "websocket")
	defer func() { _ = socket.Body.Close() }()
	_, _ = io.WriteString(socket.Body.(io.Writer), "ping\n")
	echoed, _ := bufio.NewReader(socket.Body).ReadString('\n')
	equal(t, "the socket", fmt.Sprint(socket.StatusCode, echoed), "101ping\n")
	harness.Do(t, tenant, http.MethodDelete, "/keys/"+viewerID, nil, nil)
	_, _ = io.Copy(io.Discard, socket.Body)
	events := open(t, link.PrivateURL+"events", tenant.Key)
	first, _ := bufio.NewReader(events.Body).ReadString('\n')
	equal(t, "an open stream", fmt.Sprint(first, events.Body.Close()), "data: first\n<nil>")
	brief := sign(m, object{"port": 3000, "path": "/events", "expires_in_seconds": 1})
	expiring := open(t, brief.URL, "")
	_, _ = io.Copy(io.Discard, expiring.Body)
	_ = expiring.Body.Close()
	contains(t, visit(t, 401, brief.URL, ""), "expired")

	t.Log("In a browser.")
	m.do(http.MethodPost, "/snapshots", object{"name": "with a site"}, nil)
	sibling.do(http.MethodPost, "/pause", nil, nil)
	b.see("#machines", "with a site")
	b.see("#machines", "Paused")
	b.look("sandboxes")
	b.click("Preview port 3000")
	b.see("main", "Signed link")
	b.look("preview-link")
	b.click("Open preview")
	b.see("body", `"url":"/"`)
	equal(t, "the address", await[string](b, "location.href"), link.PrivateURL)
	b.visit(link.PrivateURL + "cookies")
	await[string](b, `document.cookie = "planted=1; Domain=bulkhead.localhost"`)
	b.visit(link.PrivateURL)
	b.see("body", `"cookie":"own=1"`)
	b.visit(sign(sibling, object{"port": 3000}).URL)
	b.see("body", `"url":"/"`)
	lacks(t, b.text("body"), "cookie")
	visit(t, 403, link.PrivateURL, "", "Cookie", strings.Replace(token, "bulkhead_token", "bulkhead_preview", 1), "Sec-Fetch-Site", "same-site")
	b.visit(closed.URL)
	b.see("main", "Nothing is listening on port 3001")
	b.look("preview-closed")
	b.visit(tenant.URL + "/t/acme/sandboxes")
	b.click("Kill the sandbox " + sibling.id)
	b.click("Kill")
	harness.Until(t, "it has ended", func() bool { return sibling.get().EndedAt != nil })
	b.click("Make a server")
	contains(t, b.value("source.snapshot"), "sn")
	b.look("promote")
	b.click("API reference")
	b.see("main", "POST /api/v1/sandboxes/{id}/exec")
	await[bool](b, `[...document.querySelectorAll("details.tool")].filter((e) => /exec|Command/.test(e.firstChild.innerText)).map((e) => (e.open = true)).length > 0`)
	b.look("reference")

	t.Log("A key that is denied a hosted server's tool has no other way to it.")
	harness.Await(t, tenant, "hosted", "ready")
	harness.Do(t, tenant, http.MethodPut, "/policy", object{"rules": []object{{"name": "no-reading", "when": `tool == "read"`, "effect": "deny"}}}, nil)
	scopes := object{"scopes": []string{"sandbox:create", "sandbox:exec", "sandbox:preview"}}
	agent, _ := withKey(t, tenant, scopes)
	another, _ := withKey(t, tenant, scopes)
	session := harness.ConnectAwake(t, tenant.MCPURL("hosted"), agent.Key)
	_, err := instance.Call(harness.Context(t), session, "read", object{"path": "/etc/passwd"})
	contains(t, fmt.Sprint(err), "no-reading")
	box := machine{t, agent, harness.Logs(t, tenant, "hosted").Sandboxes[0].ID}
	address := strings.Replace(link.PrivateURL, m.id, box.id, 1)
	for _, who := range []*instance.Tenant{agent, tenant} {
		refused(t, who, http.StatusNotFound, http.MethodPost, box.path("/exec"), `{"command":"cat /etc/passwd"}`)
		refused(t, who, http.StatusNotFound, http.MethodGet, box.path("/files?path=/etc/passwd"), nil)
		refused(t, who, http.StatusNotFound, http.MethodPost, box.path("/fork"), nil)
		refused(t, who, http.StatusForbidden, http.MethodPost, box.path("/preview"), `{"port":3000}`)
		contains(t, visit(t, 403, address, who.Key), "not published")
	}
	contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPatch, "/servers/hosted", `{"previews":[3000],"transport":{"type":"http","port":3000}}`), "speaks MCP")
	harness.Do(t, tenant, http.MethodPatch, "/servers/hosted", object{"previews": []int{3000}}, nil)
	awaitSleep(t, tenant, "hosted")
	visit(t, 200, address, agent.Key)
	visit(t, 404, address, another.Key)
	signed := sign(box, object{"port": 3000}).URL
	visit(t, 200, signed, "")
	b.visit(tenant.URL + "/t/acme/servers/hosted/sandboxes")
	b.see("#live", "3000")
	b.look("server-previews")
	harness.Do(t, tenant, http.MethodPatch, "/servers/hosted", object{"previews": nil}, nil)
	visit(t, 403, signed, "")
}
