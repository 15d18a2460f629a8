package dashboard

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
	"bulkhead/views"
	"bulkhead/web/api"
	"bulkhead/web/forms"
	"bulkhead/web/visit"
)

// keyInputs are those of the forms that create and edit a key.
var keyInputs = append(slices.Collect(maps.Keys(keyValues(tenants.Key{}))), "role")

// readKeyForm makes each list of ticks one value, as keyValues has it.
func readKeyForm(v *visit.Visit) (url.Values, error) {
	values, err := v.ReadFormUpTo(visit.MediumBodyBytes)
	for _, name := range []string{"servers", "scopes"} {
		if values.Has(name) {
			values.Set(name, strings.Join(slices.Sorted(slices.Values(values[name])), " "))
		}
	}
	if values.Has("tools") {
		values.Set("tools", strings.Join(slices.Compact(slices.Sorted(slices.Values(append(forms.PatternLines(values.Get("tools")), values["picked"]...)))), "\n"))
	}
	return values, err
}

// keyValues is a stored key as its form opens.
func keyValues(key tenants.Key) map[string]string {
	var scopes []string
	for _, scope := range key.Scopes {
		scopes = append(scopes, string(scope))
	}
	values := map[string]string{
		"name": key.Name, "days": views.KeepExpiry, "scope": "all", "servers": strings.Join(key.Servers, " "), "access": "all", "read_only": "", "toolset": key.Toolset,
		"tools": "", "prompts": "", "resources": "", "scopes": strings.Join(scopes, " "), "acts_for": "any", "subjects": strings.Join(key.Subjects, "\n"), "connect_url": key.ConnectURL,
	}
	if key.Servers != nil {
		values["scope"] = "some"
	}
	if key.Subjects != nil {
		values["acts_for"] = "some"
	}
	if key.Tools != nil || key.Prompts != nil || key.Resources != nil {
		values["access"], values["read_only"] = "some", forms.Checkbox(key.ReadOnly)
		for name, patterns := range map[string][]string{"tools": key.Tools, "prompts": key.Prompts, "resources": key.Resources} {
			if values[name] = strings.Join(patterns, "\n"); patterns == nil {
				values[name] = "*"
			}
		}
	} else if key.ReadOnly {
		values["access"] = "read-only"
	}
	return values
}

// applyKeyForm sets the parts of spec whose inputs differ from stored, which is nil for a new key.
// So an edit keeps what the API can say and the form can't.
func applyKeyForm(spec *tenants.KeySpec, values url.Values, stored map[string]string) error {
	edited := func(names ...string) bool {
		return stored == nil || slices.ContainsFunc(names, func(name string) bool {
			return views.Digest(name, values.Get(name)) != views.Digest(name, stored[name])
		})
	}
	spec.Name = values.Get("name")
	if values.Get("days") == "never" {
		spec.ExpiresAt = nil
	} else if edited("days") {
		days, err := strconv.ParseUint(values.Get("days"), 10, 16)
		if err != nil {
			return fault.BadField("days", "Choose when the key expires.")
		}
		spec.ExpiresAt = new(time.Now().AddDate(0, 0, int(days)))
	}
	// The form hides the rest from an admin key.
	if spec.Role == tenants.RoleAdmin {
		return nil
	}
	spec.Scopes, spec.Toolset = nil, values.Get("toolset")
	for scope := range strings.FieldsSeq(values.Get("scopes")) {
		spec.Scopes = append(spec.Scopes, tenants.Ability(scope))
	}
	if spec.Person == nil {
		if spec.ConnectURL, spec.Subjects = strings.TrimSpace(values.Get("connect_url")), nil; values.Get("acts_for") == "some" {
			spec.Subjects = api.OrEmpty(forms.PatternLines(values.Get("subjects")))
		}
	}
	if edited("scope", "servers") {
		if spec.Servers = nil; values.Get("scope") == "some" {
			if spec.Servers = strings.Fields(values.Get("servers")); len(spec.Servers) == 0 {
				return fault.BadField("scope", "Choose at least one server.")
			}
		}
	}
	if values.Get("access") != "some" {
		spec.Tools, spec.Prompts, spec.Resources, spec.ReadOnly = nil, nil, nil, values.Get("access") == "read-only"
		return nil
	}
	spec.ReadOnly = values.Get("read_only") != ""
	for name, patterns := range map[string]*[]string{"tools": &spec.Tools, "prompts": &spec.Prompts, "resources": &spec.Resources} {
		if edited("access", name) {
			*patterns = api.OrEmpty(forms.PatternLines(values.Get(name)))
		}
	}
	if edited("access", "tools", "prompts", "resources") && strings.TrimSpace(values.Get("tools")+values.Get("prompts")+values.Get("resources")) == "" {
		return fault.BadField("tools", "Pick at least one tool, or name a tool, a prompt or a resource.")
	}
	return nil
}
