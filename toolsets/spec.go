// Package toolsets keeps a tenant's named choices of tools, each of which has an MCP URL of its own.
//
// A toolset only narrows: it shows fewer tools, under other words, with some arguments decided. A call
// leaves it in its server's own names, so scopes, policy and audit never see anything else.
package toolsets

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/toolname"
	"bulkhead/tenants"
)

// Limits on toolsets.
const (
	MaxPerTenant = 200
	MaxSpecBytes = 1 << 20
	maxOverrides = 1000
	maxArguments = 100
	// maxAboutBytes keeps a searching toolset's two tools under 1,000 tokens.
	maxAboutBytes       = 500
	maxDescriptionBytes = 16 << 10
)

// Spec is what a tenant says about a toolset. Its JSON is a stored format.
type Spec struct {
	// Description is for people, and with Search also tells the model what it can find.
	Description string `json:"description"`
	// Tools are patterns, such as "github__get_*".
	Tools []string `json:"tools"`
	// Overrides are by a server's name, two underscores, and that server's name for the tool.
	Overrides map[string]Override `json:"overrides"`
	// Search lists two tools in place of them all: one that finds the others, and one that calls them.
	Search bool `json:"search"`
}

// Override changes how one tool is shown and called. What is empty stays as its server has it.
type Override struct {
	Name        string `json:"name,omitempty"`
	Description string `json:"description,omitempty"`
	// A client can neither see nor send these arguments. Those in Fixed are sent with their values, and those in Hidden never.
	Fixed  map[string]jsontext.Value `json:"fixed,omitempty"`
	Hidden []string                  `json:"hidden,omitempty"`
}

// IsZero reports whether it changes nothing.
func (o Override) IsZero() bool { return o.Name == "" && o.Description == "" && len(o.decided()) == 0 }

// decided names the arguments that a client has no say in.
func (o Override) decided() []string {
	return slices.Concat(slices.Sorted(maps.Keys(o.Fixed)), o.Hidden)
}

// Equal reports whether two overrides mean the same.
func (o Override) Equal(other Override) bool {
	a, _ := json.Marshal(o) // They were checked.
	b, _ := json.Marshal(other)
	return slices.Equal(a, b)
}

// CheckName reports why name can't name a toolset.
func CheckName(name string) error {
	if name == "sse" {
		return fault.BadField("name", `A toolset can't be named "sse", since that ends the address of a server named "toolsets".`)
	}
	return tenants.CheckName("name", name)
}

// shownName is what every client accepts.
var shownName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func (s Spec) check() error {
	switch {
	case len(s.Description) > maxAboutBytes || !plaintext.IsText(s.Description):
		return fault.BadField("description", "A toolset's description is text of up to %d bytes.", maxAboutBytes)
	case s.Tools == nil:
		return fault.BadField("tools", `Name the toolset's tools, such as ["github__get_*"], or ["*"] for all.`)
	case len(s.Overrides) > maxOverrides:
		return fault.BadField("overrides", "A toolset may change up to %d tools.", maxOverrides)
	}
	if err := tenants.Tools.CheckPatterns("tools", s.Tools); err != nil {
		return err
	}
	named := map[string]string{}
	for _, tool := range slices.Sorted(maps.Keys(s.Overrides)) {
		o, field := s.Overrides[tool], fmt.Sprintf("overrides.%.200s", tool)
		if !tenants.Tools.NamesOne(tool) {
			return fault.BadField(field, `An override is for one tool, such as "github__get_issue", and %.100q is not one.`, tool)
		}
		if err := o.check(field); err != nil {
			return err
		}
		if other := named[o.Name]; o.Name != "" && other != "" {
			return fault.BadField(field+".name", "%.100q already has the name %s.", other, o.Name)
		}
		named[o.Name] = tool
	}
	return nil
}

func (o Override) check(field string) error {
	decided := o.decided()
	switch {
	case o.Name != "" && (!shownName.MatchString(o.Name) || strings.Contains(o.Name, toolname.Separator)):
		return fault.BadField(field+".name", "A tool's new name is up to 64 letters, digits, hyphens and underscores, with no two underscores together.")
	case o.Name == SearchTool || o.Name == CallTool:
		return fault.BadField(field+".name", "%s is the name of one of Bulkhead's own tools.", o.Name)
	case len(o.Description) > maxDescriptionBytes || !plaintext.IsText(o.Description):
		return fault.BadField(field+".description", "A tool's description is text of up to %d KiB.", maxDescriptionBytes>>10)
	case len(decided) > maxArguments:
		return fault.BadField(field, "Up to %d of a tool's arguments may be fixed or hidden.", maxArguments)
	}
	for i, name := range decided {
		if value, fixed := o.Fixed[name]; name == "" || !plaintext.IsText(name) || fixed && !value.IsValid() {
			return fault.BadField(field, "Each argument needs a name, and a fixed one a JSON value.")
		}
		if slices.Contains(decided[:i], name) {
			return fault.BadField(field+".hidden", "The argument %.100q is named twice. It is either fixed or hidden.", name)
		}
	}
	return nil
}

// tidy returns a copy in the one form that is stored, so that saving the same twice changes nothing.
func (s Spec) tidy() Spec {
	overrides := map[string]Override{}
	for tool, o := range s.Overrides {
		if o.Hidden = slices.Sorted(slices.Values(o.Hidden)); !o.IsZero() {
			overrides[tool] = o
		}
	}
	s.Tools, s.Overrides = append([]string{}, slices.Compact(slices.Sorted(slices.Values(s.Tools)))...), overrides
	return s
}
