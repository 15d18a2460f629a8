// Package preview serves <port>-<sandbox>.<domain>: any HTTP, event stream or WebSocket
// of a sandbox, unbuffered.
//
// Its security contract:
//   - Nothing reaches a guest without a key that may preview, or a token for that
//     sandbox and port. A connection ends when either does.
//   - No credential of Bulkhead's reaches a guest.
//   - A guest's reply sets cookies for its own host alone. Cookies that a script on
//     another host set for the whole domain are not passed on from a browser.
//   - A guest's scripts run only where browsers keep them from setting the dashboard's cookies.
//   - A browser's cookie opens a preview only to its own pages and to navigation.
//   - On the main host, where programs reach it by a path, a guest's reply is never a page.
package preview

import (
	"context"
	"html"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"bulkhead/internal/fault"
	"bulkhead/tenants"
)

// maxInFlight bounds the requests and streams to one sandbox.
const maxInFlight = 256

// Dialer connects to a target for a tenant. grant is nil for a signed URL. The
// sandbox stays awake until ctx ends.
type Dialer func(ctx context.Context, tenantID string, grant *tenants.Grant, to Target) (net.Conn, error)

// Config is what a Handler needs.
type Config struct {
	Domain string
	// HTTPS says that a proxy in front ends TLS for every request.
	HTTPS        bool
	Signer       *Signer
	Authenticate func(ctx context.Context, bearer string) (*tenants.Grant, error)
	// OpenLink returns the tenant of a signed URL that still works, and a channel that is
	// closed when it has to be asked again.
	OpenLink func(ctx context.Context, id string) (tenantID string, changed <-chan struct{}, err error)
	Dial     Dialer
	// Next serves every other host.
	Next http.Handler
	Log  *slog.Logger
}

// Handler is safe for concurrent use.
type Handler struct {
	Config

	mu       sync.Mutex
	inFlight map[[2]string]int // by tenant and sandbox
}

// New returns a handler for Bulkhead's listener.
func New(config Config) *Handler { return &Handler{Config: config, inFlight: map[[2]string]int{}} }

// A server's label starts with a letter, so it is never one of these.
var label = regexp.MustCompile(`^([1-9][0-9]{0,4})-([a-z0-9]{1,40})$`)

func parseLabel(text string) (Target, bool) {
	parts := label.FindStringSubmatch(text)
	if parts == nil {
		return Target{}, false
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	return Target{parts[2], uint16(port)}, err == nil
}

func locateByHost(domain, host string) (Target, bool) {
	if host == "" || host[0] < '1' || host[0] > '9' {
		return Target{}, false
	}
	first, ours := strings.CutSuffix(strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), "."), "."+domain)
	if !ours {
		return Target{}, false
	}
	return parseLabel(first)
}

// Locate returns the target of a request for a preview.
func Locate(domain string, r *http.Request) (Target, bool) {
	to, found := locateByHost(domain, r.Host)
	if !found {
		to, _, found = locateByPath(domain, r.URL)
	}
	return to, found
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	to, byHost := locateByHost(h.Domain, r.Host)
	var prefix string
	if !byHost {
		inPath, inGuest, byPath := locateByPath(h.Domain, r.URL)
		if !byPath {
			h.Next.ServeHTTP(w, r)
			return
		}
		r = r.Clone(r.Context())
		to, prefix, r.URL = inPath, PathPrefix+inPath.Label(), inGuest
		r.Header.Del("Cookie") // They are the main host's.
	}
	v := &visit{Handler: h, to: to, origin: "http://" + r.Host, prefix: prefix}
	if h.HTTPS || r.TLS != nil {
		v.origin = "https://" + r.Host
	}
	if !byHost && fromBrowser(r) {
		v.sendToOwnHost(w, r)
	} else if err := v.serve(w, r); err != nil {
		h.refuse(w, r, err)
	}
}

func (h *Handler) admit(tenantID, sandbox string) (release func(), err error) {
	key := [2]string{tenantID, sandbox}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inFlight[key] >= maxInFlight {
		return nil, fault.New(fault.Throttled, "too_many_connections", "This sandbox has %d previews in progress, which is its limit.", maxInFlight)
	}
	h.inFlight[key]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.inFlight[key]--; h.inFlight[key] == 0 {
			delete(h.inFlight, key)
		}
	}, nil
}

// refuse answers with a page for a browser, and a problem document for others.
func (h *Handler) refuse(w http.ResponseWriter, r *http.Request, err error) {
	known := fault.From(err)
	if known.Kind == fault.Internal && r.Context().Err() == nil {
		h.Log.ErrorContext(r.Context(), "A preview failed", "host", r.Host, "error", err)
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !isPage(r) {
		fault.Write(w, err)
		return
	}
	problem := known.Problem()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.WriteHeader(problem.Status)
	_, _ = io.WriteString(w, strings.NewReplacer("TITLE", html.EscapeString(problem.Title), "DETAIL", html.EscapeString(problem.Detail)).Replace(page))
}

func isPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

const page = `<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>TITLE · Bulkhead</title>
<style>:root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;max-width:32rem;margin:15vh auto;padding:0 1rem;overflow-wrap:anywhere}h1{font-size:20px}</style>
<main><h1>This preview can't be shown</h1><p>DETAIL</p></main></html>
`
