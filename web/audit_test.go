package web

import (
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"bulkhead/audit"
	"bulkhead/internal/inorder"
	"bulkhead/tenants"
	"bulkhead/web/visit"
)

func TestChangesAreAudited(t *testing.T) {
	f := newFixture(t)
	browser, api, tenant := f.owner("acme")
	stranger, strangersAPI, _ := f.owner("other")
	api.addServer("notes")
	api.do(http.MethodPut, visit.APIPrefix+"/secrets/db", `{"value":"hunter2-hunter2","expose":true}`).want(http.StatusOK)
	api.do(http.MethodPatch, visit.APIPrefix+"/servers/notes", `{"env":{"A":"hunter2-hunter2"},"isolation":"key"}`).want(http.StatusOK)
	browser.post("/t/acme/servers/notes/allow", "target", "api.test:443").want(http.StatusSeeOther)
	browser.post("/t/acme/webhook", "url", "https://hooks.test/hunter2-hunter2").want(http.StatusOK, "whsec_").lacks("hunter2")
	api.do(http.MethodPut, visit.APIPrefix+"/audit/settings", `{"retention_days":0}`).want(http.StatusUnprocessableEntity)
	browser.post("/t/acme/audit/retention", "retention_days", "many").want(http.StatusUnprocessableEntity, "1 to 36500 days")
	browser.post("/t/acme/audit/retention", "retention_days", "30").want(http.StatusSeeOther)
	api.get(visit.APIPrefix+"/audit/settings").want(http.StatusOK, "30")

	var page struct{ Items []audit.Record }
	api.get(visit.APIPrefix + "/audit?after=0").want(http.StatusOK).lacks("hunter2").into(&page)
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
	strangersAPI.get(visit.APIPrefix+"/audit").want(http.StatusOK, `"items":[]`)
	api.get(visit.APIPrefix+"/audit?limit=2&cursor=6").want(http.StatusOK, `"seq":5`, `"next_cursor":"4"`)
	api.get(visit.APIPrefix+"/audit?since=yesterday").want(http.StatusUnprocessableEntity, "since must be")
	api.get(visit.APIPrefix + "/audit/export?q=%00").want(http.StatusUnprocessableEntity)
	api.get(visit.APIPrefix+"/audit/export?kind=call").want(http.StatusOK, `"tool":"<script>"`).lacks("POST")
	browser.get("/t/acme/audit/export?format=csv").want(http.StatusOK, "seq,at,kind", "PUT /secrets/:name")

	api.get(visit.APIPrefix+"/webhook").want(http.StatusOK, "hooks.test").lacks("whsec_")
	strangersAPI.get(visit.APIPrefix + "/webhook").want(http.StatusNotFound)
	api.do(http.MethodDelete, visit.APIPrefix+"/webhook", "").want(http.StatusNoContent)
	api.do(http.MethodPost, visit.APIPrefix+"/webhook/test", "").want(http.StatusNotFound)
	api.get(visit.APIPrefix+"/alerts").want(http.StatusOK, `"items":[]`)
}

func TestEveryChangeHasWords(t *testing.T) {
	// These belong to no tenant, or change nothing.
	unrecorded := regexp.MustCompile(`^PATCH /scim/|^(POST|PUT|DELETE) /(scim/|connect/.*/vouch|stripe|oauth/(register|token|revoke)|sign-in|sign-out|reset-password|account/(password|sign)|alerts/read|webhook/test|policy/(.*draft|replay)|toolset-draft|sandboxes/:id/(exec|processes$|processes/:process/(input|resize))|delete$|` +
		`operator/(keys|plan$|plans/|reset-password|password-resets|inventory/|package/acknowledge|guardrails($|/egress|/rules|/boundary|/provenance)|nodes/:volume/(drain|resume)|tenants/:tenant/delete))|^DELETE /operator/tenants/:tenant$`)
	for _, route := range realRoutes("/") {
		route = strings.NewReplacer(" "+visit.APIPrefix, " ", " /t/:tenant", " ").Replace(route)
		if !strings.HasPrefix(route, "GET ") && !unrecorded.MatchString(route) && audit.Action(route) == "" {
			t.Errorf("%s has no words in the audit trail's list of actions", route)
		}
	}
}

var recordLink = regexp.MustCompile(`/audit/records/(\d+)`)

// listed returns the numbers of the records on a page.
func (c client) listed(path string) (numbers []string) {
	for _, link := range recordLink.FindAllStringSubmatch(c.get(path).want(http.StatusOK).Body.String(), -1) {
		numbers = append(numbers, link[1])
	}
	return numbers
}

