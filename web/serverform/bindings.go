package serverform

import (
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/servers/spec"
	"bulkhead/web/forms"
)

// parseBindings reads lines such as "github env=GITHUB_TOKEN optional". Its errors
// quote nothing, since someone may have pasted a value here.
func parseBindings(text string) ([]spec.Binding, error) {
	bindings := []spec.Binding{}
	for i, line := range strings.Split(text, "\n") {
		words, err := forms.SplitWords("secrets", line)
		if err != nil {
			return nil, err
		}
		if len(words) == 0 {
			continue
		}
		b := spec.Binding{Secret: words[0]}
		places := map[string]*string{"env": &b.Env, "file": &b.File, "arg": &b.Arg}
		for _, word := range words[1:] {
			if name, value, _ := strings.Cut(word, "="); places[name] != nil && *places[name] == "" {
				*places[name] = value
			} else if b.Optional = word == "optional"; !b.Optional {
				return nil, fault.BadField("secrets", "Line %d must be a secret's name, then env=NAME, file=/path or arg=TEXT. The value itself goes on the Secrets page.", i+1)
			}
		}
		bindings = append(bindings, b)
	}
	return bindings, nil
}

// formatBindings is the inverse of parseBindings.
func formatBindings(bindings []spec.Binding) string {
	var lines []string
	for _, b := range bindings {
		words := []string{b.Secret}
		for _, place := range [][2]string{{"env=", b.Env}, {"file=", b.File}, {"arg=", b.Arg}} {
			if place[1] != "" {
				words = append(words, place[0]+place[1])
			}
		}
		if b.Optional {
			words = append(words, "optional")
		}
		lines = append(lines, forms.JoinWords(words))
	}
	return strings.Join(lines, "\n")
}
