package web

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"bulkhead/guardrail"
	"bulkhead/internal/fault"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
	rest "bulkhead/web/api"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

func TestServerLifecycle(t *testing.T) {
	f := newFixture(t)
	_, api, tenant := f.owner("acme")
	api.get("/api/v1/tenant").want(200, `"slug":"acme"`, `"driver":"gvisor"`, "It was asked for.")
	api.get("/api/v1/servers").want(200, `{"items":[],"next_cursor":null}`)
	server := api.addServer("one")
	if server.Status != spec.Building || server.Driver != "gvisor" || server.URL != testOrigin+"/mcp/acme/one" ||
		server.HostURL != "http://one--acme.bulkhead.localhost:8080/mcp" {
		t.Errorf("created %+v", server)
	}
	for range visit.MaxTransfers + 1 { // Each gives its slot back.
		api.get("/api/v1/servers/one").want(200, "// empty")
	}
	api.get("/api/v1/servers/one?files=false").want(200).lacks("// empty")
	api.do("PATCH", "/api/v1/servers/one", `{"pool":{"warm":3}}`).want(200, `"warm":3`, `"version":1`)
	api.get("/api/v1/pools").want(200, `"warm":3`)
	api.do("POST", "/api/v1/servers/one/rebuild", "").want(202)
	api.get("/api/v1/servers/one/dependencies").want(200, `"items":[]`)

	var entry *sandboxes.Entry
	entry = f.Sandboxes.Open(sandboxes.Record{ID: "box", TenantID: tenant.ID, ServerID: server.ID, Server: "one", KeyID: server.ID, SessionHash: []byte{1}},
		sandboxes.Control{Stderr: func() string { return "last words" }, Stop: func(reason string) { entry.End(reason) }})
	api.get("/api/v1/servers/one/sandboxes").want(200, `"id":"box"`)
	api.addServer("two")
	api.do("DELETE", "/api/v1/servers/two/sandboxes/box", "").want(404)
	api.do("DELETE", "/api/v1/servers/one/sandboxes/box", "").want(204)
	api.get("/api/v1/servers/one/sandboxes").want(200, `"items":[]`)

	api.get("/api/v1/servers/one/logs").want(200, `"done":false`)
	api.do("DELETE", "/api/v1/servers/one", "").want(204)
	api.get("/api/v1/servers/one").want(404, "server_not_found")
}

