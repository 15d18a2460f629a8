package serverform

import (
	"bulkhead/internal/rows"
	"bulkhead/servers/spec"
	"bulkhead/web/forms"
)

func (sent Submission) pairs(name string) (map[string]string, error) {
	return forms.ParsePairs(name, sent.Values.Get(name))
}

// The cells of these rows are in the order of the columns that package views gives their lists.

func parseBindings(text string) []spec.Binding {
	bindings := []spec.Binding{}
	for _, cells := range rows.Parse(text, 5) {
		bindings = append(bindings, spec.Binding{Secret: cells[0], Env: cells[1], File: cells[2], Arg: cells[3], Optional: cells[4] != ""})
	}
	return bindings
}

func formatBindings(bindings []spec.Binding) string {
	var list [][]string
	for _, b := range bindings {
		list = append(list, []string{b.Secret, b.Env, b.File, b.Arg, forms.Checkbox(b.Optional)})
	}
	return rows.Format(list)
}

func parseRegistries(text string) (registries []spec.Registry) {
	for _, cells := range rows.Parse(text, 6) {
		registries = append(registries, spec.Registry{URL: cells[0], Type: cells[1], Scope: cells[2], Secret: cells[3], User: cells[4], Only: cells[5] != ""})
	}
	return registries
}

func formatRegistries(registries []spec.Registry) string {
	var list [][]string
	for _, r := range registries {
		list = append(list, []string{r.URL, r.Type, r.Scope, r.Secret, r.User, forms.Checkbox(r.Only)})
	}
	return rows.Format(list)
}
