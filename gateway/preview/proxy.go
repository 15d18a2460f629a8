package preview

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"bulkhead/internal/fault"
)

const (
	maxHeaderBytes = 256 << 10
	// maxEndpointBytes is how far into an event stream its endpoint is looked for.
	maxEndpointBytes = 8 << 10
)

// A guest's failures are its user's to see, not the operator's.
var silence = log.New(io.Discard, "", 0)

// masker is a connection to a sandbox that holds secrets.
type masker interface {
	Mask(http.RoundTripper) http.RoundTripper
}

// local is the Host that the guest sees, since many servers accept no other.
func (v *visit) local() string { return fmt.Sprint("localhost:", v.to.Port) }

func (v *visit) proxy(w http.ResponseWriter, r *http.Request) (failure error) {
	// Dialling first keeps a closed port apart from a bad answer.
	conn, err := v.Dial(r.Context(), v.tenantID, v.grant, v.to)
	if err != nil && fault.From(err).Code == "refused_by_sandbox" {
		return fault.New(fault.BadGateway, "port_closed", "Nothing is listening on port %d of the sandbox %s. Start the server there, and try again.", v.to.Port, v.to.Sandbox)
	}
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 has it anyway.
	var transport http.RoundTripper = &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	if secretive, ok := conn.(masker); ok {
		transport = secretive.Mask(transport)
	}
	(&httputil.ReverseProxy{
		Transport: transport,
		Rewrite:   v.rewriteRequest, ModifyResponse: v.rewriteResponse, FlushInterval: -1, ErrorLog: silence,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {
			failure = fault.New(fault.BadGateway, "bad_answer", "Port %d of the sandbox %s hung up, does not speak HTTP, or answers in a form that can't be searched for its secrets.", v.to.Port, v.to.Sandbox)
		},
	}).ServeHTTP(finalOnly{w}, r)
	return failure
}

// finalOnly drops a guest's 1xx replies, whose headers nothing checks.
type finalOnly struct{ http.ResponseWriter }

func (w finalOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w finalOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (v *visit) rewriteRequest(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery, out.Host = "http", v.local(), r.In.URL.RawQuery, v.local()
	out.Header.Del("Authorization")
	if strings.EqualFold(out.Header.Get("Origin"), v.origin) {
		out.Header.Set("Origin", "http://"+v.local())
	}
	if referer, err := url.Parse(out.Header.Get("Referer")); err != nil || !strings.EqualFold(referer.Host, r.In.Host) {
		out.Header.Del("Referer")
	} else {
		takeToken(referer)
		referer.Scheme, referer.Host = "http", v.local()
		out.Header.Set("Referer", referer.String())
	}
	if out.Header.Del("Cookie"); v.token != "" {
		out.Header.Del("Accept-Encoding") // An event stream may have to be read.
	}
	if cookies := v.cookiesForGuest(r.In); cookies != "" {
		out.Header.Set("Cookie", cookies)
	}
}

func (v *visit) rewriteResponse(r *http.Response) error {
	// The first would clear the dashboard's cookies, and the others speak for Bulkhead's listener.
	for _, name := range []string{"Clear-Site-Data", "Alt-Svc", "Strict-Transport-Security", "Set-Cookie2"} {
		r.Header.Del(name)
	}
	if !GuardsCookies(v.to.Label()+"."+v.Domain, v.secure()) {
		r.Header.Add("Content-Security-Policy", withoutScripts) // The guest's own can only add to it.
	}
	r.Header["Set-Cookie"] = v.cookiesForBrowser(r.Header.Values("Set-Cookie"))
	if location := r.Header.Get("Location"); location != "" {
		r.Header.Set("Location", v.outside(location))
	}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream") && r.Header.Get("Content-Encoding") == "" {
		r.Body, r.ContentLength = &endpointReader{ReadCloser: r.Body, lines: bufio.NewReaderSize(r.Body, maxEndpointBytes), rewrite: v.outside}, -1
		r.Header.Del("Content-Length")
	}
	if v.prefix != "" {
		confine(r.Header)
	}
	return nil
}

// outside turns a URL of the guest's own into one that its caller can follow, with the
// token that the caller came with. It leaves any other as it is.
func (v *visit) outside(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	own := slices.Contains([]string{"localhost", "127.0.0.1", "0.0.0.0", "::1"}, u.Hostname()) && u.Port() == fmt.Sprint(v.to.Port)
	// Browsers take a backslash for a slash, and skip spaces and any number of slashes.
	if relative := u.Scheme == "" && u.Host == "" && !strings.HasPrefix(address, "//") && !strings.ContainsAny(address, "\\ "); !own && !relative {
		return address
	}
	if own {
		u.Scheme, u.Host, _ = strings.Cut(v.origin, "://")
	}
	if v.prefix != "" && (own || strings.HasPrefix(u.Path, "/")) {
		u.Path, u.RawPath = v.prefix+u.Path, v.prefix+u.EscapedPath()
	}
	if v.token != "" {
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+TokenParameter+"="+v.token, "&")
	}
	return u.String()
}

// endpointReader rewrites the URL in the event with which an HTTP+SSE server opens. The
// client posts to exactly that, and has no cookies.
type endpointReader struct {
	io.ReadCloser
	lines   *bufio.Reader
	rewrite func(string) string
	// named says that the event is "endpoint", and past that the first event's data was seen.
	named, past bool
	pending     []byte
	read        int
}

func (e *endpointReader) Read(p []byte) (int, error) {
	if len(e.pending) == 0 && (e.past || e.read > maxEndpointBytes) {
		return e.lines.Read(p)
	}
	if len(e.pending) == 0 {
		line, err := e.lines.ReadSlice('\n')
		if len(line) == 0 {
			return 0, err
		}
		e.pending, e.read = line, e.read+len(line)
		switch field, value, _ := bytes.Cut(bytes.TrimRight(line, "\r\n"), []byte(":")); {
		case errors.Is(err, bufio.ErrBufferFull):
			e.past = true
		case string(field) == "event":
			e.named = string(bytes.TrimSpace(value)) == "endpoint"
		case string(field) == "data":
			if e.past = true; e.named {
				e.pending = []byte("data: " + e.rewrite(string(bytes.TrimSpace(value))) + "\n")
			}
		}
	}
	n := copy(p, e.pending)
	e.pending = e.pending[n:]
	return n, nil
}
