package web

import (
	"net/http"
	"testing"

	"bulkhead/gateway/audit"
)

func TestChangesAreAudited(t *testing.T) {
	f := newFixture(t)
	browser, api, tenant := f.owner("acme")
	stranger, strangersAPI, _ := f.owner("other")
	api.addServer("notes")
	api.do(http.MethodPut, apiPrefix+"/secrets/db", `{"value":"hunter2-hunter2","expose":true}`).want(http.StatusOK)
	api.do(http.MethodPatch, apiPrefix+"/servers/notes", `{"env":{"A":"hunter2-hunter2"},"isolation":"key"}`).want(http.StatusOK)
	browser.post("/t/acme/servers/notes/allow", "target", "api.test:443").want(http.StatusSeeOther)
	browser.post("/t/acme/webhook", "url", "https://hooks.test/hunter2-hunter2").want(http.StatusOK, "whsec_").lacks("hunter2")
	api.do(http.MethodPut, apiPrefix+"/audit/settings", `{"retention_days":0}`).want(http.StatusUnprocessableEntity)
	browser.post("/t/acme/audit/retention", "retention_days", "many").want(http.StatusUnprocessableEntity, "1 to 36500 days")
	browser.post("/t/acme/audit/retention", "retention_days", "30").want(http.StatusSeeOther)
	api.get(apiPrefix+"/audit/settings").want(http.StatusOK, "30")

	var page struct{ Items []audit.Record }
	api.get(apiPrefix + "/audit?after=0").want(http.StatusOK).lacks("hunter2").into(&page)
	want := []string{
		`admin POST /servers  {"created":"/servers/notes","name":"notes","other_fields":["source"]}`,
		`admin PUT /secrets/:name  {"expose":true,"name":"db","other_fields":["value"]}`,
		`admin PATCH /servers/:server notes {"isolation":"key","other_fields":["env"]}`,
		`acme@example.com POST /servers/:server/allow notes {"target":"api.test:443"}`,
		`acme@example.com POST /webhook  `,
		`acme@example.com POST /audit/retention  {"retention_days":"30"}`,
	}
	if len(page.Items) != len(want) {
		t.Fatalf("got %+v", page.Items)
	}
	for i, r := range page.Items {
		if got := r.Actor + " " + r.Method + " " + r.Server + " " + string(r.Args); got != want[i] {
			t.Errorf("got  %s\nwant %s", got, want[i])
		}
	}

	must(t, f.Audit.Record(audit.Record{TenantID: tenant.ID, Kind: audit.Call, ActorType: audit.ByKey, Tool: "<script>", Args: []byte(`{"a":"</code><img>"}`)}))
	browser.get("/t/acme/audit").want(http.StatusOK, "&lt;script&gt;")
	browser.get("/t/acme/audit/records/7").want(http.StatusOK, "&lt;/code&gt;&lt;img&gt;")
	stranger.get("/t/other/audit/records/7").want(http.StatusNotFound)
	strangersAPI.get(apiPrefix+"/audit").want(http.StatusOK, `"items":[]`)
	api.get(apiPrefix+"/audit?limit=2&cursor=6").want(http.StatusOK, `"seq":5`, `"next_cursor":"4"`)
	api.get(apiPrefix+"/audit?since=yesterday").want(http.StatusUnprocessableEntity, "since must be")
	api.get(apiPrefix + "/audit/export?q=%00").want(http.StatusUnprocessableEntity)
	api.get(apiPrefix+"/audit/export?kind=call").want(http.StatusOK, `"tool":"<script>"`).lacks("POST")
	browser.get("/t/acme/audit/export?format=csv").want(http.StatusOK, "seq,at,kind", "PUT /secrets/:name")

	api.get(apiPrefix+"/webhook").want(http.StatusOK, "hooks.test").lacks("whsec_")
	strangersAPI.get(apiPrefix + "/webhook").want(http.StatusNotFound)
	api.do(http.MethodDelete, apiPrefix+"/webhook", "").want(http.StatusNoContent)
	api.do(http.MethodPost, apiPrefix+"/webhook/test", "").want(http.StatusNotFound)
	api.get(apiPrefix+"/alerts").want(http.StatusOK, `"items":[]`)
}
