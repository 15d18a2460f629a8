package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/internal/inorder"
	"bulkhead/sandboxes/ondemand"
)

func TestWhatASandboxIsGivenAtItsCreation(t *testing.T) {
	t.Parallel()
	world := newOutside(t)
	running := harness.Start(t, world.open(t))
	tenant := harness.Tenant(t, running, "acme")
	const value = "real-5b0e7d21c4"
	api, other := world.host("api.test"), world.host("other.test")
	harness.Do(t, tenant, http.MethodPut, "/secrets/api", object{"value": value, "hosts": []string{api}}, nil)
	harness.Do(t, tenant, http.MethodPut, "/secrets/open", object{"value": "exposed-91c2", "expose": true}, nil)
	bound := []object{{"secret": "api", "env": "API_KEY"}}
	m := newMachine(t, tenant, object{"env": object{"A": "one", "B": "two"}, "metadata": object{"team": "a & b", "run": "7"}, "secrets": bound, "on_ttl": "pause"})
	equal(t, "its variables", m.exec(object{"command": "echo $A $B", "env": object{"B": "own"}}).Stdout, "one own\n")
	contains(t, m.sh("python --version; uv --version; uvx --help"), "Python 3.", "uv 0.", "Run a command")

	t.Log("A result names what was blocked while its command ran.")
	call := func(host string) string { return `curl -sS -H "Authorization: Bearer $API_KEY" https://` + host }
	blocked := m.exec(object{"command": call(api)})
	equal(t, "the hosts", fmt.Sprint(blocked.Hosts), "["+api+"]")
	contains(t, blocked.Advice, api, "/sandboxes/"+m.id+"/egress")
	equal(t, "those of the next", len(m.exec(object{"command": "true"}).Hosts), 0)
	pip := m.exec(object{"command": "pip install six"})
	if pip.Code == 0 || pip.TimedOut || len(pip.Hosts) == 0 || !strings.Contains(pip.Advice, "@packages") {
		t.Errorf("pip: %+v", pip)
	}

	t.Log("Its code uses a secret that it can't read, and so does a fork's.")
	m.do(http.MethodPut, "/egress", object{"allow": []string{api, other}}, nil)
	var forked struct{ Items []ondemand.Sandbox }
	m.do(http.MethodPost, "/fork", nil, &forked)
	copied := machine{t, tenant, forked.Items[0].ID}
	for _, command := range []string{
		call(api),
		`python -c 'import os, urllib.request as u; print(u.urlopen(u.Request("https://` + api + `", headers={"Authorization": "Bearer " + os.environ["API_KEY"]})).read())'`,
		`node -e 'fetch("https://` + api + `", {headers: {authorization: "Bearer " + process.env.API_KEY}}).then(r => r.text()).then(console.log)'`,
	} {
		lacks(t, copied.sh(command+"; env"), value)
		equal(t, "what the host got", world.take("api.test"), value)
	}
	m.exec(object{"command": call(other)})
	lacks(t, world.take("other.test"), value)
	harness.Do(t, tenant, http.MethodPut, "/secrets/api", object{"value": value, "hosts": []string{api, other}}, nil)
	m.sh(call(other))
	equal(t, "what a host that was added got", world.take("other.test"), value)

	t.Log("It is listed by its metadata.")
	for query, want := range inorder.Map(map[string]int{"metadata[team]=a+%26+b&metadata[run]=7": 2, "metadata[run]=8": 0, "metadata[absent]=": 0}) {
		var listed struct{ Items []ondemand.Sandbox }
		harness.Do(t, tenant, http.MethodGet, "/sandboxes?"+query, nil, &listed)
		equal(t, query, len(listed.Items), want)
	}
	refused(t, tenant, http.StatusUnprocessableEntity, http.MethodGet, "/sandboxes?metadata=run", nil)
	copied.do(http.MethodDelete, "", nil, nil)

	t.Log("Secrets need a scope, and a snapshot brings none.")
	plain, _ := withKey(t, tenant, object{"scopes": []string{"sandbox:create"}})
	trusted, _ := withKey(t, tenant, object{"scopes": []string{"sandbox:create", "sandbox:secrets"}})
	contains(t, refused(t, plain, http.StatusForbidden, http.MethodPost, "/sandboxes", object{"secrets": bound}), "sandbox:secrets")
	newMachine(t, trusted, object{"secrets": bound}).do(http.MethodDelete, "", nil, nil)
	placeholder := m.sh("echo $API_KEY")
	var snapshot ondemand.Snapshot
	m.do(http.MethodPost, "/snapshots", nil, &snapshot)
	restored := newMachine(t, tenant, object{"snapshot": snapshot.ID, "env": object{"B": "new", "API_KEY": placeholder}, "egress": object{"allow": []string{api}}})
	equal(t, "the variables of a snapshot's copy", restored.sh(call(api)+" >/dev/null; echo $A $B"), "one new")
	equal(t, "what the host got from it", world.take("api.test"), placeholder)
	restored.do(http.MethodDelete, "", nil, nil)
	for body, why := range inorder.Map(map[string]string{
		`{"secrets":[{"secret":"open","env":"X"}]}`: "only brokered", `{"secrets":[{"secret":"absent","env":"X"}]}`: "no secret", `{"secrets":[{"secret":"api"}]}`: "name of a variable",
		`{"secrets":[{"secret":"api","env":"X"}],"env":{"X":""}}`: "set twice", `{"env":{"A=B":""}}`: "name of a variable", `{"metadata":{"a":"\u0000"}}`: "no NUL", `{"on_ttl":"nap"}`: "on_ttl",
	}) {
		contains(t, refused(t, tenant, http.StatusUnprocessableEntity, http.MethodPost, "/sandboxes", body), why)
	}

	t.Log("At its TTL it pauses, and each use gives it that time again, after a restart too.")
	m.start(object{"command": "sleep 4321"})
	m.do(http.MethodPost, "/extend", object{"ttl_seconds": 3}, nil)
	contains(t, refused(t, tenant, http.StatusConflict, http.MethodPost, m.path("/exec"), object{"command": "sleep 1000", "timeout_seconds": 1000}), "TTL ran out")
	harness.Until(t, "it is paused", func() bool { return m.get().State == ondemand.Paused })
	harness.Must(t, running.Stop())
	tenant.URL = harness.Restart(t, running.Options).URL
	expired := m.get().ExpiresAt
	var resumed ondemand.Sandbox
	m.do(http.MethodPost, "/resume", nil, &resumed)
	equal(t, "a new TTL", resumed.ExpiresAt.After(expired), true)
	harness.Until(t, "it is paused again", func() bool { return m.get().State == ondemand.Paused })
	m.do(http.MethodPost, "/extend", object{"ttl_seconds": 900}, nil)
	contains(t, m.sh("pgrep -a sleep; echo $A; "+call(api)), "sleep 4321", "one")
	equal(t, "what the host got after a restart", world.take("api.test"), value)
	harness.Do(t, tenant, http.MethodDelete, "/secrets/api", nil, nil)
	m.exec(object{"command": call(api), "env": object{"API_KEY": placeholder}})
	lacks(t, world.take("api.test"), value)
}
