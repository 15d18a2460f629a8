package rows

import (
	"net/url"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestRowsAsPeopleTypeThem(t *testing.T) {
	form := url.Values{"name": {"kept"}, "env[0]": {" A ", "", "B", "C", "D"}, "env[1]": {"b c", " ", `" spaced "`, `say "hi"`}, "args[0]": {"", `C:\a b`, `""`}}
	Gather(form)
	if got, want := Parse(form.Get("env"), 2), [][]string{{"A", "b c"}, {"B", " spaced "}, {"C", `say "hi"`}, {"D", ""}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := Parse(form.Get("args"), 1), [][]string{{`C:\a b`}, {""}}; !reflect.DeepEqual(got, want) || len(form) != 3 {
		t.Errorf("got %q, want %q, in %v", got, want, form)
	}
}

func FuzzAnUntouchedListComesBack(f *testing.F) {
	f.Add("", "", "a\tb\r\n")
	f.Add(`"a"`, " ", "\u00a0x\x00")
	// An input drops line breaks.
	input := strings.NewReplacer("\n", "", "\r", "", "\x00", "\uFFFD")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || !utf8.ValidString(c) {
			return
		}
		list, form := [][]string{{a, b}, {c, a}}, url.Values{}
		for _, cells := range Typed(Format(list), 2) {
			form.Add("l[0]", input.Replace(cells[0]))
			form.Add("l[1]", input.Replace(cells[1]))
		}
		if Gather(form); form.Get("l") != Format(list) || !reflect.DeepEqual(Parse(form.Get("l"), 2), list) {
			t.Errorf("%q came back as %q", list, form.Get("l"))
		}
	})
}
