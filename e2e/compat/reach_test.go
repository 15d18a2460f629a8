//go:build compat

package compat

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/traffic"
)

const (
	maxTried     = 12
	callPatience = 30 * time.Second
)

var reads = regexp.MustCompile(`(?i)list|search|get|read|query|find`)

// reach calls the tools of a server that needs a service, until one tries to connect to that.
// No outside host is allowed, so the attempt ends at the egress proxy.
func reach(t *testing.T, tenant *instance.Tenant, session *mcp.ClientSession, e entry, tools []*mcp.Tool) (did string, err error) {
	attempts := func() (n int64, host string) {
		var totals struct{ Items []traffic.Total }
		harness.Do(t, tenant, http.MethodGet, "/servers/server/egress-events", nil, &totals)
		for _, total := range totals.Items {
			if strings.Contains(total.Host, e.Reaches) {
				n, host = n+total.Count, total.Host
			}
		}
		return n, host
	}
	// Those that read and take few arguments come first.
	effort := func(tool *mcp.Tool) int {
		if reads.MatchString(tool.Name) {
			return len(schemaOf(tool).Required)
		}
		return len(schemaOf(tool).Required) + 2
	}
	slices.SortStableFunc(tools, func(a, b *mcp.Tool) int { return cmp.Compare(effort(a), effort(b)) })
	for _, tool := range tools[:min(len(tools), maxTried)] {
		before, _ := attempts()
		ctx, cancel := context.WithTimeout(t.Context(), callPatience)
		args := schemaOf(tool).sample("").(object)
		maps.Copy(args, e.With)
		text, err := instance.Call(ctx, session, tool.Name, args)
		cancel()
		if after, host := attempts(); after > before {
			return fmt.Sprintf("`%s` calls %s", tool.Name, host), nil
		}
		t.Logf("%s: %.300s %.300v", tool.Name, text, err)
	}
	return "", fmt.Errorf("it lists its tools, but no call tried to reach %s", e.Reaches)
}

// schema is as much of JSON Schema as making up a value takes.
type schema struct {
	Type       any
	Format     string
	Default    any
	Const      any
	Enum       []any
	AnyOf      []schema
	Minimum    float64
	Items      *schema
	Properties map[string]schema
	Required   []string
}

func schemaOf(tool *mcp.Tool) (s schema) {
	text, _ := json.Marshal(tool.InputSchema)
	_ = json.Unmarshal(text, &s) // What doesn't fit is left out.
	s.Type, s.Default, s.AnyOf = "object", nil, nil
	return s
}

// sample returns a value for an argument of that name.
func (s schema) sample(name string) any {
	switch {
	case s.Const != nil || s.Default != nil:
		return cmp.Or(s.Const, s.Default)
	case len(s.Enum) > 0:
		return s.Enum[0]
	case len(s.AnyOf) > 0:
		return s.AnyOf[0].sample(name)
	case s.Type == "object":
		value := object{}
		for _, required := range s.Required {
			value[required] = s.Properties[required].sample(required)
		}
		return value
	case s.Type == "array":
		return []any{cmp.Or(s.Items, &schema{}).sample(name)}
	case s.Type == "integer" || s.Type == "number":
		return max(s.Minimum, 1)
	case s.Type == "boolean":
		return false
	case s.Format == "uri" || strings.Contains(strings.ToLower(name), "url"):
		return "https://example.test/"
	case name == "sql":
		return "SELECT 1"
	}
	return "albatrosses"
}
