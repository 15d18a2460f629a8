package tail

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestBufferKeepsTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 16).Draw(t, "limit")
		b := New(limit)
		var all []byte
		for _, p := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 24)).Draw(t, "writes") {
			_, _, changed := b.Since(0)
			_, _ = b.Write(p)
			<-changed
			all = append(all, p...)
		}
		offset := rapid.IntRange(0, len(all)).Draw(t, "offset")
		kept, next, _ := b.Since(int64(offset))
		if want := all[max(offset, len(all)-limit):]; !bytes.Equal(kept, want) || next != int64(len(all)) {
			t.Fatalf("got %q up to %d, want %q up to %d", kept, next, want, len(all))
		}
		if text := b.String(); !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			t.Fatalf("%q is not text", text)
		}
	})
}
