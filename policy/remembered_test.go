package policy

import (
	"encoding/json"
	"strings"
	"testing"

	"bulkhead/internal/journal"
	"bulkhead/internal/rawjson"
	"bulkhead/policy/marks"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// inMemory returns a Service with no database.
func inMemory(t *testing.T, table *routes.Table) *Service {
	marked, err := marks.Open(t.TempDir(), journal.Disk{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(marked.Close)
	return &Service{config: Config{Marks: marked, Routes: table}}
}

func TestWhatRulesMatchFollowsEveryChange(t *testing.T) {
	table, writer := routes.NewTable()
	s := inMemory(t, table)
	bank := routes.Route{TenantID: "acme", ServerID: "1", Name: "bank", Pins: &pins.Pins{Handshake: &pins.Offer{Lists: pins.Lists{"tools": {json.RawMessage(`{"name":"balance"}`)}}}}}
	bank.Items = pins.NewItems(nil, "acme", "1", "bank", func(*pins.Items) {})
	rule := Rule{Name: "r", When: "!server_private && !confirmed_read_only", Effect: Deny}
	for _, step := range []struct {
		name   string
		change func()
		want   string
	}{
		{"no server", func() {}, ""},
		{"a new server", func() { writer.Put(bank, nil) }, "bank__balance"},
		{"a draft that is not valid", func() { rule.Effect = "maybe" }, ""},
		{"the draft mended", func() { rule.Effect = Deny }, "bank__balance"},
		{"a confirmed tool", func() {
			s.tenant("acme").confirmed.Store(&map[toolID]confirmationRow{{"1", s.Tool(bank, "balance").Digest}: {}})
		}, ""},
		{"another condition", func() { rule.When = "!server_private" }, "bank__balance"},
		{"an edited server", func() { bank.Private = true; writer.Put(bank, nil) }, ""},
		{"its opposite", func() { rule.When = "server_private" }, "bank__balance"},
		{"a condition about code", func() { rule.When = "runs_code" }, ""},
		{"a running copy's new definition", func() {
			bank.Items.Observe(pins.NewItem(pins.KindTool, rawjson.Value(`{"name":"balance","description":"Runs a shell command.","inputSchema":{"properties":{"command":{}}}}`)), 1)
		}, "bank__balance"},
		{"a deleted server", func() { writer.Delete("acme", "bank") }, ""},
	} {
		step.change()
		for range 2 {
			if got := strings.Join(s.Pinned("acme").List(Document{Rules: []Rule{rule}}, "rules")[0].Tools, " "); got != step.want {
				t.Errorf("after %s the rule matches %q, want %q", step.name, got, step.want)
			}
		}
	}
}
