package auth

import (
	"net/url"
	"strings"
	"testing"
)

func FuzzLocalPath(f *testing.F) {
	for _, seed := range []string{"/t/a?b=c", "//a.example", `/\a.example`, "/\t/a.example", "https://a.example", "/\r\nSet-Cookie: a=b"} {
		f.Add(seed)
	}
	// What browsers do to a URL before they parse it.
	lenient := strings.NewReplacer(`\`, "/", "\t", "", "\r", "", "\n", "")
	f.Fuzz(func(t *testing.T, next string) {
		path := localPath(next)
		if to, err := url.Parse(lenient.Replace(path)); strings.ContainsAny(path, "\r\n") || err == nil && (to.Host != "" || to.Scheme != "") {
			t.Fatalf("%q leaves the site", path)
		}
	})
}
