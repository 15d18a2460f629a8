package plaintext

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestClean(t *testing.T) {
	if got, want := Clean("a\x00\x1b[1;31mb\r\n\t\xff🙂"), "ab\n\t\uFFFD🙂"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCutsAreBoundedText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		raw, limit := string(rapid.SliceOf(rapid.Byte()).Draw(t, "raw")), rapid.IntRange(0, 20).Draw(t, "limit")
		for _, cut := range []string{Head(raw, limit), Tail(raw, limit)} {
			if len(cut) > limit || !utf8.ValidString(cut) || strings.ContainsAny(cut, "\x00\x1b") {
				t.Fatalf("got %q", cut)
			}
		}
		text := rapid.StringOf(rapid.RuneFrom([]rune("aé漢🙂"))).Draw(t, "text")
		head, tail := Head(text, limit), Tail(text, limit)
		if !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) || min(len(head), len(tail)) <= min(len(text), limit)-utf8.UTFMax {
			t.Fatalf("got %q and %q", head, tail)
		}
	})
}
