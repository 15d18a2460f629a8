package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyPagesOfOurOwnHostsAreRedirected(t *testing.T) {
	for _, c := range []struct{ method, url, key, want string }{
		{http.MethodGet, "http://mcp.test/t/a%2Fb?x=1", "", "https://mcp.test:8443/t/a%2Fb?x=1"},
		{http.MethodGet, "http://80-sb.MCP.test:80/", "", "https://80-sb.mcp.test:8443/"},
		{http.MethodGet, "http://other.test//other.test", "", "https://mcp.test:8443//other.test"},
		{http.MethodGet, "http://mcp.test/api/v1/servers", "Bearer bh_key", ""},
		{http.MethodPost, "http://mcp.test/sign-in", "", ""},
	} {
		request, reply := httptest.NewRequestWithContext(t.Context(), c.method, c.url, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", c.key)
		redirector("mcp.test", 8443).ServeHTTP(reply, request)
		if got := reply.Header().Get("Location"); got != c.want || (reply.Code == http.StatusBadRequest) != (c.want == "") {
			t.Errorf("%s %s gave %d %q", c.method, c.url, reply.Code, got)
		}
	}
}
