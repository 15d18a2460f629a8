package serverform

import (
	"slices"
	"testing"
	"unicode/utf8"

	"bulkhead/servers/spec"
)

func FuzzParseRegistries(f *testing.F) {
	f.Add("npm https://a.test scope=@a secret=s\n\npypi https://b.test 'user=a b' only")
	f.Fuzz(func(t *testing.T, text string) {
		registries, err := parseRegistries(text)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		shown := buildValues(spec.Definition{Build: spec.Build{Registries: registries}})["build.registries"]
		if again, err := parseRegistries(shown); err != nil || !slices.Equal(again, registries) {
			t.Errorf("%q is shown as %q, which reads as %+v, %v", text, shown, again, err)
		}
	})
}
