// Package edge is what every request passes first: it gets an id and its client's
// true address, and is counted, traced and logged.
//
// It believes X-Forwarded-For and X-Request-Id only from a trusted proxy. It never
// logs or traces a query, a body or a credential.
package edge

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"bulkhead/internal/plaintext"
	"bulkhead/internal/requestid"
)

// Handler wraps Next. The other fields are optional.
type Handler struct {
	Next    http.Handler
	Proxies []netip.Prefix
	// HSTS tells browsers to use only TLS for the host and those under it.
	HSTS bool
	// Count is told the status of each reply.
	Count  func(status int)
	Tracer trace.Tracer
	// Log gets a line for each request.
	Log *slog.Logger
}

var (
	proxyID = regexp.MustCompile(`^[A-Za-z0-9._-]{8,64}$`)
	methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions}
)

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, client := h.identify(r)
	w.Header().Set(requestid.Header, id)
	if h.HSTS {
		w.Header().Set("Strict-Transport-Security", "max-age=31536000; includeSubDomains")
	}
	ctx, began, reply := requestid.With(r.Context(), id), time.Now(), &recorder{ResponseWriter: w}
	var span trace.Span
	if h.Tracer != nil {
		name := "HTTP"
		if slices.Contains(methods, r.Method) {
			name = r.Method
		}
		ctx, span = h.Tracer.Start(propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(r.Header)), name, trace.WithSpanKind(trace.SpanKindServer), trace.WithAttributes(
			attribute.String("http.request.method", name), attribute.String("server.address", short(r.Host)), attribute.String("url.path", short(r.URL.Path)),
			attribute.String("client.address", hostOf(client)), attribute.String("bulkhead.request_id", id)))
	}
	defer func() { // A stream that is cut ends in a panic.
		status := cmp.Or(reply.status, http.StatusOK)
		if h.Count != nil {
			h.Count(status)
		}
		if span != nil {
			if span.SetAttributes(attribute.Int("http.response.status_code", status)); status >= http.StatusInternalServerError {
				span.SetStatus(codes.Error, "")
			}
			span.End()
		}
		if h.Log != nil {
			h.Log.InfoContext(ctx, "request", "method", short(r.Method), "host", short(r.Host), "path", short(r.URL.Path),
				"status", status, "client", hostOf(client), "ms", float64(time.Since(began).Microseconds())/1000)
		}
	}()
	inner := r.WithContext(ctx)
	inner.RemoteAddr = client
	h.Next.ServeHTTP(reply, inner)
}

func short(text string) string { return plaintext.Head(text, 255) }

func hostOf(address string) string {
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr().String()
}

// identify returns a request's id, and its client as ADDRESS:PORT.
func (h *Handler) identify(r *http.Request) (id, client string) {
	client = r.RemoteAddr
	if peer, _ := netip.ParseAddrPort(client); h.trusts(peer.Addr()) {
		client = netip.AddrPortFrom(h.forwardedFor(r, peer.Addr()), 0).String()
		if id = r.Header.Get(requestid.Header); proxyID.MatchString(id) {
			return id, client
		}
	}
	return fmt.Sprintf("%016x", rand.Uint64()), client
}

// forwardedFor reads from the right, since each proxy appends its peer: whatever is
// left of the first stranger, that stranger wrote.
func (h *Handler) forwardedFor(r *http.Request, client netip.Addr) netip.Addr {
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		hop = strings.TrimSpace(hop)
		address, err := netip.ParseAddr(hop)
		if err != nil {
			withPort, err := netip.ParseAddrPort(hop)
			if err != nil {
				break
			}
			address = withPort.Addr()
		}
		if client = address.Unmap().WithZone(""); !h.trusts(client) {
			break
		}
	}
	return client
}

func (h *Handler) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(h.Proxies, func(p netip.Prefix) bool { return p.Contains(address.Unmap()) })
}

// recorder notes a reply's status. Flushing, deadlines and hijacking go through Unwrap.
type recorder struct {
	http.ResponseWriter
	status int
}

func (r *recorder) WriteHeader(status int) {
	if r.status < http.StatusOK {
		r.status = status
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
