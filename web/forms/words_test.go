package forms

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestWordsAndPairsAsPeopleTypeThem(t *testing.T) {
	words, err := SplitWords("args", "--dir 'C:\\a b'\n --name=\"x y\" $HOME ''")
	if !slices.Equal(words, []string{"--dir", `C:\a b`, "--name=x y", "$HOME", ""}) {
		t.Errorf("words: %q, %v", words, err)
	}
	env, err := ParsePairs("env", "A\tb c\nB\t\"x\"\nC\ta=b")
	if !maps.Equal(env, map[string]string{"A": "b c", "B": "x", "C": "a=b"}) {
		t.Errorf("env: %q, %v", env, err)
	}
	for _, bad := range []string{"A\t1\n\tvalue", "A\t1\nA\t2"} {
		if _, err := ParsePairs("env", bad); err == nil || !strings.Contains(err.Error(), "Row 2") {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func FuzzSplitWords(f *testing.F) {
	for _, seed := range []string{`a 'b c' "d\n"`, `"\`, "'", "\xff \"\\xff\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		words, err := SplitWords("args", line)
		if again, againErr := SplitWords("args", JoinWords(words)); err == nil && !slices.Equal(again, words) {
			t.Fatalf("%q became %q, %v", words, again, againErr)
		}
	})
}
