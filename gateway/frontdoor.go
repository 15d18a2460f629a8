package gateway

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"bulkhead/audit"
	"bulkhead/catalog"
	"bulkhead/internal/fault"
	"bulkhead/internal/rawjson"
	"bulkhead/tenants"
)

// address names a server, as a URL does. With no server, it is all of the tenant's.
type address struct{ tenant, server string }

// caller is an authenticated request's key, and where it was sent.
type caller struct {
	grant *tenants.Grant
	space *space
	// combined says that it was sent to the tenant's URL. If not, route is its server.
	combined bool
	route    catalog.Route
}

// ServeHTTP sends a request to the web handler or to a server. A Host that is
// not Bulkhead's is refused, which also stops DNS rebinding.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if g.serveResourceMetadata(w, r) {
		return
	}
	to, isMCP, err := locate(g.config.Domain, r.Host, r.URL.Path)
	if err == nil && !isMCP {
		g.config.Web.ServeHTTP(w, r)
		return
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	var from caller
	if err == nil {
		from, err = g.authorize(r, to)
	}
	if err == nil {
		err = g.serveMCP(w, r, from)
	}
	if err != nil {
		g.refuse(w, r, err)
	}
}

// locate reads a request's host and path.
func locate(domain, host, path string) (to address, isMCP bool, err error) {
	host = strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	path = strings.TrimSuffix(path, "/")
	ip, notIP := netip.ParseAddr(host)
	if host == domain || host == "localhost" || notIP == nil && ip.IsLoopback() {
		if path != "/mcp" && !strings.HasPrefix(path, "/mcp/") {
			return to, false, nil
		}
		parts := strings.Split(path, "/")
		switch {
		case slices.Contains(parts[1:], ""):
		case len(parts) == 3:
			return address{tenant: parts[2]}, true, nil
		case len(parts) == 4 || len(parts) == 5 && parts[4] == "sse":
			return address{tenant: parts[2], server: parts[3]}, true, nil
		}
		return to, false, fault.New(fault.NotFound, "not_found", "A server's address is /mcp/<tenant>/<server>, and that of them all is /mcp/<tenant>.")
	}
	label, ours := strings.CutSuffix(host, "."+domain)
	server, tenant, named := strings.Cut(label, "--")
	if !ours || !named || server == "" || strings.Contains(label, ".") {
		return to, false, fault.New(fault.Forbidden, "unknown_host", "Bulkhead does not serve the host %.255q. Its domain is %s, which --domain changes.", host, domain)
	}
	if path != "/mcp" && path != "/sse" {
		return to, false, fault.New(fault.NotFound, "not_found", "This host serves only /mcp and /sse.")
	}
	return address{tenant: tenant, server: server}, true, nil
}

func (g *Gateway) authorize(r *http.Request, to address) (caller, error) {
	// MCP's transport spec: a server must validate Origin, and answer 403.
	if origin := r.Header.Get("Origin"); origin != "" {
		if parsed, err := url.Parse(origin); err != nil || !strings.EqualFold(parsed.Host, r.Host) {
			return caller{}, fault.New(fault.Forbidden, "foreign_origin", "A page at %.255q may not call this server.", origin)
		}
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}, fault.New(fault.Unauthenticated, "missing_key", `Send an API key in the header "Authorization: Bearer bh_…", or sign in with OAuth.`)
	}
	grant, err := g.config.Issuer.Authenticate(r.Context(), strings.TrimSpace(token))
	if err != nil {
		return caller{}, err
	}
	// Neither answer depends on what another tenant has, or on what a key may not use.
	if grant.Tenant.Slug != to.tenant && to.server == "" {
		return caller{}, fault.New(fault.NotFound, "tenant_not_found", "There is no tenant named %.64q.", to.tenant)
	}
	if grant.Tenant.Slug != to.tenant {
		return caller{}, fault.New(fault.NotFound, "server_not_found", "There is no server named %.64q.", to.server)
	}
	if !grant.IsFor(to.server) {
		return caller{}, fault.New(fault.Unauthenticated, "invalid_token", "This access token is for another address.")
	}
	if to.server != "" && !grant.MayUse(to.server) {
		refusal, record := fault.New(fault.Forbidden, "server_not_allowed", "This key may not use a server named %.64q.", to.server), audit.By(grant.Key, audit.Call)
		record.Server, record.Decision, record.Outcome, record.Detail = to.server, audit.Deny, audit.Refused, refusal.Message
		g.space(grant.Tenant.ID).record(record)
		return caller{}, refusal
	}
	from := caller{grant: grant, combined: to.server == ""}
	if from.space, err = g.enter(grant); err == nil && !from.combined {
		from.route, err = g.config.Catalog.Route(grant.Tenant.ID, to.server)
	}
	return from, err
}

// refuse answers a request that reached no server.
func (g *Gateway) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if rejected, ok := err.(*rejection); ok { //nolint:errorlint // A rejection is never wrapped.
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(rejected.status)
		reply := errorReply(rejected.id, rejected.code, rejected.text)
		if rejected.data != nil {
			reply = reply.withBody(rawjson.Set(reply.failure, rejected.data, "data"))
		}
		_, _ = w.Write(reply.raw) // The caller may have left.
		return
	}
	if known := fault.From(err); known.Cause != nil && r.Context().Err() == nil {
		g.config.Log.ErrorContext(r.Context(), "An MCP request failed", "host", r.Host, "path", r.URL.Path, "error", err)
	}
	if known := fault.From(err); known.Kind == fault.Unauthenticated {
		g.challenge(w, r, known)
	}
	fault.Write(w, err)
}