func TestKeysAreShownOnceAndListsPage(t *testing.T) {
	f := newFixture(t)
	_, api, _ := f.owner("acme")
	var key rest.KeyReply
	api.do("POST", "/api/v1/keys", `{"name":"second","role":"admin","expires_at":"2100-01-01T02:00:00+02:00"}`).
		want(201, `"servers":null`, `"expires_at":"2100-01-01T00:00:00Z"`, `"last_used_at":null`).into(&key)
	api.do("POST", "/api/v1/keys", `{"name":"third","servers":[]}`).want(201, `"servers":[]`, `"role":"agent"`)
	second := api.with("Authorization", "bearer "+key.Token)
	second.get("/api/v1/keys").want(200, key.Prefix).lacks(key.Token)
	api.get("/api/v1/keys/" + key.ID).want(200).lacks(key.Token).lacks(`"last_used_at":null`)

	for _, name := range []string{"b", "c", "a"} {
		api.addServer(name)
	}
	for path, want := range inorder.Map(map[string][]string{"/api/v1/keys": {"third", "second", "admin"}, "/api/v1/servers": {"a", "b", "c"}}) {
		var names []string
		for cursor := new(""); cursor != nil; {
			var page struct {
				Items []struct{ Name string }
				Next  *string `json:"next_cursor"`
			}
			api.get(path + "?limit=2&cursor=" + *cursor).want(200).into(&page)
			for _, item := range page.Items {
				names = append(names, item.Name)
			}
			cursor = page.Next
		}
		if !slices.Equal(names, want) {
			t.Errorf("%s pages through %q, want %q", path, names, want)
		}
	}
	api.do("DELETE", "/api/v1/keys/"+key.ID, "").want(204)
	second.get("/api/v1/keys").want(401, "invalid_key")
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	_, api, _ := newFixture(t).owner("acme")
	api.addServer("one")
	for _, c := range []struct {
		request, body string
		status        int
		code, field   string
	}{
		{"POST /keys", ``, 400, "malformed_json", ""},
		{"POST /keys", `null`, 400, "malformed_json", ""},
		{"POST /keys", `[]`, 400, "malformed_json", ""},
		{"POST /keys", `{"name":"a"} {}`, 400, "malformed_json", ""},
		{"POST /keys", `{"name":"a","role":"agent","role":"admin"}`, 400, "malformed_json", ""},
		{"POST /keys", "{\"name\":\"\xff\"}", 400, "malformed_json", ""},
		{"POST /keys", `{"name":"a\u0000"}`, 422, "invalid_field", "name"},
		{"POST /keys", `{"name":"a","Role":"admin"}`, 422, "invalid_field", "Role"},
		{"POST /keys", `{"name":"a","servers":"one"}`, 422, "invalid_field", "servers"},
		{"POST /keys", `{"name":"a","servers":[null]}`, 422, "invalid_field", "servers.0"},
		{"POST /keys", `{"name":"a","expires_at":"soon"}`, 422, "invalid_field", "expires_at"},
		{"POST /keys", `{"name":"a","tools":["get_*"]}`, 422, "invalid_field", "tools.0"},
		{"POST /keys", `{"name":"` + strings.Repeat("a", visit.MaxBodyBytes) + `"}`, 413, "too_large", ""},
		{"POST /servers", `{"name":"one","source":` + testSource + `}`, 409, "server_exists", "name"},
		{"PATCH /servers/one", `{"colour":"red"}`, 422, "invalid_field", "colour"},
		{"GET /servers?limit=0", ``, 422, "invalid_field", "limit"},
		{"GET /keys?cursor=%00", ``, 422, "invalid_field", "cursor"},
		{"GET /servers/one/logs?offset=x", ``, 422, "invalid_field", "offset"},
		{"GET /servers/%00%ff", ``, 404, "server_not_found", ""},
		{"DELETE /keys/%00", ``, 404, "key_not_found", ""},
		{"GET /nothing", ``, 404, "not_found", ""},
		{"PUT /servers", ``, 405, "method_not_allowed", ""},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		var problem fault.Problem
		api.do(method, visit.APIPrefix+path, c.body).want(c.status).into(&problem)
		if problem.Code != c.code || problem.Field != c.field {
			t.Errorf("%s %.60s: %+v", c.request, c.body, problem)
		}
	}
}

// endless is a body of unknown length that counts what was read of it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestLargeBodiesAreReadOnlyFromAdminsAndOnlySoFar(t *testing.T) {
	f := newFixture(t)
	_, api, _ := f.owner("acme")
	for _, c := range []struct {
		from         client
		path         string
		status, read int
	}{
		{f.anonymous(), "/api/v1/servers", 401, 0},
		{f.anonymous(), "/t/acme/new-server", 303, 0},
		{f.anonymous(), "/sign-in", 413, visit.MaxBodyBytes + 1},
		{api, "/api/v1/servers", 413, spec.MaxDefinitionBytes + 1},
	} {
		var body endless
		if c.from.send(http.MethodPost, c.path, &body).want(c.status); body.read != c.read {
			t.Errorf("%s read %d bytes, want %d", c.path, body.read, c.read)
		}
	}
	content := base64.StdEncoding.EncodeToString(make([]byte, 5<<20))
	api.do("POST", "/api/v1/servers", `{"name":"big","source":{"type":"files","runtime":"binary","command":["./s"],"files_base64":{"s":"`+content+`"}}}`).want(202)
}

