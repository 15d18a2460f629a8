package gateway

import (
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

func FuzzOnlyOurHostsAreServed(f *testing.F) {
	for _, host := range []string{"b.test", "B.Test.:443", "s--t.b.test", "[::1]:80", "s--t.x.b.test", "b.test.evil.test", "evilb.test", "--.b.test", "127.0.0.1.evil.test"} {
		f.Add(host, "/mcp")
		f.Add(host, "/mcp/t/s/sse/")
	}
	f.Add("localhost", "/t/acme")
	f.Fuzz(func(t *testing.T, host, path string) {
		to, isMCP, err := locate("b.test", host, path)
		name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
		ip, _ := netip.ParseAddr(name)
		switch main := name == "b.test" || name == "localhost" || ip.IsLoopback(); {
		case err != nil:
		case !main && (!isMCP || name != to.server+"--"+to.tenant+".b.test" || to.server == ""):
			t.Fatalf("the host %q was served as %+v", host, to)
		case main && isMCP && (to.tenant == "" || !strings.HasPrefix(path, strings.TrimSuffix("/mcp/"+to.tenant+"/"+to.server, "/"))):
			t.Fatalf("the path %q was served as %+v", path, to)
		}
	})
}
