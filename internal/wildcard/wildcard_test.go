package wildcard

import (
	"flag"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMatchAgreesWithRegexp(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	rapid.Check(t, func(t *rapid.T) {
		pattern, text := rapid.StringMatching(`[ab.*]{0,6}`).Draw(t, "pattern"), rapid.StringMatching(`[ab.]{0,6}`).Draw(t, "text")
		want := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(text)
		if Match(pattern, text) != want {
			t.Fatalf("Match(%q, %q) is not %v", pattern, text, want)
		}
	})
}
