package enforce

import (
	"strings"
	"testing"

	"bulkhead/internal/rawjson"
	"bulkhead/mcp/jsonrpc"
)

func TestARequestHasOneReading(t *testing.T) {
	for _, c := range []struct{ method, params, want string }{
		{"tools/call", `{"name":"a","arguments":{"Name":1}}`, ""},
		{"tools/call", `{"name":"a","Name":"b"}`, `spelled "name"`},
		{"tools/call", `{"name":"a","_meta":{"ProgressToken":1}}`, `spelled "progressToken"`},
		{"tools/call", `{"name":["a"]}`, "must be a string"},
		{"tools/call", `{"name":"a","arguments":"{}"}`, "must be an object"},
		{"Tools/Call/", `{"name":"a"}`, `spelled "tools/call"`},
		{"resources/read", `["file:///a"]`, "must be an object"},
		{"notifications/cancelled", `{}`, "takes no id"},
	} {
		got := ""
		m := jsonrpc.NewRequest(rawjson.Value("1"), c.method, rawjson.Value(c.params))
		if refusal := checkSpelling(m, rawjson.Parse(m.Params)); refusal != nil {
			got = refusal.ErrorText()
		}
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s %s: got %q, want %q", c.method, c.params, got, c.want)
		}
	}
}