func TestEveryAPIRouteNeedsItsOwnTenantsAdminKey(t *testing.T) {
	f := newFixture(t)
	browser, api, acme := f.owner("acme")
	_, stranger, _ := f.owner("other")
	api.addServer("hidden")
	key, token, err := f.Tenants.CreateKey(t.Context(), acme.ID, tenants.KeySpec{Name: "hidden"})
	must(t, err)
	api.do(http.MethodPut, "/api/v1/secrets/hidden", `{"value":"v","expose":true}`).want(200)
	api.do(http.MethodPut, "/api/v1/webhook", `{"url":"https://hidden.test/"}`).want(200)
	stranger.do(http.MethodPut, "/api/v1/webhook", `{"url":"https://theirs.test/"}`).want(200)
	api.do(http.MethodPut, "/api/v1/policy", `{"rules":[{"name":"hidden","when":"true","effect":"deny"}]}`).want(200)
	must(t, f.Guardrails.EditGrants(t.Context(), acme.ID, func(g *guardrail.Grants) error {
		g.PrivateRanges = []string{"10.9.8.0/24"}
		return nil
	}))
	api.get("/api/v1/guardrails").want(200, "10.9.8.0")
	var machine, snapshot struct{ ID string }
	api.do(http.MethodPost, "/api/v1/sandboxes", "").want(201).into(&machine)
	api.do(http.MethodPost, "/api/v1/sandboxes/"+machine.ID+"/exec", `{"command":"touch hidden"}`).want(200)
	api.do(http.MethodPost, "/api/v1/sandboxes/"+machine.ID+"/snapshots", `{"name":"hidden"}`).want(201).into(&snapshot)
	api.do(http.MethodPost, "/api/v1/sandboxes/"+machine.ID+"/processes", `{"command":"true"}`).want(201)
	api.do(http.MethodPut, "/api/v1/templates/hidden", `{"warm":0}`).want(200)
	f.invoice(acme, "hidden")
	api.do(http.MethodPut, "/api/v1/secrets/hidden-own", `{"per_person":true,"hosts":["api.test:443"]}`).want(200)
	api.do(http.MethodPut, "/api/v1/secrets/hidden-own/subjects/u", `{"value":"v"}`).want(200)
	api.do(http.MethodPut, "/api/v1/toolsets/hidden", `{"tools":["hidden__*"]}`).want(200)
	fill := strings.NewReplacer(":seq", "1", ":name/subjects/:subject", "hidden-own/subjects/u", ":name/connections", "hidden-own/connections", ":subject", "u", ":number", "1", ":process", "1",
		"v1/sandboxes/:id/files/watch", "v1/sandboxes/"+machine.ID+"/files/watch?wait_seconds=0", "v1/sandboxes/:id/files/", "v1/sandboxes/"+machine.ID+"/files/", "v1/sandboxes/:id/files", "v1/sandboxes/"+machine.ID+"/files?path=hidden",
		"v1/sandboxes/:id", "v1/sandboxes/"+machine.ID, "v1/snapshots/:id", "v1/snapshots/"+snapshot.ID, "usage/callers", "usage/callers?per=person",
		":approval", f.hold(acme, "hidden").ID, ":version", "1", ":server", "hidden", ":name", "hidden", ":id", key.ID)
	for _, route := range realRoutes(visit.APIPrefix) {
		method, path, _ := strings.Cut(fill.Replace(route), " ")
		if strings.HasSuffix(path, "openapi.json") {
			f.anonymous().get(path).want(200)
			continue
		}
		f.anonymous().do(method, path, "{}").want(401, "missing_key")
		browser.do(method, path, "{}").want(401, "missing_key")
		if strings.HasSuffix(path, "/caller") {
			api.with("Authorization", "Bearer "+token).get(path).want(200, `"tenant":"acme"`)
			stranger.get(path).want(200, `"tenant":"other"`)
			continue
		}
		if strings.HasSuffix(path, "/signing-key") { // Any key may read its tenant's.
			own := api.get(path).want(200, "public_key").Body.String()
			api.with("Authorization", "Bearer "+token).get(path).want(200, own)
			stranger.get(path).want(200).lacks(own)
			continue
		}
		if strings.HasSuffix(path, "/computers") { // Any key may report its own.
			api.with("Authorization", "Bearer "+token).do(method, path, `{"name":"a","servers":[]}`).want(204)
			continue
		}
		if strings.Contains(path, "/tokens") || strings.HasPrefix(path, operatorAPI) { // Any key may make, list and revoke its own, and no tenant's is the operator's.
			continue
		}
		api.with("Authorization", "Bearer "+token).do(method, path, "{}").want(403, "_required")
		if strings.Contains(route, "v1/subjects/") { // The stranger has a subject of that name too, with nothing.
			stranger.do(method, path, "").want(200, `"credentials":0`)
			api.get("/api/v1/secrets/hidden-own/subjects/u").want(200, `"connected"`)
		} else if method == http.MethodPut && strings.Contains(route, "/subjects/") {
			stranger.do(method, path, `{"value":"v"}`).want(404)
		} else if method == http.MethodPut && strings.Contains(route, "/secrets/") { // It names the stranger's own object.
			stranger.do(method, path, `{"value":"v","hosts":["theirs.test:443"]}`).want(200)
			api.get(path).want(200).lacks("theirs.test")
			stranger.do(http.MethodDelete, path, "").want(204)
		} else if method == http.MethodPut && strings.Contains(route, "/toolsets/") {
			stranger.do(method, path, `{"tools":["theirs__*"]}`).want(200)
			api.get(path).want(200).lacks("theirs")
			stranger.do(http.MethodDelete, path, "").want(204)
		} else if method == http.MethodPut && strings.Contains(route, "/templates/") {
			stranger.do(method, path, `{"env":{"A":"theirs"}}`).want(200)
			api.get(path).want(200).lacks("theirs")
			stranger.do(http.MethodDelete, path, "").want(204)
		} else if strings.Contains(route, ":seq") { // Each tenant numbers its own.
			stranger.get(path).want(200).lacks(api.get(path).Body.String())
		} else if strings.Contains(route, "/catalog") { // It is nobody's.
			path = strings.Replace(path, ":entry", "time", 1)
		} else if strings.Contains(route, ":") {
			stranger.do(method, path, "{}").want(404)
		} else if strings.HasSuffix(path, "/policy/templates") { // They are nobody's.
			stranger.get(path).want(200, api.get(path).Body.String())
		} else if method == http.MethodGet {
			stranger.get(path).want(200).lacks("hidden").lacks(machine.ID).lacks("10.9.8.0")
		}
		if method == http.MethodGet && strings.HasSuffix(path, "/data") {
			api.get(path).want(409, "no_data_folder")
		} else if method == http.MethodGet {
			api.get(path).want(200)
		}
	}
	api.get("/api/v1/servers/hidden").want(200)
}

func TestProbesHideTheirCause(t *testing.T) {
	var down error
	f := newFixture(t, func(c *site.Config) { c.Ready = func(context.Context) error { return down } })
	f.anonymous().get("/readyz").want(200, "gvisor")
	down = errors.New("open /srv/hidden: no such file")
	f.anonymous().get("/readyz").want(503, "not_ready").lacks("hidden")
	f.anonymous().get("/healthz").want(200)
	if !strings.Contains(f.logged.text.String(), "/srv/hidden") {
		t.Error("the cause is not in the log")
	}
}

func TestHostFormComesFirstOnARealDomain(t *testing.T) {
	_, api, _ := newFixture(t, func(c *site.Config) { c.Domain = "mcp.example.com" }).owner("acme")
	if url := api.addServer("one").URL; url != testOrigin+"/mcp/acme/one" {
		t.Errorf("through loopback: %s", url)
	}
	api.origin = "https://mcp.example.com"
	api.get("/api/v1/servers/one").want(200, `"mcp_url":"https://one--acme.mcp.example.com/mcp"`)
}
