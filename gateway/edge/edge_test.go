package edge_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"bulkhead/gateway/edge"
)

func TestOnlyATrustedProxyIsBelieved(t *testing.T) {
	for _, c := range []struct {
		peer, forwarded, client string
		keepsID                 bool
	}{
		{"10.0.0.1:5", "192.0.2.7", "192.0.2.7:0", true},
		{"10.0.0.1:5", "198.51.100.1, 192.0.2.7, 10.0.0.2", "192.0.2.7:0", true},
		{"[::ffff:10.0.0.1]:5", "[2001:db8::1]:443", "[2001:db8::1]:0", true},
		{"10.0.0.1:5", "192.0.2.7, unknown", "10.0.0.1:0", true},
		{"10.0.0.1:5", "", "10.0.0.1:0", true},
		{"192.0.2.7:5", "198.51.100.1", "192.0.2.7:5", false},
	} {
		var client string
		handler := &edge.Handler{
			Proxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")},
			Next:    http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { client = r.RemoteAddr }),
		}
		request, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil), httptest.NewRecorder()
		request.RemoteAddr, request.Header = c.peer, http.Header{"X-Forwarded-For": {c.forwarded}, "X-Request-Id": {"from-the-proxy"}}
		handler.ServeHTTP(reply, request)
		if id := reply.Header().Get("X-Request-Id"); client != c.client || id == "" || (id == "from-the-proxy") != c.keepsID {
			t.Errorf("%s for %q gave the client %s and the id %q", c.peer, c.forwarded, client, id)
		}
	}
}
