package preview

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"bulkhead/internal/inorder"
)

func TestOnlyTheGuestsOwnURLsGetTheToken(t *testing.T) {
	v := &visit{to: Target{"sb1", 80}, origin: "https://80-sb1.example.com", token: "T"}
	for given, want := range inorder.Map(map[string]string{
		"/messages?id=1":        "/messages?id=1&bulkhead_token=T",
		"http://127.0.0.1:80/a": "https://80-sb1.example.com/a?bulkhead_token=T",
		"http://localhost:81/":  "", "https://elsewhere.test/": "", "//elsewhere.test": "", "///elsewhere.test": "", `/\elsewhere.test`: "", " //elsewhere.test": "", "https:elsewhere.test": "",
	}) {
		if want == "" {
			want = given
		}
		if got := v.outside(given); got != want {
			t.Errorf("%q became %q, want %q", given, got, want)
		}
	}
}

func FuzzAnEventStreamChangesOnlyInItsEndpoint(f *testing.F) {
	for _, seed := range []string{"event: endpoint\r\ndata: /m\r\n\r\ndata: /n\n\n", ": hi\n\ndata: /m\n\nevent: endpoint\ndata: /n\n", strings.Repeat("x", 3*maxEndpointBytes), "data"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		rewritten := 0
		reader := &endpointReader{lines: bufio.NewReaderSize(iotest.OneByteReader(strings.NewReader(stream)), maxEndpointBytes), rewrite: func(s string) string { rewritten++; return s }}
		got, err := io.ReadAll(iotest.HalfReader(reader))
		bare := strings.NewReplacer("\r", "", "\n", "", " ", "").Replace
		if err != nil || rewritten > 1 || rewritten == 0 && string(got) != stream || !strings.Contains(stream, "endpoint") && rewritten > 0 || len(bare(string(got))) > len(bare(stream))+1 {
			t.Fatalf("%q became %q, with %d rewrites: %v", stream, got, rewritten, err)
		}
	})
}

func FuzzATokenOpensOneTarget(f *testing.F) {
	signer, to := &Signer{[]byte("a key")}, Target{"sb1", 80}
	good := signer.Sign("tenant", to, time.Now().Add(time.Hour))
	for _, host := range []string{"80-sb1.example.com", "80-SB1.example.com.:443", "080-sb1.example.com", "65616-sb1.example.com", "8-0sb1.example.com", "80-sb1.example.com.test"} {
		f.Add(host, "a=1&bulkhead_token="+good+"/path?b=2")
	}
	f.Add("80-sb1.example.com", "bulkhead_token=other"+strings.TrimPrefix(good, "tenant"))
	f.Fuzz(func(t *testing.T, host, query string) {
		found, ours := locateByHost("example.com", host)
		if ours && !strings.Contains(strings.ToLower(host), found.Label()+".example.com") {
			t.Fatalf("%q was taken for %v", host, found)
		}
		token := takeToken(&url.URL{Path: "/", RawQuery: query})
		if _, _, err := signer.check(token, found); (err == nil) != (token == good && found == to) {
			t.Fatalf("%q at %q: %v", token, host, err)
		}
	})
}

func FuzzAHostNamesOneTarget(f *testing.F) {
	for _, host := range []string{"80-sb1.b.test", "65536-sb1.b.test", "080-sb1.b.test:443", "80-sb1.x.b.test", "80-SB1.b.test.", "80-sb1.b.test.evil.test"} {
		f.Add(host)
	}
	f.Fuzz(func(t *testing.T, host string) {
		to, ok := locateByHost("b.test", host)
		rest, same := strings.CutPrefix(strings.ToLower(host), fmt.Sprintf("%d-%s.b.test", to.Port, to.Sandbox))
		if ok && (!same || to.Port == 0 || strings.Trim(rest, ".:0123456789") != "") {
			t.Fatalf("%q was taken for %+v", host, to)
		}
	})
}

func TestScriptsRunOnlyWhereTheDashboardsCookiesAreSafe(t *testing.T) {
	for origin, runs := range inorder.Map(map[string]bool{"http://80-sb1.bulkhead.localhost": true, "https://80-sb1.example.com": true, "http://80-sb1.example.com": false, "http://80-sb1.localhost.example.com": false}) {
		_, domain, _ := strings.Cut(origin, ".")
		v := &visit{Handler: New(Config{Domain: domain}), to: Target{"sb1", 80}, origin: origin}
		reply := &http.Response{Header: http.Header{"Content-Security-Policy": {"sandbox allow-scripts"}}}
		if err := v.rewriteResponse(reply); err != nil {
			t.Fatal(err)
		}
		policies := reply.Header.Values("Content-Security-Policy")
		if stopped := slices.ContainsFunc(policies, func(p string) bool { return strings.HasPrefix(p, "sandbox") && !strings.Contains(p, "allow-scripts") }); stopped == runs {
			t.Errorf("%s has the policies %q", origin, policies)
		}
	}
}
