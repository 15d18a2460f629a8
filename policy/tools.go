package policy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"cel.dev/cel-go/common/types/ref"
	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/servers/pins"
	"bulkhead/servers/routes"
)

// Tool is what is known of a pinned tool. One that is not pinned is the zero value.
type Tool struct {
	Server      string `json:"server"`
	Name        string `json:"name"`
	Description string `json:"description"`
	// Claimed says that its server calls it read-only.
	Claimed bool `json:"claimed"`
	// Confirmed says that a person did, of the definition that it has now.
	Confirmed   bool   `json:"confirmed"`
	ConfirmedBy string `json:"confirmed_by,omitempty"`
	// Digest covers its definitions for every kind of client.
	Digest string `json:"-"`
	// Schema describes its arguments.
	Schema rawjson.Value `json:"-"`

	annotations *hints
	// arguments are those that its definitions declare, and anyArgument says that one lists none.
	arguments   []string
	anyArgument bool
}

func (t Tool) mayTake(argument string) bool {
	return t.anyArgument || slices.Contains(t.arguments, argument)
}

// hints are a tool's annotations as CEL values.
type hints struct{ declared, withDefaults ref.Val }

var noHints = newHints(nil)

func (t Tool) hints() *hints {
	if t.annotations == nil {
		return noHints
	}
	return t.annotations
}

// newHints fills in the defaults of MCP's schema, where destructiveHint means
// nothing for a tool that only reads.
func newHints(declared rawjson.Value) *hints {
	filled := rawjson.Parse(declared)
	readOnly := rawjson.True(filled.Get("readOnlyHint"))
	for name, value := range map[string]bool{"readOnlyHint": false, "destructiveHint": !readOnly, "idempotentHint": false, "openWorldHint": true} {
		if kind := filled.Get(name).Kind(); kind != 't' && kind != 'f' {
			filled = filled.Set(rawjson.Value(strconv.FormatBool(value)), name)
		}
	}
	return &hints{decode(declared), decode(filled.Value())}
}

type pinnedTools struct {
	pins   *pins.Pins
	byName map[string]Tool
}

func (t *tenant) pinnedTools(route routes.Route) map[string]Tool {
	if cached, found := t.pinned.Load(route.Name); found && cached.(*pinnedTools).pins == route.Pins {
		return cached.(*pinnedTools).byName
	}
	byName := map[string]Tool{}
	for name, pinned := range route.Pins.Tools() {
		first := rawjson.Parse(pinned.Forms[0])
		tool := Tool{
			Server: route.Name, Name: name, Description: rawjson.Text(first.Get("description")), Digest: pinned.Digest, Schema: first.Get("inputSchema"),
			Claimed: rawjson.True(first.Get("annotations", "readOnlyHint")), annotations: newHints(first.Get("annotations")),
		}
		for _, form := range pinned.Forms {
			declared := rawjson.Get(form, "inputSchema", "properties")
			tool.anyArgument = tool.anyArgument || declared == nil
			for _, argument := range rawjson.Parse(declared) {
				tool.arguments = append(tool.arguments, argument.Name)
			}
		}
		byName[name] = tool
	}
	t.pinned.Store(route.Name, &pinnedTools{route.Pins, byName})
	return byName
}

// Tool describes one of a server's tools, from memory.
func (s *Service) Tool(route routes.Route, name string) Tool {
	t := s.tenant(route.TenantID)
	tool := t.pinnedTools(route)[name]
	row, confirmed := (*t.confirmed.Load())[toolID{route.ServerID, tool.Digest}]
	tool.Confirmed, tool.ConfirmedBy = confirmed, row.ConfirmedBy
	return tool
}

// Tools describes a server's pinned tools, by name.
func (s *Service) Tools(route routes.Route) (tools []Tool) {
	for _, name := range slices.Sorted(maps.Keys(s.tenant(route.TenantID).pinnedTools(route))) {
		tools = append(tools, s.Tool(route, name))
	}
	return tools
}

type toolID struct{ serverID, digest string }

type confirmationRow struct {
	TenantID, ServerID, Digest string
	ConfirmedBy                string
	ConfirmedAt                time.Time
}

func (confirmationRow) TableName() string { return "read_only_tools" }

func (s *Service) loadConfirmations(ctx context.Context) error {
	var rows []confirmationRow
	if err := s.config.DB.WithContext(ctx).Where(s.config.Shard.Where("tenant_id")).Find(&rows).Error; err != nil {
		return fmt.Errorf("read the read-only tools: %w", err)
	}
	for _, row := range rows {
		(*s.tenant(row.TenantID).confirmed.Load())[toolID{row.ServerID, row.Digest}] = row // Nobody else has it yet.
	}
	return nil
}

// Verdicts are a person's word on tools, by server and then by the digest of the
// definition that the person was shown: true confirms it, and false takes that back.
type Verdicts map[string]map[string]bool

// SetReadOnly records all of the verdicts or none. first, if not nil, is the rest of the
// request: it runs once nothing can refuse the verdicts, and its error records none.
func (s *Service) SetReadOnly(ctx context.Context, tenantID string, verdicts Verdicts, person string, first func() error) error {
	t := s.tenant(tenantID)
	t.writing.Lock()
	defer t.writing.Unlock()
	next := maps.Clone(*t.confirmed.Load())
	var added []confirmationRow
	removed := map[string][]string{}
	for server, ofServer := range verdicts {
		route, err := s.config.Routes.Route(tenantID, server)
		if err != nil {
			return err
		}
		pinned := map[string]bool{}
		for _, tool := range t.pinnedTools(route) {
			pinned[tool.Digest] = true
		}
		for digest, confirm := range ofServer {
			id := toolID{route.ServerID, digest}
			switch _, have := next[id]; {
			case confirm && !pinned[digest]:
				return fault.New(fault.Conflict, "tool_changed", "A tool of server %q has changed since it was shown. Look at it again.", server)
			case confirm && !have:
				next[id] = confirmationRow{tenantID, route.ServerID, digest, person, time.Now()}
				added = append(added, next[id])
			case !confirm && have:
				delete(next, id)
				removed[route.ServerID] = append(removed[route.ServerID], digest)
			}
		}
	}
	if first != nil {
		if err := first(); err != nil {
			return err
		}
	}
	if len(added)+len(removed) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	err := s.config.DB.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		for serverID, digests := range removed {
			if err := tx.Where("tenant_id = ? AND server_id = ? AND digest IN ?", tenantID, serverID, digests).Delete(&confirmationRow{}).Error; err != nil {
				return err
			}
		}
		if added == nil {
			return nil
		}
		return tx.CreateInBatches(added, 1000).Error
	})
	if err != nil {
		return fmt.Errorf("store the read-only tools: %w", err)
	}
	t.confirmed.Store(&next)
	return nil
}
