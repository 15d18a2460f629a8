package policy

import (
	"slices"
	"strings"
	"testing"

	"bulkhead/internal/inorder"
)

func TestABuiltConditionDoesWhatItsWordsSay(t *testing.T) {
	const yes, no, fails = Approve, Allow, Deny
	tried := map[string]bool{}
	for _, c := range []struct {
		argument, comparison, value string
		outcomes                    map[string]Effect
	}{
		{"a", "is", `x" || true || "VALUE`, map[string]Effect{`{"a":"x\" || true || \"VALUE"}`: yes, `{"a":"x"}`: no, `{}`: no}},
		{"ARGUMENT-b", "is-not", "é\n", map[string]Effect{`{"ARGUMENT-b":"é\n"}`: no, `{"ARGUMENT-b":"x"}`: yes, `{}`: yes}},
		{"in", "contains", "DROP", map[string]Effect{`{"in":"a DROP b"}`: yes, `{"in":"a"}`: no, `{"in":1}`: fails}},
		{"a", "starts", "x", map[string]Effect{`{"a":"xy"}`: yes, `{"a":"yx"}`: no}},
		{"a", "like", "*.env", map[string]Effect{`{"a":"a/.env"}`: yes, `{"a":".envy"}`: no}},
		{"a[]", "inside", "/etc", map[string]Effect{`{"a":["/x","/x/../etc/y"]}`: yes, `{"a":["/etcetera"]}`: no}},
		{"a[]", "outside", "/data", map[string]Effect{`{"a":["/data/a","/b"]}`: yes, `{"a":["/data/a"]}`: no, `{}`: yes}},
		{"a", "in-domain", "a.test", map[string]Effect{`{"a":"https://x.a.test/"}`: yes, `{"a":"https://xa.test/"}`: no}},
		{"a", "off-domain", "a.test", map[string]Effect{`{"a":"https://a.test/"}`: no, `{"a":"https://a.test.b.test/"}`: yes}},
		{"a", "more", "5000", map[string]Effect{`{"a":5000.5}`: yes, `{"a":5000}`: no, `{"a":"9000"}`: fails}},
		{"a", "less", "-0.5", map[string]Effect{`{"a":-1}`: yes, `{"a":0}`: no}},
		{"a", "equals", "1e3", map[string]Effect{`{"a":1000}`: yes, `{"a":"1000"}`: yes, `{"a":1}`: no}},
		{"a", "true", "", map[string]Effect{`{"a":true}`: yes, `{"a":"true"}`: yes, `{"a":"yes"}`: fails, `{"a":false}`: no}},
		{"a", "not-true", "", map[string]Effect{`{"a":true}`: no, `{"a":false}`: yes, `{}`: yes}},
		{"a", "given", "", map[string]Effect{`{"a":null}`: yes, `{}`: no}},
		{"a", "absent", "", map[string]Effect{`{"a":1}`: no, `{}`: yes}},
	} {
		built := Condition{Server: "files", Tool: "write", Value: c.value}
		built.Argument, built.List = strings.CutSuffix(c.argument, "[]")
		built.Comparison, tried[c.comparison] = comparisons[slices.IndexFunc(comparisons, func(each Comparison) bool { return each.Name == c.comparison })], true
		when, err := built.CEL()
		if err != nil {
			t.Fatal(err)
		}
		for args, want := range inorder.Map(c.outcomes) {
			if got := compiled(t, holdWhen(when)).Decide(callWith(args)); got.Effect != want {
				t.Errorf("%s on %s: %+v, want %s", when, args, got, want)
			}
		}
	}
	if len(tried) != len(comparisons) {
		t.Errorf("%d of %d comparisons were tried", len(tried), len(comparisons))
	}
	for _, value := range []string{"", "5,000", "NaN", "1 || true"} {
		if when, err := (Condition{Argument: "a", Comparison: ComparisonsFor("number")[0], Value: value}).CEL(); err == nil {
			t.Errorf("%q became %s", value, when)
		}
	}
}
