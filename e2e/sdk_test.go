package e2e_test

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/internal/rawjson"
	"bulkhead/mcp/signed"
	"bulkhead/runtime/runtimetest"
	"bulkhead/servers/spec"
)

// sdkOperations are those of the OpenAPI file that each SDK must use.
const sdkOperations = `createSandbox listAPISandboxes getSandbox killSandbox extendSandbox pauseSandbox resumeSandbox forkSandbox takeSnapshot listSnapshots deleteSnapshot
	putSandboxEgress listPorts signPreview exec readFile writeFile listFiles deleteFile readFolder writeFolder watchFolder
	startProcess listProcesses getProcess followProcess writeToProcess signalProcess resizeProcess listTemplates getTemplate putTemplate deleteTemplate
	listServers createServer getServer updateServer rebuildServer getServerLogs deleteServer listSecrets getSecret putSecret deleteSecret
	listKeys createKey getKey editKey rotateKey revokeKey createToken listTokens revokeToken getSigningKey`

const counted = "The sandbox counts 1\nIts fork counts 2\nThe sandbox counts 2\nThe hosted server has increment\n"

// sdkUser is someone with a folder outside the checkout, whose every request is checked against the OpenAPI file.
type sdkUser struct {
	t         *testing.T
	tenant    *instance.Tenant
	root, dir string
	url       string
}

func newSDKUser(t *testing.T, slug string) sdkUser {
	u := sdkUser{t: t, tenant: newTenant(t, slug), root: runtimetest.Root(t), dir: t.TempDir()}
	checker := harness.NewSpecChecker(t, u.tenant.URL)
	proxy := httptest.NewServer(checker)
	t.Cleanup(func() {
		if proxy.Close(); !t.Failed() {
			equal(t, "the operations that were not used", fmt.Sprint(checker.Unused(strings.Fields(sdkOperations))), "[]")
		}
	})
	u.url = proxy.URL

	// Each SDK must come to the same digest of a tool as Bulkhead does, however it is written.
	const tool = `{"name":"a","title":null,"description":"\u00e9\u2028\ud83d\ude42\u001f","annotations":{"own":1,"readOnlyHint":false},"_meta":{},
		"inputSchema":{"\ufb33":1.0,"\ud83d\ude42":1e21,"big":9223372036854775807,"small":0.0000001,"zero":-0,"default":null,"10":[],"9":{}}}`
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	signature := orPanic(signed.Sign(key, "", []rawjson.Value{rawjson.Value(tool)}))
	awkward := fmt.Appendf(nil, `{"key":%q,"result":{"tools":[%s],"_meta":{%q:%q}}}`, signed.PublicKey(key), tool, signed.Meta, signature)
	harness.Must(t, os.WriteFile(filepath.Join(u.dir, "awkward.json"), awkward, 0o644))
	return u
}

func (u sdkUser) run(script string) string {
	u.t.Helper()
	command := exec.CommandContext(u.t.Context(), "sh", "-ec", script)
	var stderr strings.Builder
	command.Env, command.Dir, command.Stderr = append(os.Environ(), "BULKHEAD_URL="+u.url, "BULKHEAD_API_KEY="+u.tenant.Key, "ROOT="+u.root, "NO_COLOR=1"), u.dir, &stderr
	printed, err := command.Output()
	if err != nil {
		u.t.Fatalf("%s: %v\n%s%s", script, err, printed, &stderr)
	}
	return string(printed)
}

func (u sdkUser) checkPromoted() {
	u.t.Log("The promoted server has the snapshot's files, and none of its memory.")
	equal(u.t, "its snapshot", harness.Await(u.t, u.tenant, "counter", spec.Ready).SnapshotTaken, spec.SnapshotAfterStart)
	result := orPanic(harness.Connect(u.t, u.tenant.MCPURL("counter"), u.tenant.Key).CallTool(harness.Context(u.t), &mcp.CallToolParams{Name: "increment"}))
	counts, _ := result.StructuredContent.(object)
	equal(u.t, "its count", cmp.Or(counts["result"], counts["count"]), any(1.0))
}

func TestPythonSDK(t *testing.T) {
	t.Parallel()
	u := newSDKUser(t, "python-sdk")
	// The tests' own Python has the official client, and the SDK's dependencies.
	python := "PYTHONPATH=installed " + filepath.Join(u.root, ".cache/venv/bin/python")
	u.run(`$ROOT/packaging/sdks . python; cp $ROOT/examples/python/* $ROOT/e2e/testdata/sdk_whole.py .; ` + python + ` -m pip install --quiet --no-deps --target installed bulkhead-*.whl`)
	equal(t, "the first example", u.run(python+" mcp_server.py"), counted)
	equal(t, "the second", u.run(python+" template.py"), "It exited with 0\nbolts  40\nnuts   75\n")
	u.run(python + " sdk_whole.py")
	u.checkPromoted()
}

func TestTypeScriptSDK(t *testing.T) {
	t.Parallel()
	u := newSDKUser(t, "typescript-sdk")
	u.run(`$ROOT/packaging/sdks . typescript; cp $ROOT/examples/typescript/* $ROOT/e2e/testdata/sdk_whole.mjs .
		echo '{"type": "module"}' >package.json
		npm install --silent --prefer-offline --no-audit ./bulkhead-*.tgz "@modelcontextprotocol/sdk@$(jq -r '.dependencies["@modelcontextprotocol/sdk"]' $ROOT/e2e/clients/package.json)"
		tools=$ROOT/sdk/typescript/node_modules
		$tools/.bin/tsc --strict --skipLibCheck --target es2022 --lib esnext --module nodenext --typeRoots $tools/@types --types node *.ts`)
	equal(t, "the first example", u.run("node mcp-server.js"), counted)
	equal(t, "the second", u.run("node terminal.js"), "42\n43\n")
	u.run("node sdk_whole.mjs")
	u.checkPromoted()
}
