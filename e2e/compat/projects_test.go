//go:build compat

package compat

import (
	"net/http"
	"strings"
	"testing"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/probe"
	"bulkhead/internal/inorder"
	"bulkhead/servers/spec"
)

const nativeModule = `#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
`

const pythonServer = `import native
from mcp.server.fastmcp import FastMCP
server = FastMCP("project")
@server.tool()
def about() -> str:
    return native.__file__
def main():
    server.run()
`

// These projects are in no table. They need the real registries and mirror, and so are too slow for make test.
func TestProjectsFromGit(t *testing.T) {
	for name, project := range inorder.Map(map[string]struct {
		files map[string]string
		want  string
	}{
		"with-native-code": {want: ".so", files: map[string]string{
			"pyproject.toml": "[project]\nname = 'project'\nversion = '1'\ndependencies = ['mcp<2']\nscripts = {serve = 'serve:main'}\n",
			"setup.py":       "from setuptools import Extension, setup\nsetup(py_modules=['serve'], ext_modules=[Extension('native', ['native.c'])])\n",
			"native.c":       nativeModule, "serve.py": pythonServer,
		}},
		"with-newer-node": {want: `"node":"22.`, files: map[string]string{
			"package.json": `{"name": "project", "bin": "probe.js", "engines": {"node": ">=22"}, "dependencies": {"ms": "^2"}}`, "probe.js": probe.Script,
		}},
	}) {
		t.Run(name, func(t *testing.T) {
			running, repositories, site := start(t)
			repositories.Commit(t, name, "First", project.files)
			tenant := harness.Tenant(t, running, "projects")
			harness.Add(t, tenant, object{"name": name, "source": object{"type": "git", "url": site + "/" + name}})
			harness.Do(t, tenant, http.MethodPost, "/servers/"+name+"/rebuild", nil, nil) // From the lock.
			server := harness.Await(t, tenant, name, spec.Ready)
			if got := harness.CallGo(t, tenant.MCPURL(name), tenant.Key, "about", nil); !strings.Contains(got, project.want) || server.SnapshotTaken != spec.SnapshotAfterStart {
				t.Errorf("it says %s, want %s; its snapshot is %s %s", got, project.want, server.SnapshotTaken, server.SnapshotReason)
			}
		})
	}
}
