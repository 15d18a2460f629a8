package toolname

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestQualifiedNamesAreValidAndDistinct(t *testing.T) {
	valid := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	servers := rapid.SampledFrom([]string{"a", "a-b", strings.Repeat("s", 37)})
	names := rapid.OneOf(rapid.StringMatching(`[ab_. 🙂-]{1,3}`), rapid.StringMatching(`x{50,70}[ab]`))
	rapid.Check(t, func(t *rapid.T) {
		server, name := servers.Draw(t, "server"), names.Draw(t, "name")
		qualified := Qualify(server, name)
		owner, rest, _ := strings.Cut(qualified, Separator)
		if !valid.MatchString(qualified) || owner != server {
			t.Fatalf("%q of %q became %q", name, server, qualified)
		}
		// A server might name one tool as another is listed.
		for _, other := range []string{names.Draw(t, "other"), rest} {
			if other != name && Qualify(server, other) == qualified {
				t.Fatalf("%q and %q both became %q", name, other, qualified)
			}
		}
	})
}
