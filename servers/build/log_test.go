package build

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"bulkhead/servers/store"
)

func TestLogIsTheSameHoweverItIsWrittenAndRead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOf(rapid.SampledFrom([]string{"a", "🙂", "\n", "\x00", "\xff.", "\x1b[31m", "\r\n"})).Draw(t, "parts")
		input := []byte(strings.Join(parts, "") + "\n")
		want := strings.NewReplacer("\x00", "", "\xff", "\uFFFD", "\x1b[31m", "", "\r", "").Replace(string(input))
		log := NewLog(store.BuildRow{})
		var got string
		for next := int64(0); len(input) > 0; {
			n := rapid.IntRange(1, len(input)).Draw(t, "write")
			_, _ = log.Write(input[:n])
			chunk, _ := log.Read(next)
			input, got, next = input[n:], got+chunk.Text, chunk.Next
		}
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestLogKeepsItsEnd(t *testing.T) {
	log := NewLog(store.BuildRow{})
	line := strings.Repeat("漢", 1000) + "\n"
	for range 1000 {
		_, _ = log.Write([]byte(line))
	}
	log.Step("last")
	chunk, _ := log.Read(0)
	total := int64(1000*len(line) + len("==> last\n"))
	if len(chunk.Text) > logLimit || chunk.Next != total || chunk.Offset != total-int64(len(chunk.Text)) ||
		!utf8.ValidString(chunk.Text) || !strings.HasSuffix(chunk.Text, "==> last\n") {
		t.Errorf("%d bytes from %d to %d, of %d", len(chunk.Text), chunk.Offset, chunk.Next, total)
	}
}
