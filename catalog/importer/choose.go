package importer

import (
	"slices"
	"strings"

	"bulkhead/catalog/draft"
	"bulkhead/internal/fault"
)

// Choose keeps only the named servers, or all if none is named. It reads settings of the
// form SERVER.FIELD=VALUE, and returns them as answers by server. They travel in URLs
// and command lines, so none may be a secret.
func (r *Result) Choose(only, settings []string) (map[string]draft.Answers, error) {
	find := func(name string) int {
		return slices.IndexFunc(r.Servers, func(s Server) bool { return s.Definition.Name == name })
	}
	for _, name := range only {
		if find(name) < 0 {
			return nil, fault.BadField("only", "The file has no server that comes out as %.64q. A dry run shows the names.", name)
		}
	}
	answers := map[string]draft.Answers{}
	for _, setting := range settings {
		path, value, _ := strings.Cut(setting, "=")
		name, field, _ := strings.Cut(path, ".")
		i := find(name)
		if i < 0 || !slices.ContainsFunc(r.Servers[i].Fields, func(f draft.Field) bool { return f.Name == field && !f.Secret }) {
			return nil, fault.BadField("set", "Each setting must be SERVER.FIELD=VALUE, for a field that a dry run shows and that is not a secret. Store secrets by themselves.")
		}
		if answers[name].Values == nil {
			answers[name] = draft.Answers{Values: map[string]string{}}
		}
		answers[name].Values[field] = value
	}
	r.Servers = slices.DeleteFunc(r.Servers, func(s Server) bool { return len(only) > 0 && !slices.Contains(only, s.Definition.Name) })
	return answers, nil
}
