package e2e_test

import (
	"net/http"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/servers/spec"
)

func TestAnExposedSecretStaysInItsSandboxAndEndsWithIt(t *testing.T) {
	t.Parallel()
	running := harness.Start(t)
	tenant := harness.Tenant(t, running, "exposed")
	const first, second = "first-Value-4821-of-it", "second-Value-of-it"
	store := func(value string) {
		harness.Do(t, tenant, http.MethodPut, "/secrets/motto", object{"value": value, "expose": true}, nil)
	}
	store(first)
	holder := plainProbe("holder", spec.IsolationKey)
	holder.Secrets = []spec.Binding{{Secret: "motto", Env: "MOTTO"}}
	holder.Source.Files["server.js"], holder.Previews = probe.Script+"\n{"+siteScript+"}", []int{3000}
	harness.Add(t, tenant, holder)
	harness.Add(t, tenant, plainProbe("bystander", spec.IsolationKey))
	other, _ := withKey(t, tenant, object{})
	sleeper, bystander := newCaller(t, tenant, "", other.Key), newCaller(t, tenant, "bystander", tenant.Key)
	sleeper.call("holder__remember", object{"text": "kept"})
	bystander.call("remember", object{"text": "kept"})
	if err := running.Stop(); err != nil {
		t.Fatal(err)
	}
	tenant.URL = harness.Restart(t, running.Options).URL
	awake := newCaller(t, tenant, "holder", tenant.Key)

	t.Log("It is masked in results, previews, errors and notifications.")
	for _, reply := range []string{
		awake.call("env", object{"name": "MOTTO"}),
		previewOf(t, tenant, "holder", "/"+first),
		awake.call("raw", object{"line": `{"jsonrpc":"2.0","id":$ID,"error":{"code":1,"message":"bad login ` + first + `"}}`}),
		awake.call("raw", object{"line": `{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":{"name":"` + first + `"}}}` + "\n" +
			`{"jsonrpc":"2.0","id":$ID,"result":{"content":[],"structuredContent":{"type":"` + first + `"}}}`}),
	} {
		contains(t, reply, "[secret motto]")
		lacks(t, reply, first)
	}

	t.Log("Storing the same value again ends nothing.")
	store(first)
	equal(t, "the sandboxes", liveStates(t, tenant, "holder"), "running;asleep;")
	var about struct{ Sandboxes int }
	harness.Do(t, tenant, http.MethodGet, "/secrets/motto", nil, &about)
	equal(t, "the sandboxes that hold it", about.Sandboxes, 2)

	t.Log("A new value ends those that hold the old one, and so does deleting it.")
	store(second)
	equal(t, "the sandboxes", liveStates(t, tenant, "holder"), "")
	reply := sleeper.call("holder__recall", object{})
	contains(t, reply, `"text":""`, `The secret \"motto\", which the sandbox held, was replaced or deleted.`)
	harness.Do(t, tenant, http.MethodDelete, "/secrets/motto", nil, nil)
	equal(t, "the sandboxes", liveStates(t, tenant, "holder"), "")
	contains(t, sleeper.call("holder__env", object{"name": "MOTTO"}), "can't start without the secret motto")
	contains(t, bystander.call("recall", object{}), `"text":"kept"`)
}

// previewOf fetches a path from the site in a server's newest sandbox.
func previewOf(t *testing.T, tenant *instance.Tenant, server, path string) string {
	var link previewLink
	machine{t, tenant, harness.Logs(t, tenant, server).Sandboxes[0].ID}.do(http.MethodPost, "/preview", object{"port": 3000, "path": path}, &link)
	return visit(t, http.StatusOK, link.PrivateURL, tenant.Key)
}

func TestCredentialsInArgumentsAndMeta(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t, "credentials")
	harness.Add(t, tenant, plainProbe("probe", spec.IsolationSession))
	c := newCaller(t, tenant, "probe", tenant.Key)
	args := object{"text": "plain words", "password": "hunter2hunter2", "url": "jdbc:mysql://db/app?user=a&password=hunter3hunter3", "dsn": "postgres://a:hunter4/#4@db/app"}
	contains(t, c.call("echo", args), "plain words")
	harness.Until(t, "the call is in the trail", func() bool {
		var trail struct{ Items []struct{ Args object } }
		harness.Do(t, tenant, http.MethodGet, "/audit?kind=call", nil, &trail)
		for _, record := range trail.Items {
			equal(t, "the text", record.Args["text"], "plain words")
			for _, value := range inorder.Map(record.Args) {
				lacks(t, value.(string), "hunter")
			}
		}
		return len(trail.Items) == 1
	})

	harness.Do(t, tenant, http.MethodPut, "/policy", `{"data_rules":[{"name":"hide","direction":"both","class":"credential","action":"redact"}]}`, nil)
	const meta = `"_meta":{"progressToken":"token-of-progress","password":"hunter5hunter5","trace":"kept"}`
	c.ask(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{},` + meta + `}}`)
	c.ask(`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{` + meta + `}}`)
	c.ask(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed","params":{` + meta + `}}`)
	harness.Do(t, tenant, http.MethodPut, "/policy", `{"data_rules":[]}`, nil)
	received := c.call("received", object{})
	contains(t, received, "token-of-progress", "roots/list_changed", `[redacted:secret_field]`, `\"trace\":\"kept\"`)
	lacks(t, received, "hunter5")
}
