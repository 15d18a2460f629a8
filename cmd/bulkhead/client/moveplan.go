package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"

	"bulkhead/catalog/discover"
	"bulkhead/catalog/draft"
	"bulkhead/servers/inventory"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// hosting is one server in Bulkhead, for the entries that describe the same one.
type hosting struct {
	name    string
	entries []discover.Server
	// values fill in its fields, and same is equal for equal entries, secrets included.
	values map[string]string
	same   draft.Plan
	exists bool
	failed error
}

func (h *hosting) secretsFromFile() (names []string) {
	for _, field := range h.entries[0].Import.Fields {
		if field.Found {
			names = append(names, draft.SecretName(h.name, field.Name))
		}
	}
	return names
}

// planMove prints what would become of each entry.
func (d *discovery) planMove(ctx context.Context, out io.Writer, found []discover.Server) (plan []*hosting, err error) {
	if err := d.checkNames(found); err != nil {
		return nil, err
	}
	var has tenantHas
	if has.servers, err = all[spec.Definition](ctx, d.api, "/servers"); err != nil {
		return nil, err
	}
	if has.secrets, err = all[struct{ Name string }](ctx, d.api, "/secrets"); err != nil {
		return nil, err
	}
	for _, name := range d.reuse {
		if !slices.ContainsFunc(has.servers, func(def spec.Definition) bool { return def.Name == name }) {
			return nil, fmt.Errorf("--reuse names %q, and the tenant has no such server", name)
		}
	}
	for _, s := range found {
		if s.Runs == inventory.RunsInBulkhead || len(d.only) > 0 && !slices.Contains(d.only, s.Name) {
			continue
		}
		h, stays := d.hostingOf(s)
		if stays == "" {
			if i := slices.IndexFunc(plan, func(other *hosting) bool { return reflect.DeepEqual(other.same, h.same) }); i >= 0 {
				plan[i].entries = append(plan[i].entries, s)
				say(out, "%s of %s becomes %s too.", s.Name, s.File, plan[i].name)
				continue
			}
			stays = has.name(h, plan, d.reuse)
		}
		if stays != "" {
			say(out, "%s of %s stays. %s", s.Name, s.File, stays)
			continue
		}
		plan = append(plan, h)
		say(out, "%s of %s becomes the %s server %s, from %s.", s.Name, s.File, map[bool]string{true: "existing", false: "new"}[h.exists], h.name, s.Package.Spec())
		for _, warning := range h.warnings() {
			say(out, "    %s", warning)
		}
	}
	return plan, nil
}

func (h *hosting) warnings() []string {
	if h.exists {
		return nil
	}
	imported := h.entries[0].Import
	warnings := slices.Clone(imported.Warnings)
	for _, secret := range h.same.Secrets {
		if secret.Spec.Expose {
			warnings = append(warnings, fmt.Sprintf("It can read the secret %s, whose hosts are not known.", draft.SecretName(h.name, secret.Field)))
		}
	}
	return warnings
}

// checkNames finds a mistyped --only or --set.
func (d *discovery) checkNames(found []discover.Server) error {
	for _, name := range d.only {
		if !slices.ContainsFunc(found, func(s discover.Server) bool { return s.Name == name }) {
			return fmt.Errorf("no client has a server named %q", name)
		}
	}
	for _, setting := range d.settings {
		if !slices.ContainsFunc(found, func(s discover.Server) bool { return len(valuesFor(s, []string{setting})) > 0 }) {
			return fmt.Errorf("--set takes SERVER.FIELD=VALUE, and %q is no field, or is a secret", strings.SplitN(setting, "=", 2)[0])
		}
	}
	return nil
}

func valuesFor(s discover.Server, settings []string) map[string]string {
	values := map[string]string{}
	for _, field := range s.Import.Fields {
		for _, setting := range settings {
			if value, ok := strings.CutPrefix(setting, s.Name+"."+field.Name+"="); ok && !field.Secret {
				values[field.Name] = value
			}
		}
	}
	return values
}

// hostingOf returns one that has no name yet, or why the entry stays.
func (d *discovery) hostingOf(s discover.Server) (h *hosting, stays string) {
	if s.Caution != "" && len(d.only) == 0 {
		stays = fmt.Sprintf("%s To move it anyway, pass --only %q.", s.Caution, s.Name)
	}
	if stays = cmp.Or(s.Stays, stays); stays != "" {
		return nil, stays
	}
	h = &hosting{entries: []discover.Server{s}, values: valuesFor(s, d.settings)}
	for _, field := range s.Import.Fields {
		if field.Required && !field.Secret && cmp.Or(h.values[field.Name], field.Default) == "" {
			return nil, fmt.Sprintf("It needs a value: pass --set %q.", s.Name+"."+field.Name+"=VALUE")
		}
	}
	var err error
	if h.same, err = s.Import.Fill(draft.Answers{Name: "same", Values: h.values}); err != nil {
		return nil, err.Error()
	}
	return h, ""
}

// tenantHas is what a new server's name must not run into.
type tenantHas struct {
	servers []spec.Definition
	secrets []struct{ Name string }
}

func (t tenantHas) secret(name string) bool {
	return slices.Contains(t.secrets, struct{ Name string }{name})
}

// name gives h a name, or says why it stays. A stored secret may be a colleague's, and its value can't
// be compared. So a server or a secret that exists never stands in for a file's value unasked.
func (t tenantHas) name(h *hosting, plan []*hosting, reuse []string) (stays string) {
	imported := h.entries[0].Import
	base := imported.Definition.Name
	for n, suffix := 2, ""; ; n, suffix = n+1, fmt.Sprint("-", n) {
		h.name = strings.TrimRight(base[:min(len(base), tenants.MaxServerNameLength-len(suffix))], "-") + suffix
		i := slices.IndexFunc(t.servers, func(def spec.Definition) bool { return def.Name == h.name })
		if slices.ContainsFunc(plan, func(other *hosting) bool { return other.name == h.name }) {
			continue
		}
		if h.exists = i >= 0 && (slices.Contains(reuse, h.name) || startsAlike(t.servers[i], h.same.Definition)); h.exists {
			return ""
		}
		if i < 0 && !slices.ContainsFunc(h.secretsFromFile(), t.secret) {
			break
		}
	}
	for _, field := range imported.Fields {
		if name := draft.SecretName(h.name, field.Name); field.Secret && field.Required && !field.Found && !t.secret(name) {
			return fmt.Sprintf("Its file has no value for %s. Store that first: bulkhead secrets set %s --hosts HOST:PORT", field.Name, name)
		}
	}
	return ""
}

func startsAlike(a, b spec.Definition) bool {
	return len(a.Secrets)+len(b.Secrets) == 0 && string(encode(a.Source)) == string(encode(b.Source)) && slices.Equal(a.Args, b.Args) && maps.Equal(a.Env, b.Env)
}
