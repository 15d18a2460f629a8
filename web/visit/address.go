package visit

import (
	"net"
	"net/netip"
	"net/url"
	"strings"

	"bulkhead/views"
)

// Secure reports whether the caller used HTTPS.
func (v *Visit) Secure() bool { return v.bridge.HTTPS || v.TLS != nil }

func (v *Visit) scheme() string {
	if v.Secure() {
		return "https://"
	}
	return "http://"
}

// Origin is the main host as the caller reached it.
func (v *Visit) Origin() string { return v.scheme() + v.Host }

// MCPURLs returns a server's address under its own host name, and under this one.
func (v *Visit) MCPURLs(server string) (byHost, byPath string) {
	slug := v.Frame.Tenant.Slug
	return v.Subdomain(server+"--"+slug) + "/mcp", v.Origin() + "/mcp/" + slug + "/" + server
}

// Subdomain returns the origin of a name under the domain, on the port that the caller used.
func (v *Visit) Subdomain(label string) string {
	host := label + "." + v.Domain
	if _, port, err := net.SplitHostPort(v.Host); err == nil {
		host = net.JoinHostPort(host, port)
	}
	return v.scheme() + host
}

// Endpoint prefers the host form only where there is a sign that it resolves:
// the caller came by the domain's name, and that is not a *.localhost, which
// browsers resolve and many other programs don't.
func (v *Visit) Endpoint(server string) views.Endpoint {
	byHost, byPath := v.MCPURLs(server)
	cameByDomain := strings.EqualFold((&url.URL{Host: v.Host}).Hostname(), v.Domain)
	if cameByDomain && !strings.HasSuffix("."+v.Domain, ".localhost") {
		return views.Endpoint{Server: server, URL: byHost, OtherURL: byPath}
	}
	return views.Endpoint{Server: server, URL: byPath, OtherURL: byHost}
}

// TenantEndpoint returns the one address of all of the tenant's servers.
func (v *Visit) TenantEndpoint() views.Endpoint {
	return views.Endpoint{Server: v.Frame.Tenant.Slug, URL: v.Origin() + "/mcp/" + v.Frame.Tenant.Slug}
}

// ToolsetEndpoint returns a toolset's one address.
func (v *Visit) ToolsetEndpoint(name string) views.Endpoint {
	return views.Endpoint{Server: name, URL: v.Origin() + "/mcp/" + v.Frame.Tenant.Slug + "/toolsets/" + name}
}

// Address is the caller's.
func (v *Visit) Address() netip.Addr {
	peer, _ := netip.ParseAddrPort(v.RemoteAddr) // The zero address throttles as well as any.
	return peer.Addr()
}
