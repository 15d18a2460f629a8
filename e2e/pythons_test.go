package e2e_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/inorder"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

// The test's packages are in an extra index. Python itself comes from the real registries.
func TestAPackageGetsThePythonThatItNeeds(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	tenant := harness.Tenant(t, harness.Start(t, func(o *instance.Options) { o.Env = []string{"PIP_EXTRA_INDEX_URL=" + r.index.URL + "/simple/"} }), "pythons")
	publish := func(name, version, tag, needs, module string) {
		r.publishPython(strings.ReplaceAll(name, "_", "-"), fmt.Sprintf("%s-%s-%s.whl", name, version, tag), wheel(name, version, needs, name+" = "+name+":main", module))
	}
	server := strings.NewReplacer(", pydep", ", ssl", "pydep.value", `"%d.%d" % sys.version_info[:2]`).Replace(pythonServer)
	publish("bulkhead_test_native", "1.0", "cp312-none-any", "", "")
	for name, newest := range inorder.Map(map[string][2]string{
		"bulkhead_test_newer":  {"py314-none-any", ""},
		"bulkhead_test_older":  {"py3-none-any", "Requires-Dist: bulkhead-test-native"},
		"bulkhead_test_future": {"py399-none-any", ""},
		"bulkhead_test_broken": {"py3-none-any", "Requires-Dist: bulkhead-test-native==7"},
	}) {
		publish(name, "1.0", "py3-none-any", "", server)
		publish(name, "2.0", newest[0], newest[1], server)
		harness.Do(t, tenant, http.MethodPost, "/servers", fromPackage(name[len("bulkhead_test_"):], "pypi", name, ""), nil)
	}
	for name, want := range inorder.Map(map[string]string{"newer": "3.14", "older": "3.12"}) {
		equal(t, name+"'s version", harness.Await(t, tenant, name, spec.Ready).ResolvedVersion, "2.0")
		equal(t, name+"'s Python", harness.CallGo(t, tenant.MCPURL(name), tenant.Key, "env", object{}), want)
	}
	contains(t, harness.Await(t, tenant, "future", spec.Failed).Error, "bulkhead-test-future 2.0", "no file that can be installed on Python 3.13", "source.version")
	contains(t, harness.Await(t, tenant, "broken", spec.Failed).Error, "bulkhead-test-broken 2.0", "bulkhead-test-native==7")

	var locked struct{ Items []servers.Package }
	harness.Do(t, tenant, http.MethodGet, "/servers/older/dependencies", nil, &locked)
	contains(t, fmt.Sprint(locked.Items), "{conda python 3.12.")
	harness.Do(t, tenant, http.MethodPost, "/servers/older/rebuild", nil, nil)
	harness.Await(t, tenant, "older", spec.Ready)
}

func TestPackagesHasPyPIWhenThereIsNoRoomForABuild(t *testing.T) {
	t.Parallel()
	r := newRegistry(t)
	r.publishNPM("ms", "1.0.0", nil, nil)
	// Only pip's default has to be asked for, and a build would take a third of this.
	running := harness.Start(t, func(o *instance.Options) {
		o.Env, o.ServeArgs = []string{"npm_config_registry=" + r.index.URL + "/npm/"}, append(o.ServeArgs, "--sandbox-memory-mb=1536")
	})
	tenant := harness.Tenant(t, running, "acme")
	closed := object{"allow": []string{}}
	m, filler := newMachine(t, tenant, object{"limits": object{"memory_mb": 900}, "egress": closed}), newMachine(t, tenant, object{"limits": object{"memory_mb": 300}, "egress": closed})
	const hold = `setsid perl -e 'push @kept, "x" x 2**20 for 1..%d; open F, ">full"; sleep 600' >/dev/null 2>&1 & until [ -e full ]; do sleep 0.1; done`
	m.sh(fmt.Sprintf(hold, 800))
	filler.sh(fmt.Sprintf(hold, 240))
	harness.Until(t, "their memory has been measured", func() bool {
		return instance.Sum(orPanic(running.Metrics(harness.Context(t)))["bulkhead_sandbox_memory_bytes"]) > 1040<<20
	})
	packages := object{"allow": []string{"@packages"}}
	contains(t, refused(t, tenant, http.StatusServiceUnavailable, http.MethodPut, m.path("/egress"), packages), "memory")
	filler.do(http.MethodDelete, "", nil, nil)
	m.do(http.MethodPut, "/egress", packages, nil)
	contains(t, m.sh("pip download --no-deps --retries 0 --dest /tmp six"), "Successfully downloaded six")
}
