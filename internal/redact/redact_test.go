package redact

import (
	"encoding/base64"
	"flag"
	"net/url"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line may choose another.
	os.Exit(m.Run())
}

func TestAStreamGivesTheSameHoweverItIsCut(t *testing.T) {
	letters := rapid.SampledFrom([]rune("ab"))
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		values := rapid.SliceOfN(rapid.StringOfN(letters, 1, 6, -1), 1, 3).Draw(t, "values")
		for _, value := range values {
			set.AddExact(value, "#")
		}
		pieces := rapid.SliceOf(rapid.StringOfN(letters, 0, 5, -1)).Draw(t, "pieces")
		stream, out := Stream{Set: &set}, []byte{}
		for _, piece := range pieces {
			out = stream.Append(out, []byte(piece), false)
		}
		got := string(stream.Append(out, nil, true))
		if want := set.String(strings.Join(pieces, "")); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		for _, value := range values {
			if strings.Contains(got, value) {
				t.Fatalf("%q is left in %q", value, got)
			}
		}
	})
}

func TestForms(t *testing.T) {
	const value = `k/ey+"<0123456789 abcdef=`
	var set Set
	set.Add(value, "PLACEHOLDER_")
	for _, form := range []string{value, url.QueryEscape(value), url.PathEscape(value), `k\/ey+\"<0123456789 abcdef=`, `k/ey+\"\u003c0123456789 abcdef=`} {
		if got := set.String("(" + form + ")"); got != "(PLACEHOLDER_)" {
			t.Errorf("%s became %s", form, got)
		}
	}
	for _, user := range []string{"", "u:", "us:", "use:"} {
		got, err := base64.StdEncoding.DecodeString(set.String(base64.StdEncoding.EncodeToString([]byte(user + value))))
		if err != nil || strings.Contains(string(got), "0123") || !strings.Contains(string(got), "PLACEHOLDER_") {
			t.Errorf("after %q, base64 became %q: %v", user, got, err)
		}
	}
}

func TestLogs(t *testing.T) {
	var set Set
	set.AddWithParts("postgres://app:p%40ss-word@db.test/app", "*")
	set.AddWithParts(`{"private_key": "-----BEGIN\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END"}`, "*")
	for text, want := range inorder.Map(map[string]string{
		"postgres://app:p%40ss-word@db.test/app failed": "* failed",
		"bad password p@ss-word":                        "bad password *",
		"key:\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n":      "key:\n*\n",
		"ss-word@db.test/app was cut":                   " was cut",
		"being written: postgres://app:p%40s":           "being written: ",
		"nothing secret, stop":                          "nothing secret, stop",
	}) {
		if got := set.Excerpt(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
