package revisions

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"bulkhead/internal/rawjson"
)

func TestMirrors(t *testing.T) {
	for _, c := range []struct {
		header, value string
		want          bool
	}{
		{"west", `"west"`, true}, {"West", `"west"`, false}, {"42.0", "42", true}, {"42.0", `"42"`, false}, {"true", "true", true},
		{"=?base64?5ryi?=", `"漢"`, true}, {"漢", `"漢"`, false}, {"=?base64?YQ?=", `"a"`, false}, {"null", "null", false}, {"", "", false},
	} {
		if got := Mirrors(c.header, rawjson.Value(c.value)); got != c.want {
			t.Errorf("%q mirrors %s: %v", c.header, c.value, got)
		}
	}
}

func TestParams(t *testing.T) {
	tool := `{"inputSchema":{"properties":{"a":{"x-mcp-header":"A"},"bad":{"x-mcp-header":"B\r\nC: d"},
		"in":{"properties":{"b":{"x-mcp-header":"B"}}},"list":{"items":{"x-mcp-header":"C"}}}}}`
	if got := fmt.Sprint(Params(rawjson.Value(tool))); got != "[{Mcp-Param-A [a]} {Mcp-Param-B [in b]}]" {
		t.Error(got)
	}
}

func FuzzEncodeHeader(f *testing.F) {
	for _, seed := range []string{"plain", " padded", "a\r\nb: c", "=?base64?YQ==?=", "=?base64?=", "🙂"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		if header := EncodeHeader(text); !httpguts.ValidHeaderFieldValue(header) || !Mirrors(strings.TrimSpace(header), rawjson.Quote(text)) {
			t.Fatalf("%q became %q", text, header)
		}
	})
}
