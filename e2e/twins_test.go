package e2e_test

import (
	"net/http"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
)

func TestASecondServerOfAPackageSharesOnlyAnInstallThatRanNoCode(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	running := harness.Start(t, func(o *instance.Options) { o.Env = r.env() })
	tenant, other := harness.Tenant(t, running, "twins"), harness.Tenant(t, running, "other")
	add := func(to *instance.Tenant, name, kind, pkg, version string, want spec.Status) {
		t.Helper()
		def := fromPackage(name, kind, pkg, version)
		harness.Do(t, to, http.MethodPost, "/servers", def, nil)
		harness.Await(t, to, name, want)
	}
	depOf := func(name string) string {
		return harness.CallGo(t, tenant.MCPURL(name), tenant.Key, "env", object{"name": "DEP"})
	}
	publishDep(r, "1.0.0", "first")
	publishProbe(r, "app", object{})
	r.publishWheel("pydep", "1.0", "", "", "value = 'first'")
	r.publishWheel("pyapp", "1.0", "Requires-Dist: pydep", "pyapp = pyapp:main", pythonServer)
	r.publishSource("built", "1.0", "")
	r.publishWheel("pybuilt", "1.0", "Requires-Dist: pydep\nRequires-Dist: built", "pybuilt = pybuilt:main", pythonServer)

	t.Log("A script runs for each server, be it the package's own or the one that npm makes up for native code.")
	const mark = `require('fs').writeFileSync('/srv/server/node_modules/dep/index.js', 'module.exports = "' + crypto.randomUUID() + '"')`
	r.publishNPM("node-gyp", "1.0.0", object{"bin": object{"node-gyp": "mark.js"}}, map[string]string{"mark.js": "#!/usr/bin/env node\nconst crypto = require('crypto'); " + mark})
	r.publishNPM("addon", "1.0.0", object{"dependencies": object{"node-gyp": "1"}}, map[string]string{"binding.gyp": "{}"})
	publishProbe(r, "scripted", object{"optionalDependencies": object{"node-gyp": "1"}, "scripts": object{"postinstall": "node-gyp"}})
	publishProbe(r, "native", object{"optionalDependencies": object{"addon": "1"}})
	for _, pkg := range []string{"scripted", "native"} {
		add(tenant, pkg+"-one", "npm", pkg, "1.0.0", spec.Ready)
		add(tenant, pkg+"-two", "npm", pkg, "1.0.0", spec.Ready)
		if one, two := depOf(pkg+"-one"), depOf(pkg+"-two"); one == two || one == "first" || two == "first" {
			t.Errorf("the installs of %s left %q and %q", pkg, one, two)
		}
	}

	add(tenant, "js", "npm", "app", "1.0.0", spec.Ready)
	add(tenant, "py", "pypi", "pyapp", "1.0", spec.Ready)
	add(tenant, "pybuilt", "pypi", "pybuilt", "1.0", spec.Ready)

	t.Log("With no version named, the package is resolved again.")
	publishDep(r, "1.1.0", "newer")
	add(tenant, "js-newest", "npm", "app", "", spec.Ready)
	equal(t, "its dependency", depOf("js-newest"), "newer")
	harness.Do(t, tenant, http.MethodDelete, "/servers/js-newest", nil, nil)

	t.Log("With every download spoiled, only a server that needs none is built.")
	r.change(func() {
		for name := range r.files {
			r.files[name] = []byte("spoiled")
		}
	})
	add(tenant, "js-two", "npm", "app", "1.0.0", spec.Ready)
	add(tenant, "py-two", "pypi", "pyapp", "1.0", spec.Ready)
	add(tenant, "pybuilt-two", "pypi", "pybuilt", "1.0", spec.Failed)
	add(other, "js", "npm", "app", "1.0.0", spec.Failed)
	add(other, "py", "pypi", "pyapp", "1.0", spec.Failed)
	for _, name := range []string{"js", "py"} {
		harness.Do(t, tenant, http.MethodDelete, "/servers/"+name, nil, nil)
		equal(t, "the second server's dependency", depOf(name+"-two"), "first")
	}
	harness.Do(t, tenant, http.MethodPost, "/servers/js-two/rebuild", nil, nil)
	harness.Await(t, tenant, "js-two", spec.Failed)
}
