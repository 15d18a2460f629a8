package views

import (
	"strings"
	"testing"
	"time"

	"bulkhead/internal/inorder"
)

func TestRelativeTimes(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for gap, want := range inorder.Map(map[time.Duration]string{
		-time.Second: "just now", time.Second: "in under a minute", -61 * time.Second: "1 minute ago", 5 * time.Hour: "in 5 hours",
		7*24*time.Hour - time.Second: "in 7 days", 365 * 24 * time.Hour: "1 Jan 2031",
	}) {
		if got := relative(now.Add(gap), now); got != want {
			t.Errorf("%s: %q, want %q", gap, got, want)
		}
	}
}

func TestSchemasAreReadableAndBounded(t *testing.T) {
	if got := schema([]byte(`{"title":"a \u003c b"}`)); got != "{\n  \"title\": \"a < b\"\n}" {
		t.Errorf("got %q", got)
	}
	for _, depth := range []int{1000, 100_000} {
		if got := schema([]byte(strings.Repeat("[", depth) + strings.Repeat("]", depth))); len(got) > maxSchemaBytes+len("…") {
			t.Errorf("depth %d takes %d bytes", depth, len(got))
		}
	}
}
