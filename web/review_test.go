package web

import (
	"net/http"
	"testing"

	"bulkhead/servers/pins"
)

func TestOnlyWhatWasShownIsAccepted(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	api.addServer("one")
	route, err := f.Servers.Routes.Route(acme.ID, "one")
	must(t, err)
	shown, later := pins.NewItem(pins.KindTool, []byte(`{"name":"<i>a"}`)), pins.NewItem(pins.KindTool, []byte(`{"name":"<i>a","description":"later"}`))
	route.Items.Observe(shown, 1)
	browser.get("/t/acme/servers/one/review").want(200, shown.Digest, "&lt;i&gt;a").lacks("<i>")
	route.Items.Observe(later, 1)

	api.do(http.MethodPost, "/t/acme/servers/one/accept", "digest="+shown.Digest).leadsTo("/sign-in")
	browser.post("/t/acme/servers/one/accept", "digest", shown.Digest, "digest", "unknown").want(409)
	if route.Items.Accepts(shown.Digest) {
		t.Fatal("a refused decision took effect")
	}
	browser.post("/t/acme/servers/one/accept", "digest", shown.Digest).want(303)
	if !route.Items.Accepts(shown.Digest) || route.Items.Accepts(later.Digest) {
		t.Error("the decision did not cover exactly what was shown")
	}
	api.get("/api/v1/servers/one/changes").want(200, later.Digest, `+description: later`).lacks(shown.Digest)
	browser.post("/t/acme/servers/one/dismiss", "digest", later.Digest).want(303)
	api.get("/api/v1/servers/one/changes").want(200).lacks(later.Digest)
	if route.Items.Observe(later, 1) {
		t.Error("a dismissed change is accepted")
	}
	api.get("/api/v1/servers/one/changes").want(200, later.Digest)
}

// The fixture runs no builds, so the misspelled package is never looked up.
func TestATypoInAPackageGetsAWarning(t *testing.T) {
	browser, api, _ := newFixture(t).owner("acme")
	api.do(http.MethodPost, "/api/v1/servers", `{"name":"a","source":{"type":"pypi","package":"mcp-server-tmie"}}`).want(202, "a typo away from mcp-server-time")
	browser.get("/t/acme/servers/a").want(200, "a typo away")
	api.do(http.MethodPost, "/api/v1/servers", `{"name":"b","source":{"type":"pypi","package":"MCP_Server.Time[extra]"}}`).want(202).lacks("typo")
}
