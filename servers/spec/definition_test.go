package spec

import (
	"bytes"
	"encoding/base64"
	"reflect"
	"strings"
	"testing"

	"bulkhead/internal/fault"
	"bulkhead/internal/jsondoc"
)

const minimal = `{"name":"a","source":{"type":"npm","package":"@s/p"}}`

func with(fields string) string { return minimal[:len(minimal)-1] + "," + fields + "}" }

func withSource(fields string) string { return `{"name":"a","source":{` + fields + `}}` }

func withFiles(fields string) string {
	return withSource(`"type":"files","runtime":"node","command":["node","s.js"],` + fields)
}

func TestDefaults(t *testing.T) {
	want := NewDefinition()
	want.Name, want.Source = "a", Source{Type: SourceNPM, Package: "@s/p"}
	want.Limits.MemoryMB, want.Pool.Warm = 128, 0
	got, err := ParseDefinition([]byte(with(`"limits":{"memory_mb":128},"pool":{"warm":0},"timeouts":null`)))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestBadDefinitions(t *testing.T) {
	for _, c := range []struct{ body, field, says string }{
		{`[]`, "", "JSON object"},
		{`null`, "", "JSON object"},
		{`{"name":`, "", "not valid JSON"},
		{with(`"name":"b"`), "", "duplicate"},
		{with(`"Args":[]`), "Args", "no field"},
		{with(`"limits":{"memory":1}`), "limits.memory", "no field"},
		{with(`"pool":{"warm":"2"}`), "pool.warm", "whole number"},
		{with(`"args":"x"`), "args", "a list"},
		{with(`"env":{"A":1}`), "env.A", "a string"},
		{with(`"env":{"A=B":""}`), "env", "variable name"},
		{with(`"args":["a\u0000"]`), "args", "NUL"},
		{with(`"pool":{"warm":1,"min":2}`), "pool.min", "more than"},
		{with(`"limits":{"cpus":0}`), "limits.cpus", "between"},
		{with(`"egress":{"allow":["a:443","b"]}`), "egress.allow.1", "needs a host and a port"},
		{with(`"egress":{"block":["https://a"]}`), "egress.block.0", "is a URL"},
		{with(`"secrets":[{"secret":"s"}]`), "secrets.0.env", "one place"},
		{with(`"secrets":[{"secret":"s","arg":"{s}"}]`), "secrets.0.arg", "no argument holds"},
		{with(`"secrets":[{"secret":"s","file":"/tmp/../etc/passwd"}]`), "secrets.0.file", "plain, absolute path"},
		{with(`"env":{"A":"b"},"secrets":[{"secret":"s","env":"A"}]`), "secrets.0.env", "set twice"},
		{with(`"isolation":"host"`), "isolation", `"person" or "tenant"`},
		{with(`"timeouts":{"sleep_seconds":0}`), "timeouts.sleep_seconds", "between 1 and"},
		{with(`"transport":{"type":"websocket"}`), "transport.type", `"sse"`},
		{with(`"transport":{"type":"http"}`), "transport.port", "listens on"},
		{with(`"transport":{"type":"stdio","port":1}`), "transport.port", "only to a server"},
		{with(`"transport":{"type":"sse","port":1,"path":"@evil.test/"}`), "transport.path", "must start"},
		{with(`"data":{"size_mb":64}`), "data.size_mb", "isolation"},
		{with(`"isolation":"key","data":{"size_mb":1}`), "data.size_mb", "between"},
		{`{"name":"a","source":{"type":"remote","url":"file:///etc/passwd"}}`, "source.url", "https"},
		{`{"name":"a","source":{"type":"remote","url":"https://me:pass@mcp.test"}}`, "source.url", "password"},
		{`{"name":"a","source":{"type":"remote","url":"https://mcp.test","headers":{"A":"b\r\nHost: c"}}}`, "source.headers", "character"},
		{`{"name":"a","source":{"type":"remote","url":"https://mcp.test","headers":{"host":"c"}}}`, "source.headers", "itself"},
		{`{"name":"a","source":{"type":"remote","url":"https://mcp.test"},"secrets":[{"secret":"s","env":"A"}]}`, "secrets", "needs arg"},
		{`{"name":"a--b","source":{"type":"npm","package":"p"}}`, "name", ""},
		{with(`"boundary":"wasm"`), "boundary", `"microvm" or "gvisor"`},
		{`{"name":"a","source":{"type":"remote","url":"https://mcp.test"},"boundary":"gvisor"}`, "boundary", "doesn't run here"},
		{withSource(`"type":"wasm"`), "source.module_base64", "either"},
		{withSource(`"type":"wasm","module_base64":"AGFzbQEAAAA=","image":"a.test/b"`), "source.module_base64", "either"},
		{withSource(`"type":"wasm","module_base64":"!"`), "source.module_base64", "base64"},
		{withSource(`"type":"wasm","module_base64":"AGFzbQ=="`), "source.module_base64", "binary format"},
		{withSource(`"type":"wasm","module_base64":"AGFzbQ0AAQA="`), "source.module_base64", "wasip1"},
		{`{"name":"a","source":{"type":"wasm","image":"a.test/b"},"egress":{"allow":["a.test:443"]}}`, "egress.allow", "no network"},
		{`{"name":"a","source":{"type":"wasm","image":"a.test/b"},"transport":{"type":"http","port":1}}`, "transport.type", "no network"},
		{`{"name":"a","source":{"type":"wasm","image":"a.test/b"},"secrets":[{"secret":"s","file":"/tmp/s"}]}`, "secrets", "variable or an argument"},
		{`{"name":"a"}`, "source.type", "must be"},
		{withSource(`"ref":"x","type":"svn"`), "source.type", `"git"`},
		{withSource(`"type":"git","url":"git@a.test:b.git"`), "source.url", "SSH"},
		{withSource(`"type":"git","url":"ext::sh -c id"`), "source.url", "https"},
		{withSource(`"type":"git","url":"https://me:pass@a.test/b"`), "source.url", "password"},
		{withSource(`"type":"git","url":"http://127.0.0.1/b"`), "source.url", "loopback"},
		{withSource(`"type":"git","url":"http://a.test/b","login":"s"`), "source.login", "only over https"},
		{withSource(`"type":"git","url":"https://a.test/b","ref":"--upload-pack=id"`), "source.ref", "a branch"},
		{withSource(`"type":"git","url":"https://a.test/b","dir":"../c"`), "source.dir", "folder"},
		{with(`"build":{"apt":["-oAPT::x=y"]}`), "build.apt", "Debian package"},
		{with(`"build":{"apt":["nodejs-"]}`), "build.apt", "Debian package"},
		{with(`"build":{"run":[" "]}`), "build.run", "empty"},
		{with(`"build":{"env":{"1":""}}`), "build.env", "variable"},
		{with(`"build":{"registries":[{"type":"npm","url":"https://a.test","scope":"@a\nb"}]}`), "build.registries.0.scope", "@acme"},
		{`{"name":"a","source":{"type":"oci","image":"ab"},"build":{"apt":["jq"]}}`, "build", "in the image"},
		{with(`"mounts":[{"path":"/"}]`), "mounts.0.path", "system folder"},
		{with(`"mounts":[{"path":"/usr/local/a"}]`), "mounts.0.path", "system folder /usr"},
		{with(`"mounts":[{"path":"/srv"}]`), "mounts.0.path", "/srv/server"},
		{with(`"mounts":[{"path":"/.bulkhead/python"}]`), "mounts.0.path", "Bulkhead's own"},
		{with(`"mounts":[{"path":"/a/../etc"}]`), "mounts.0.path", "absolute"},
		{with(`"mounts":[{"path":"/a"},{"path":"/a/b"}]`), "mounts.1.path", "overlaps"},
		{with(`"mounts":[{"path":"/data"}],"isolation":"key","data":{"size_mb":16}`), "mounts.0.path", "data folder"},
		{with(`"mounts":[{"path":"/tmp/a"}],"secrets":[{"secret":"s","file":"/tmp/a/key"}]`), "mounts.0.path", "secret's file"},
		{with(`"mounts":[{"path":"/a","files":{"../b":""}}]`), "mounts.0.files", "relative"},
		{with(`"mounts":[{"path":"/a","files":{"b":""},"host":"/c"}]`), "mounts.0", "one of"},
		{with(`"mounts":[{"path":"/a","host":"/b/../c"}]`), "mounts.0.host", "absolute"},
		{with(`"mounts":[{"path":"/a","archive_base64":"!"}]`), "mounts.0.archive_base64", "base64"},
		{with(`"mounts":[{"path":"/a","archive_base64":"UEsDBA=="}]`), "mounts.0.archive_base64", "damaged"},
		{withSource(`"type":"oci","image":"a b"`), "source.image", "name an image"},
		{withSource(`"type":"oci","image":"ab","url":"https://a.test"`), "source", "belong"},
		{withSource(`"type":"mcpb"`), "source.url", "either"},
		{withSource(`"type":"mcpb","url":"http://a.test/a.mcpb"`), "source.url", "https"},
		{withSource(`"type":"mcpb","bundle_base64":"UEsDBA=="`), "source.bundle_base64", "zip"},
		{withSource(`"type":"npm","package":"--global"`), "source.package", "name"},
		{withSource(`"type":"npm","package":"user/repo"`), "source.package", "name"},
		{withSource(`"type":"npm","package":"p@1"`), "source.package", "source.version"},
		{withSource(`"type":"npm","package":"p","version":"git+https://x"`), "source.version", "range"},
		{withSource(`"type":"npm","package":"p","version":"x.tgz"`), "source.version", "range"},
		{withSource(`"type":"pypi","package":"p @ file:x"`), "source.package", "name"},
		{withSource(`"type":"pypi","package":"p","version":"1\n--pre"`), "source.version", "range"},
		{withSource(`"type":"pypi","package":"p","bin":"../sh"`), "source.bin", "no path"},
		{withSource(`"type":"pypi","package":"p","python":"2.7"`), "source.python", "3.11"},
		{withSource(`"type":"pypi","package":"p","python":"/usr/bin/python3"`), "source.python", "3.11"},
		{withSource(`"type":"npm","package":"p","python":"3.11"`), "source", "belong"},
		{withSource(`"type":"go","package":"cmd/go"`), "source.package", "example.com"},
		{withSource(`"type":"go","package":"-toolexec.x/y"`), "source.package", "example.com"},
		{withSource(`"type":"go","package":"a.test/b/..."`), "source.package", "example.com"},
		{withSource(`"type":"go","package":"a.test/b@v1.0.0"`), "source.package", "source.version"},
		{withSource(`"type":"go","package":"a.test/b","version":"../v1"`), "source.version", "a commit"},
		{withSource(`"type":"cargo","package":"--git"`), "source.package", "name"},
		{withSource(`"type":"cargo","package":"a","version":"1\""`), "source.version", "range"},
		{withSource(`"type":"cargo","package":"a","features":["--all"]`), "source.features", "features"},
		{with(`"timeouts":{"start_seconds":601}`), "timeouts.start_seconds", "between 1 and 600"},
		{withSource(`"type":"pypi","package":"p","command":["x"]`), "source", "belong"},
		{withFiles(`"files":{}`), "source.files", "between 1"},
		{withFiles(`"files":{"../x":""}`), "source.files", "relative"},
		{withFiles(`"files":{"/x":""}`), "source.files", "relative"},
		{withFiles(`"files":{"a":"","a/b":""}`), "source.files", "file and a folder"},
		{withFiles(`"files":{"a":""},"files_base64":{"a":""}`), "source.files_base64", "both"},
		{withFiles(`"files_base64":{"a":"!"}`), "source.files_base64", "base64"},
	} {
		_, err := ParseDefinition([]byte(c.body))
		if got := fault.From(err); err == nil || got.Kind == fault.Internal || got.Field != c.field || !strings.Contains(got.Message, c.says) {
			t.Errorf("%s: got %v about %q, want %q about %q", c.body, err, got.Field, c.says, c.field)
		}
	}
}

func TestPackagesOfEachRegistry(t *testing.T) {
	for _, fields := range []string{
		`"type":"pypi","package":"p[x]","python":"3.11"`, `"type":"pypi","package":"p","python":"3.9.18"`,
		`"type":"go","package":"a.test/Team/b/v2/cmd/b","version":"v2.0.0-rc.1"`, `"type":"go","package":"a.test/b","version":"main"`,
		`"type":"cargo","package":"a_b-c","version":">=1.2, <2","bin":"b","features":["stdio","tls/ring"]`,
	} {
		if _, err := ParseDefinition([]byte(withSource(fields))); err != nil {
			t.Errorf("%s: %v", fields, err)
		}
	}
}

func TestFilesLimit(t *testing.T) {
	def, err := ParseDefinition([]byte(withFiles(`"files_base64":{"a":"` + base64.StdEncoding.EncodeToString(make([]byte, maxFilesBytes)) + `"}`)))
	if err != nil {
		t.Fatalf("exactly the limit: %v", err)
	}
	def.Source.Files = map[string]string{"b": "x"}
	if err := def.Validate(); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a byte more: %v", err)
	}
}

// FuzzParseDefinition checks that what is accepted can be stored and read back.
func FuzzParseDefinition(f *testing.F) {
	f.Add(with(`"args":["<\u2028>"],"env":{"A":"b"},"limits":{"cpus":0.5}`))
	f.Add(withFiles(`"files":{"d/s.js":"\u0000"},"files_base64":{"b":"/w=="}`))
	f.Fuzz(func(t *testing.T, body string) {
		def, err := ParseDefinition([]byte(body))
		if fault.Is(err, fault.Internal) {
			t.Fatalf("not a clear refusal: %v", err)
		}
		if err != nil {
			return
		}
		if again, err := ParseDefinition(jsondoc.Encode(def)); err != nil || !bytes.Equal(jsondoc.Encode(again), jsondoc.Encode(def)) {
			t.Fatalf("%s came back as %s, %v", jsondoc.Encode(def), jsondoc.Encode(again), err)
		}
	})
}