func TestWhoCalledThisToolYesterday(t *testing.T) {
	f := newFixture(t)
	browser, api, tenant := f.owner("acme")
	f.invited(browser, "dev@example.com", tenants.RoleMember).post("/t/acme/new-key", "name", "Laptop", "role", "agent", "days", "never").want(http.StatusOK)
	var personal tenants.Key
	must(t, f.db.Gorm.Table("api_keys").Where("owner <> ''").Take(&personal).Error)
	for _, r := range []audit.Record{
		{ActorID: personal.ID, Actor: "Laptop", Person: personal.Owner, Server: "bank", Tool: "transfer", Outcome: audit.OK},
		{ActorID: personal.ID, Actor: "Laptop", Server: "bank", Tool: "transfer", Outcome: audit.Unknown}, // Format version 1 named only the key.
		{ActorID: "k2", Actor: "ci", Server: "bank", Tool: "balance", Outcome: audit.Refused},
		{ActorID: "k2", Actor: "ci", Server: "mail", Tool: "transfer", Outcome: audit.Failed},
	} {
		r.TenantID, r.Kind, r.ActorType, r.Method = tenant.ID, audit.Call, audit.ByKey, "tools/call"
		must(t, f.Audit.Record(r))
	}
	must(t, f.Audit.Flush(t.Context()))
	must(t, f.db.Gorm.Exec("UPDATE audit_records SET at = at - interval '1 day' WHERE seq = 4").Error)
	yesterday := time.Now().UTC().AddDate(0, 0, -1).Format(time.DateOnly)
	for query, want := range inorder.Map(map[string]string{
		"person=DEV@example.com": "[5 4 3 2]", "person=acme@example.com": "[1]", "key=laptop": "[5 4]", "key=k2": "[7 6]", "key=acme@example.com": "[]",
		"tool=transfer": "[7 5 4]", "tool=bank__transfer": "[5 4]", "server=bank&outcome=error": "[5]", "outcome=denied,ok&kind=call": "[6 4]",
		"tool=transfer&since=" + yesterday + "&until=" + yesterday: "[4]", "until=" + yesterday + "T00:00": "[]",
	}) {
		var page struct{ Items []struct{ Seq int } }
		api.get(visit.APIPrefix + "/audit?" + query).want(http.StatusOK).into(&page)
		if got := strings.NewReplacer("{", "", "}", "").Replace(fmt.Sprint(page.Items)); got != want || fmt.Sprint(browser.listed("/t/acme/audit?"+query)) != want {
			t.Errorf("%s: the API has %s and the page %s, want %s", query, got, browser.listed("/t/acme/audit?"+query), want)
		}
	}
	link := regexp.MustCompile(`href="([^"]*)">Yesterday`).FindStringSubmatch(browser.get("/t/acme/audit?tool=transfer").Body.String())
	browser.get(html.UnescapeString(link[1])).want(http.StatusOK, "Laptop", "dev@example.com", "1 record.")
	browser.get("/t/acme/audit").want(http.StatusOK, "Created a key: Laptop").lacks("POST /")
	api.get(visit.APIPrefix+"/audit?kind=change").want(http.StatusOK, `"action":"Created a key"`)
	api.get(visit.APIPrefix+"/audit?decision=denied").want(http.StatusUnprocessableEntity, "allow, deny")
	browser.get("/t/acme/audit?outcome=bad").want(http.StatusUnprocessableEntity, "tool_error").lacks("No records")
}

func TestARecordIsShownWhole(t *testing.T) {
	f := newFixture(t)
	browser, _, tenant := f.owner("acme")
	args := fmt.Sprintf(`{"filler":%q,"to":"the-end\u202e"}`, strings.Repeat("x", 60<<10))
	must(t, f.Audit.Record(audit.Record{TenantID: tenant.ID, Kind: audit.Call, Method: "tools/call", Tool: strings.Repeat("t", 300) + "-tail", Args: []byte(args)}))
	browser.get("/t/acme/audit/records/1").want(http.StatusOK, `the-end\u202e`, "t-tail")
}

func TestOverviewCountsWhatAuditLists(t *testing.T) {
	f := newFixture(t)
	browser, _, tenant := f.owner("acme")
	record := func(kind audit.Kind, decision, outcome string) {
		must(t, f.Audit.Record(audit.Record{TenantID: tenant.ID, Kind: kind, Method: "tools/call", Server: "bank", Tool: "pay", Decision: decision, Outcome: outcome}))
	}
	record(audit.Call, audit.Deny, audit.Refused)
	must(t, f.Audit.Flush(t.Context()))
	must(t, f.db.Gorm.Exec("UPDATE audit_records SET at = at - interval '3 days'; UPDATE audit_totals SET hour = hour - interval '3 days'").Error)
	for _, decision := range []string{audit.Deny, audit.Rejected, audit.Expired, audit.Pending, audit.Allow} {
		record(audit.Call, decision, audit.Refused)
	}
	for _, outcome := range []string{audit.OK, audit.Cancelled, audit.Failed, audit.ToolError, audit.Unknown} {
		record(audit.Call, audit.Allow, outcome)
	}
	record(audit.Egress, audit.Deny, audit.Refused)
	for period, want := range inorder.Map(map[string]map[string]int{
		"day": {"Calls": 10, "Errors": 3, "Denied": 5, "Blocked egress": 1}, "week": {"Calls": 11, "Errors": 3, "Denied": 6, "Blocked egress": 1},
	}) {
		overview := browser.get("/t/acme/overview?period=" + period).Body.String()
		for label, n := range inorder.Map(want) {
			figure := regexp.MustCompile(`href="([^"]*)"><span class="hint">` + label + `</span><strong>(\d+)`).FindStringSubmatch(overview)
			if listed := browser.listed(html.UnescapeString(figure[1])); figure[2] != fmt.Sprint(n) || len(listed) != n {
				t.Errorf("%s in the last %s: Overview says %s and Audit lists %d, want %d", label, period, figure[2], len(listed), n)
			}
		}
	}
	if badges := strings.Count(browser.get("/t/acme/audit").Body.String(), ">Denied</span>"); badges != 6 {
		t.Errorf("Audit calls %d records denied", badges)
	}
}
