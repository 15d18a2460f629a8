package e2e_test

import (
	"net/http"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
)

func TestAPublicPackageDoesNotStandInForAPrivateOne(t *testing.T) {
	t.Parallel()
	o, public := newOutside(t), newRegistry(t)
	_, private := privateHosts(t, o)
	public.publishWheel("pyapp", "1.0", "Requires-Dist: pydep", "pyapp = pyapp:main", pythonServer)
	private.publishWheel("pydep", "1.0", "", "", "value = 'private'")
	tenant := harness.Tenant(t, harness.Start(t, o.open(t), func(o *instance.Options) { o.Env = append(o.Env, public.env()...) }), "acme")
	harness.Do(t, tenant, http.MethodPut, "/secrets/token", object{"value": buildToken, "hosts": []string{o.host("api.test")}}, nil)
	def := fromPackage("before", "pypi", "pyapp", "")
	def["build"] = object{"registries": []object{{"type": "pypi", "url": "https://" + o.host("api.test") + "/simple", "secret": "token"}}}
	harness.Add(t, tenant, def)
	equal(t, "the dependency", harness.CallGo(t, tenant.MCPURL("before"), tenant.Key, "env", nil), "private")

	public.publishWheel("pydep", "99.0", "", "", "value = 'stranger'")
	def["name"] = "after"
	harness.Do(t, tenant, http.MethodPost, "/servers", def, nil)
	contains(t, harness.Await(t, tenant, "after", spec.Failed).Error, "pip chose pydep 99.0 from a public index")
}
