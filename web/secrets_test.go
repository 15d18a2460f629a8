package web

import (
	"net/http"
	"strings"
	"testing"

	"bulkhead/catalog"
)

func TestNoReplyHoldsASecretsValue(t *testing.T) {
	const value = "the-value-8d1f"
	f := newFixture(t)
	browser, api, _ := f.owner("acme")
	put := func(body string) reply { return api.do(http.MethodPut, "/api/v1/secrets/api", body) }
	put(`{"value":"`+value+`","hosts":["api.test:443"],"rotate_by":"2020-01-01T00:00:00Z"}`).want(200, "bulkhead_placeholder_").lacks(value)
	put(`{"value":"x\` + "u" + value + `"}`).want(400).lacks("the-")
	put(`{"value":"v","hosts":["`+value+`"]}`).want(422, "hosts.0").lacks(value)
	put(`{"hosts":["evil.test:443"]}`).want(422, "A value is required")
	put(`{"value":"` + strings.Repeat("a", 2<<20) + `"}`).want(413)
	api.get("/api/v1/secrets").want(200, "api.test:443").lacks(value)
	browser.get("/t/acme/secrets").want(200, "api.test:443", "Due").lacks(value)
	browser.get("/t/acme/secret?name=api").want(200, "2020-01-01").lacks(value)
	browser.post("/t/acme/secret", "name", "api", "kind", "exposed", "value", value).want(422, "exists").lacks(value)
	if strings.Contains(f.logged.text.String(), value) {
		t.Error("the log holds the value")
	}
}

func TestRulesChangeWithoutAVersionAndNotUnseen(t *testing.T) {
	browser, api, _ := newFixture(t).owner("acme")
	api.addServer("one")
	seen := rulesSeen(catalog.Egress{})
	browser.post("/t/acme/servers/one/allow", "target", "*:443").want(422)
	browser.post("/t/acme/servers/one/network", "seen", seen, "egress.block", "bad.test").leadsTo("/t/acme/servers/one/network?done=rules")
	browser.post("/t/acme/servers/one/allow", "target", "API.test:443").want(303)
	browser.post("/t/acme/servers/one/network", "seen", seen, "egress.allow", "typed.test:1").want(409, "typed.test:1")
	api.get("/api/v1/servers/one").want(200, `"egress":{"allow":["api.test:443"],"block":["bad.test"]}`, `"version":1,`)
}
